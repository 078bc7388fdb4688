import type { Sample } from "./types";

const jsonToken = /"(?:[^"\\]|\\.)*"?|[{}[\],:]|[^\s{}[\],:"]+/g;
const maxIndent = 40;
const maxNumbers = 200;

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export function kindOf(sample: Sample): "JSON" | "Text" | "Binary" {
  if (sample.encoding === "base64") return "Binary";
  return /^\s*[{[]/.test(sample.value) && (sample.cut || parse(sample.value) !== undefined) ? "JSON" : "Text";
}

/** Lays JSON out from its own tokens, so that long numbers keep every digit and a cut value still reads well. */
function indent(json: string): string {
  let text = "";
  let depth = 0;
  let opened = false;
  const newLine = () => "\n" + "  ".repeat(Math.max(0, Math.min(depth, maxIndent)));
  for (const [token] of json.matchAll(jsonToken)) {
    const closes = token === "}" || token === "]";
    if (closes) depth--;
    if (closes !== opened) text += newLine();
    opened = token === "{" || token === "[";
    if (opened) depth++;
    text += token === "," ? "," + newLine() : token === ":" ? ": " : token;
  }
  return text;
}

const hex = (n: number, digits: number) => n.toString(16).padStart(digits, "0");

export const toHex = (base64: string) => Array.from(atob(base64), (byte) => hex(byte.charCodeAt(0), 2)).join(" ");

export function fromHex(text: string): string {
  const digits = text.replace(/\s/g, "");
  if (!/^[0-9a-f]*$/i.test(digits) || digits.length % 2)
    throw new Error("the payload is not hex: write two digits for each byte, as in 0a ff");
  return btoa(digits.replace(/../g, (pair) => String.fromCharCode(parseInt(pair, 16))));
}

function hexDump(base64: string): string {
  const lines = atob(base64).match(/.{1,8}/gs) ?? [];
  return lines.map((line, i) => `${hex(i * 8, 5)}  ${toHex(btoa(line)).padEnd(23)}  ${line.replace(/[^ -~]/g, "·")}`).join("\n");
}

/** The value as a panel shows it. */
export function layOut(sample: Sample): string {
  const kind = kindOf(sample);
  return kind === "Binary" ? hexDump(sample.value) : kind === "JSON" ? indent(sample.value) : sample.value;
}

/** The start of the value, on one line. */
export function oneLine(sample: Sample): string {
  if (sample.size === 0) return "(empty)";
  return sample.encoding === "base64" ? toHex(sample.value.slice(0, 64)) : sample.value.slice(0, 200).replace(/\s+/g, " ");
}

/** The numbers in a value by their paths, or the value itself if it is one. */
export function numbersIn(sample: Sample): Map<string, number> {
  const numbers = new Map<string, number>();
  const visit = (value: unknown, path: string[]) => {
    if (numbers.size >= maxNumbers || path.length > 8) return;
    if (typeof value === "number" && Number.isFinite(value)) numbers.set(path.join(".") || "value", value);
    if (typeof value === "object" && value) for (const [key, inner] of Object.entries(value)) visit(inner, [...path, key]);
  };
  if (sample.encoding === "text" && !sample.cut) visit(parse(sample.value), []);
  return numbers;
}
