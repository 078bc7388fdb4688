import { isObject } from "../lib/payload";
import type { Row } from "../lib/types";

/** A list while it is edited: where it comes from, and its names, one a line or with commas between. */
export interface ListDraft {
  mode: string;
  names: string;
  /** The saved names, which stay whole even if they hold a comma. */
  saved: string[];
}

export function draftOfList(list: string[] | null, unset: string): ListDraft {
  if (list === null) return { mode: unset, names: "", saved: [] };
  return list.includes("*") ? { mode: "anyone", names: "", saved: [] } : { mode: "only", names: list.join("\n"), saved: list };
}

export function listOf({ mode, names, saved }: ListDraft): string[] | null {
  if (mode !== "only") return mode === "anyone" ? ["*"] : null;
  return names
    .split("\n")
    .flatMap((line) => (saved.includes(line.trim()) ? [line] : line.split(",")))
    .map((name) => name.trim())
    .filter(Boolean);
}

/** A reply while it is edited. The fields that its kind does not use are kept, and not saved. */
function draftOfReply(reply: unknown) {
  const given = new Map(Object.entries(isObject(reply) ? reply : {}).map(([name, value]) => [name.trim().toLowerCase(), value]));
  const text = (name: string, value = given.get(name)) => (typeof value === "string" || typeof value === "number" ? String(value) : "");
  const [topic, match] = [text("topic"), text("match")];
  return { kind: !reply ? "none" : !topic ? "response" : match ? "match" : "next", topic, match, timeout_ms: text("timeout_ms") };
}

function replyOf({ kind, ...typed }: Draft["reply"]) {
  if (kind === "none") return null;
  const [topic, match, timeout] = [typed.topic.trim(), typed.match.trim(), typed.timeout_ms.trim()];
  // Left out, either would make it another kind of reply, which the server would take.
  if (kind !== "response" && !topic) throw new Error("the answer topic is empty: name the topic on which the device answers");
  if (kind === "match" && !match) throw new Error("the path to match is empty: name the JSON field that a request and its answer share");
  return {
    ...(kind !== "response" && { topic }),
    ...(kind === "match" && { match }),
    ...(timeout && { timeout_ms: /^\d{1,9}$/.test(timeout) ? Number(timeout) : timeout }),
  };
}

export const defaults: Row = {
  pattern: "",
  qos: "0/1",
  retained: "pass",
  acl: "inherit",
  publishers: null,
  subscribers: null,
  enabled: true,
  action: "forward",
  ordered: true,
  priority: "normal",
  raw: true,
};

export type Draft = ReturnType<typeof draftOf>;

export function draftOf(policy: Row) {
  const { pattern, qos, retained, enabled, action, priority, raw } = policy;
  return {
    pattern,
    qos,
    retained,
    enabled,
    action,
    priority,
    raw,
    bridge: policy.bridge ?? "",
    direction: policy.direction ?? "in",
    ordered: String(policy.ordered),
    max_hz: String(policy.max_hz ?? ""),
    max_age_ms: String(policy.max_age_ms ?? ""),
    stale_after_ms: String(policy.stale_after_ms ?? ""),
    when: policy.when,
    reply: draftOfReply(policy.reply),
    publishers: draftOfList(policy.publishers, "inherit"),
    subscribers: draftOfList(policy.subscribers, "inherit"),
    ros2: policy.ros2 ? JSON.stringify(policy.ros2, null, 2) : "",
  };
}

export function outputsOf(text: string): unknown {
  try {
    return JSON.parse(text.trim() || "null");
  } catch (error) {
    throw new Error(`the ROS 2 outputs are not valid JSON (${String(error)})`, { cause: error });
  }
}

/** The row to save. Numbers go as they were typed, so that it is the server that judges them. */
export function rowOf(draft: Draft) {
  const [publishers, subscribers] = [listOf(draft.publishers), listOf(draft.subscribers)];
  const forwards = draft.action !== "deny"; // the form hides what a deny may not have
  return {
    ...draft,
    publishers,
    subscribers,
    direction: draft.direction === "in" ? null : draft.direction,
    acl: publishers || subscribers ? "override" : "inherit",
    max_hz: draft.max_hz.trim() || null,
    max_age_ms: draft.max_age_ms.trim() || null,
    stale_after_ms: (forwards && draft.stale_after_ms.trim()) || null,
    when: forwards ? (draft.when ?? null) : null,
    reply: forwards && draft.direction !== "in" ? replyOf(draft.reply) : null,
    ros2: outputsOf(draft.ros2),
    raw: draft.raw || !draft.ros2.trim(),
  };
}
