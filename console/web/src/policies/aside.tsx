import { usePoll, withQuery } from "../lib/api";
import { count, plural, reason, sentence } from "../lib/format";
import type { Counters, Topic } from "../lib/types";

const shownTopics = 6;

export function Counts({ counters }: { counters: Counters }) {
  const lines: [string, number][] = [
    ["Received", counters.received],
    ["Forwarded", counters.forwarded],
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
      <dl class="ledger">
        {lines.map(([label, n], i) => (
          <div key={i}>
            <dt>{label}</dt>
            <dd>{count(n)}</dd>
          </div>
        ))}
      </dl>
      {counters.stale && <a href="/topics?only=stale">{plural(counters.stale, "stale topic")}</a>}
    </section>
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
