import type { Polled } from "../lib/api";
import { sentence } from "../lib/format";
import type { Health, Overview, Status, Verdict } from "../lib/types";

const kinds: Record<string, string> = { broker: "Broker", mesh: "Zenoh mesh", store: "Policy store", disk: "Disk", redis: "Redis" };

export const titleOf = (health: Health) => kinds[health.kind] ?? health.kind;

export const hasRedis = (status: Status) => status.health.some((health) => health.kind === "redis");

/** The server's verdict, or why there is none. */
export function verdictOf({ data, error }: Polled<Overview>): Verdict {
  if (error)
    return { tone: "bad", word: "Unreachable", headline: "The console cannot reach Sluice", findings: [{ text: sentence(error) }] };
  return data?.verdict ?? { tone: "neutral", word: "Checking", headline: "Checking…", findings: [] };
}
