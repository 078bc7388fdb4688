import { useState } from "preact/hooks";
import { usePoll, withQuery } from "../lib/api";
import { count, plural, outcome, reason, sentence } from "../lib/format";
import type { Counters, Explanation, Topic } from "../lib/types";
import { TextField } from "../ui/inputs";
import { Chip } from "../ui/parts";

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

export function TryTopic({ bridge }: { bridge: string }) {
  const [topic, setTopic] = useState("");
  const { data, error } = usePoll<Explanation>(topic ? withQuery("/explain", { topic, bridge }) : undefined, 5000);
  return (
    <section class="try">
      <TextField
        label="Try a topic"
        name="try"
        mono
        placeholder="robots/r1/state"
        value={topic}
        onChange={setTopic}
        error={error && sentence(error)}
        hint="Against the saved policies."
      />
      {data && [data, ...(data.entries ?? [])].map((explanation, i) => <Explained key={i} explanation={explanation} />)}
    </section>
  );
}

function Explained({ explanation }: { explanation: Explanation }) {
  return (
    <div class="explained">
      <Chip tone={explanation.forwarded ? "good" : "warn"}>{explanation.forwarded ? "Forwarded" : outcome(explanation.reason)}</Chip>
      <p>{sentence(explanation.why)}</p>
      {explanation.matches
        ?.filter((match) => !match.wins)
        .map((match) => (
          <p key={match.policy_id} class="soft">
            <code>{match.pattern}</code> {match.why}
          </p>
        ))}
      {[explanation.acl, explanation.rewrite].map(
        (line) =>
          line && (
            <p key={line} class="soft">
              {sentence(line)}
            </p>
          ),
      )}
      {explanation.key && (
        <p>
          Zenoh key <code>{explanation.key}</code>
        </p>
      )}
      {explanation.ros2?.map((output, i) => (
        <p key={i}>
          ROS 2 <code>{output.topic ?? output.type}</code> {output.error}
        </p>
      ))}
    </div>
  );
}
