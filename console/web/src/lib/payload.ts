import type { Sample } from "./types";

const jsonToken = /"(?:[^"\\]|\\.)*"?|[{}[\],:]|[^\s{}[\],:"]+/g;
const maxIndent = 40;
const maxPaths = 400;
const maxElements = 32;

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Whether a text that was cut could go on to be one JSON value. A log line such as "[INFO] up" cannot. */
function startsJSON(text: string): boolean {
  const tokens = Array.from(text.matchAll(jsonToken), ([token]) => token).slice(0, -1);
  let depth = 0;
  let afterValue = false;
  return tokens.every((token) => {
    const [opens, closes, parts] = ["{[".includes(token), "}]".includes(token), ",:".includes(token)];
    const fits = closes || parts ? afterValue || closes : !afterValue && (opens || parse(token) !== undefined);
    depth += Number(opens) - Number(closes);
    afterValue = !opens && !parts;
    return fits && depth > 0;
  });
}

export function kindOf(sample: Sample): "JSON" | "Text" | "Binary" {
  if (sample.encoding === "base64") return "Binary";
  return /^\s*[{[]/.test(sample.value) && (sample.cut ? startsJSON(sample.value) : parse(sample.value) !== undefined) ? "JSON" : "Text";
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

export function fromHex(text: string, what: string): string {
  const digits = text.replace(/\s/g, "");
  if (!/^[0-9a-f]*$/i.test(digits) || digits.length % 2)
    throw new Error(`the ${what} is not hex: write two digits for each byte, as in 0a ff`);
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
  return sample.encoding === "base64" ? toHex(sample.value.slice(0, 64)) : sample.value.slice(0, 200).replace(/\s*[\r\n]\s*/g, " ");
}

export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** The JSON in a message, or undefined if it has none or is not whole. */
export const jsonOf = (sample: Pick<Sample, "value" | "encoding" | "cut">) =>
  sample.encoding === "text" && !sample.cut ? parse(sample.value) : undefined;

/** Each part of a JSON value by its path, as a mapping writes that. The whole value is ".". */
export function pathsIn(json: unknown): Map<string, unknown> {
  const found = new Map<string, unknown>();
  // Breadth first, so that one long array does not crowd out the keys after it.
  const waiting: [string[], unknown][] = json === undefined ? [] : [[[], json]];
  for (const [steps, value] of waiting) {
    found.set(steps.join(".") || ".", value);
    if (typeof value !== "object" || value === null) continue;
    for (const [key, inner] of Object.entries(value).slice(
      0,
      Math.min(Array.isArray(value) ? maxElements : maxPaths, maxPaths - waiting.length),
    )) {
      if (key) waiting.push([[...steps, key.replace(/[.[\]\\]/g, "\\$&")], inner]);
    }
  }
  return found;
}

/** The value that a path leads to, if pathsIn lists it. */
export const valueAt = (json: unknown, path: string) => pathsIn(json).get(path.replace(/(?<!\\)\[(\d+)\]/g, ".$1").replace(/^\.(?=.)/, ""));

/** The numbers in a value by their paths, or the value itself if it is one. */
export function numbersIn(sample: Sample): Map<string, number> {
  const numbers = new Map<string, number>();
  for (const [path, value] of pathsIn(jsonOf(sample))) {
    if (typeof value === "number" && Number.isFinite(value)) numbers.set(path === "." ? "value" : path, value);
  }
  return numbers;
}
