export interface Table {
  [key: string]: string | number | boolean | Table | undefined;
}

/** What could not be seen, or might not survive an editor. */
const unseen = /[\p{C}\p{Zl}\p{Zp}]/gu;

function quoted(given: string): string {
  const text = given.replace(/\p{Cs}/gu, "\ufffd"); // half a character, as it would be sent
  if (/["\\]/.test(text) && !text.includes("'") && !text.match(unseen)) return `'${text}'`;
  return JSON.stringify(text).replace(unseen, (sign) => {
    const code = sign.codePointAt(0) ?? 0;
    return code > 0xffff ? `\\U${code.toString(16).padStart(8, "0")}` : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

/** Writes a table as TOML, on one line. What is undefined is left out. */
export function inline(table: Table): string {
  const pairs = Object.entries(table).flatMap(([key, value]) => {
    if (value === undefined) return [];
    const written = typeof value === "object" ? inline(value) : typeof value === "string" ? quoted(value) : String(value);
    return `${/^[\w-]+$/.test(key) ? key : quoted(key)} = ${written}`;
  });
  return `{${pairs.join(", ")}}`;
}
