import type { Polled } from "../lib/api";
import { count, plural, sentence } from "../lib/format";
import type { Health, PolicySummary, Status } from "../lib/types";
import type { Tone } from "../ui/parts";

export interface Verdict {
  tone: Tone;
  word: string;
  headline: string;
  findings: { text: string; link?: string }[];
}

const kinds: Record<string, string> = { broker: "Broker", mesh: "Zenoh mesh", store: "Policy store", disk: "Disk", redis: "Redis" };

export const titleOf = (health: Health) => kinds[health.kind] ?? health.kind;

export const hasRedis = (status: Status) => status.health.some((health) => health.kind === "redis");

/** Sums up the whole system. It is green only if nothing at all is amiss. */
export function judge({ data: status, error }: Polled<Status>, policies?: PolicySummary): Verdict {
  if (error)
    return { tone: "bad", word: "Unreachable", headline: "The console cannot reach Sluice", findings: [{ text: sentence(error) }] };
  if (!status || !policies) return { tone: "neutral", word: "Checking", headline: "Checking…", findings: [] };

  const ofNodes = status.nodes.flatMap((node) => node.health.map((health) => ({ ...health, node: node.node_id })));
  const ofConsole = status.health.filter((health) => !ofNodes.some((other) => other.kind === health.kind && other.ok === health.ok));
  const amiss = [...ofNodes, ...ofConsole].filter((health) => !health.ok);
  const findings: Verdict["findings"] = amiss.map((health) => ({
    text: `${titleOf(health)}${"node" in health && status.nodes.length > 1 ? ` of node ${String(health.node)}` : ""}: ${health.detail ?? "away"}`,
  }));
  for (const node of status.absent) {
    findings.push({
      text: `Node ${node} is away or cut off from the mesh, and messages may wait for it. Start it again, or end it with sluice retire.`,
    });
  }
  for (const node of status.covered) {
    findings.push({
      text: `Node ${node} is away, and the others cover for it. What it has spooled arrives when it returns. Start it again, or end it with sluice retire.`,
    });
  }
  // Without Redis no node sees another's figures, and nothing is amiss in that.
  for (const node of hasRedis(status) ? status.unreported : []) {
    findings.push({ text: `Node ${node} is running, but is not reporting. Check its link to Redis.` });
  }
  for (const node of status.other_version) {
    findings.push({ text: `Node ${node} is running another version of Sluice, so its figures are left out. Finish the upgrade.` });
  }
  const { active, pending, error: failed } = policies.counts;
  if (failed)
    findings.push({ text: `${count(failed)} ${failed === 1 ? "policy is" : "policies are"} in error.`, link: "/policies?status=error" });

  if (policies.warnings && amiss.length === 0) {
    findings.push({
      text: `${count(policies.warnings)} active ${policies.warnings === 1 ? "policy has" : "policies have"} a warning.`,
      link: "/policies?status=active",
    });
  }

  if (status.nodes.length === 0 && status.other_version.length === 0) {
    findings.push({ text: "Start sluice run, and give it and this console the same Redis." });
    return { tone: "bad", word: "No node", headline: "No live node is in sight", findings };
  }
  if (amiss.some((health) => health.kind !== "store" && health.kind !== "redis")) {
    return { tone: "bad", word: "Interrupted", headline: "Forwarding is interrupted", findings };
  }
  if (findings.length) return { tone: "warn", word: "Needs attention", headline: "Something needs attention", findings };
  if (pending || status.nodes.some((node) => !node.ready)) {
    return {
      tone: "neutral",
      word: "Settling",
      headline: "Policies are being put in force",
      findings: [{ text: `${count(pending)} pending.`, link: "/policies?status=pending" }],
    };
  }
  if (!active) {
    return {
      tone: "neutral",
      word: "Idle",
      headline: "Connected, with nothing to forward",
      findings: [{ text: "Nothing is forwarded without an enabled policy.", link: "/policies" }],
    };
  }
  const text = `${count(active)} ${active === 1 ? "policy is" : "policies are"} active on ${plural(status.nodes.length + status.unreported.length, "node")}.`;
  return { tone: "good", word: "Healthy", headline: "Everything is connected", findings: [{ text }] };
}
