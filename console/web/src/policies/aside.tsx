import { usePoll, withQuery } from "../lib/api";
import { count, dash, milliseconds, plural, reason, sentence } from "../lib/format";
import { callBuckets, type Calls, type Counters, type Topic } from "../lib/types";

const shownTopics = 6;

export function Counts({ counters, direction }: { counters: Counters; direction?: string }) {
  const lines: [string, number][] = [
    ["Received", counters.received],
    [direction === "out" ? "Published at the broker" : "Forwarded", counters.forwarded],
    ["Queued or parked", counters.queued],
    ...Object.entries(counters.dropped).map(([why, n]): [string, number] => [`Dropped: ${reason(why).toLowerCase()}`, n]),
  ];
  for (const output of counters.outputs ?? []) {
    const name = output.type.split("/").at(-1) ?? output.type;
    lines.push(
      [name, output.published],
      ...Object.entries(output.dropped).map(([why, n]): [string, number] => [`${name}: ${reason(why).toLowerCase()}`, n]),
    );
  }
  return (
    <section>
      <h3>Messages</h3>
      <Ledger lines={lines.map(([label, n]) => [label, count(n)])} />
      {counters.stale && <a href="/topics?only=stale">{plural(counters.stale, "stale topic")}</a>}
    </section>
  );
}

/** The time within which a share of the answers came, as closely as the buckets tell. */
export function answeredWithin({ answered, within }: Calls, share: number): string {
  if (answered === 0) return dash;
  const bound = callBuckets[within.findIndex((n) => n >= answered * share)];
  return bound ? milliseconds(bound * 1000) : `over ${milliseconds(Math.max(...callBuckets) * 1000)}`;
}

export function CallCounts({ calls }: { calls?: Calls }) {
  return (
    <section class="calls">
      <h3>Calls</h3>
      {calls ? (
        <Ledger
          lines={[
            ["Answered", count(calls.answered)],
            ["Timed out", count(calls.timed_out)],
            ["Failed", count(calls.failed)],
            ["Mean time to an answer", milliseconds(calls.answered ? (calls.seconds * 1000) / calls.answered : undefined)],
            ["Half came within", answeredWithin(calls, 0.5)],
            ["99% came within", answeredWithin(calls, 0.99)],
          ]}
        />
      ) : (
        <p class="hint">None since the start.</p>
      )}
    </section>
  );
}

function Ledger({ lines }: { lines: [string, string][] }) {
  return (
    <dl class="ledger">
      {lines.map(([label, value], i) => (
        <div key={i}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function LiveTopics({ pattern, bridge }: { pattern?: string; bridge: string }) {
  const {
    data,
    total = 0,
    error,
  } = usePoll<Topic[]>(pattern && withQuery("/topics", { filter: pattern, bridge, limit: shownTopics }), 2000);
  return (
    <section class="live-topics">
      <h3>{data ? `Matches ${plural(total, "live topic")}` : "Live topics"}</h3>
      {data?.map((topic) => (
        <p key={topic.bridge + topic.topic} class="mono line" title={topic.topic}>
          {topic.topic}
        </p>
      ))}
      <p class="hint">
        {error
          ? sentence(error)
          : !data
            ? "Those that the pattern matches show here as you type."
            : total > shownTopics
              ? `and ${count(total - shownTopics)} more`
              : total === 0 && "Topics that no policy covers are known only after a scan, under Topics."}
      </p>
    </section>
  );
}
