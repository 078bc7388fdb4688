/** Stands for a value that is not measured, which is never shown as zero. */
export const dash = "—";

type Measure = number | null | undefined;

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const small = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

export const count = (n: Measure) => (n == null ? dash : whole.format(n));
export const compact = (n: Measure) =>
  n == null ? dash : Math.abs(n) < 10 ? small.format(n) : n < 1e4 ? whole.format(Math.round(n)) : short.format(n);
export const perSecond = (n: Measure) => (n == null ? dash : `${compact(n)}/s`);
export const milliseconds = (n: Measure) => (n == null ? dash : n < 1000 ? `${compact(n)} ms` : `${compact(n / 1000)} s`);
export const plural = (n: number, noun: string) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const sum = (counts: Record<string, number>) => Object.values(counts).reduce((a, b) => a + b, 0);

export function bytes(n: Measure): string {
  if (n == null) return dash;
  const step = n < 1000 ? 0 : Math.min(Math.floor(Math.log10(n) / 3), 4);
  return `${step ? Number((n / 1000 ** step).toPrecision(3)) : Math.round(n)} ${["B", "kB", "MB", "GB", "TB"][step] ?? ""}`;
}

export const byteRate = (n: Measure) => (n == null ? dash : `${bytes(n)}/s`);

/** How far the server's clock is ahead of the browser's. */
let skew = 0;

/** Takes an answer's Date header. That has whole seconds, so a smaller difference counts as none. */
export function setServerTime(header: string | null) {
  const ahead = Date.parse(header ?? "") + 500 - Date.now();
  if (!Number.isNaN(ahead)) skew = Math.abs(ahead) < 2000 ? 0 : ahead;
}

const age = (time: string) => Date.now() + skew - Date.parse(time);

export function since(time: string): string {
  const seconds = Math.max(0, age(time) / 1000);
  const [size, unit] = seconds < 60 ? [1, "s"] : seconds < 3600 ? [60, "min"] : seconds < 86400 ? [3600, "h"] : [86400, "d"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

export const ago = (time: string) => (age(time) < 2000 ? "just now" : `${since(time)} ago`);
export const clock = (time: string | number, fractionalSecondDigits?: 3) =>
  new Date(time).toLocaleTimeString([], {
    hourCycle: "h23",
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    fractionalSecondDigits,
  });
export const date = (time: string) => `${new Date(time).toLocaleDateString([], { month: "short", day: "numeric" })}, ${clock(time)}`;

/** Gives one of the server's messages a capital, unless it starts with a name such as a field's or a file's. */
export const sentence = (text: string) => text.replace(/^[a-z](?=[a-z]*[ ,])/, (first) => first.toUpperCase());

const reasons: Record<string, string> = {
  no_policy: "No policy",
  denied: "Denied",
  policy_error: "Policy in error",
  acl: "Publisher not listed",
  no_identity: "Publisher unknown",
  too_large: "Too large",
  expired: "Expired",
  rate: "Rate cap",
  shed: "Shed under load",
  invalid_topic: "Invalid topic",
  invalid_payload: "Invalid payload",
  filtered: "Filtered",
  name_collision: "Name collision",
  too_many_topics: "Too many topics",
  wrong_way: "Flows the other way",
  refused: "Refused by the broker",
  unknown_name: "Unknown ROS name",
  partly_forwarded: "An output fails",
  queued: "Queued",
  overtaken: "Overtaken on another node",
};

export const reason = (name: string) => reasons[name] ?? name;

const flows: Record<string, string> = { in: "To the mesh", out: "To the broker", both: "Both ways" };

/** A row's or a topic's direction, which is "in" unless it says otherwise. */
export const flow = (direction = "in") => flows[direction] ?? direction;

/** What becomes of a message that is held back for a reason. Under a row in error it waits for the mending. */
export const outcome = (name?: string) => (name === "policy_error" ? "Parked" : "Not forwarded");
