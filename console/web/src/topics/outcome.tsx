import { usePoll, withQuery } from "../lib/api";
import { ago, count, dash, flow, outcome as wordFor, reason, sentence } from "../lib/format";
import { layOut } from "../lib/payload";
import type { Explanation, Health, Result, TopicDetail, TopicFailure } from "../lib/types";
import { policyPath } from "../policies/form";
import { Chip, Fact, Name, Notice, type Tone } from "../ui/parts";

/** What the rows in force make of a topic. With an entry that forwards it where they do not, it is that entry's word. */
export function useExplanation(bridge: string, topic: string): Explanation | undefined {
  const explained = usePoll<Explanation>(withQuery("/explain", { bridge, topic }), 2000).data;
  return explained?.forwarded ? explained : (explained?.entries?.find((entry) => entry.forwarded) ?? explained);
}

function standingOf(topic: TopicDetail, health: Health[], explanation?: Explanation): [Tone, string] {
  const out = topic.direction === "out" || (topic.direction === "both" && topic.outcome?.direction === "out");
  const down = health.find((each) => !each.ok && (each.kind === "mesh" || (out && each.kind === "broker" && each.name === topic.bridge)));
  const away = down && `the ${down.kind} is away`;
  const done = out ? "Published at the broker" : "Forwarded";
  switch (topic.fate) {
    case "forwarded":
      if (topic.stale_since) return ["neutral", `Its last message was ${done.toLowerCase()}`];
      return away ? ["warn", `${done} until now, but ${away}`] : ["good", done];
    case "partly_forwarded":
      return ["warn", "Partly forwarded: an output fails"];
    case "queued":
      if (away) return ["warn", `Queued, since ${away}`];
      return ["warn", out && explanation?.answer ? "Waiting for the broker, or for an answer" : "Queued, and not yet confirmed"];
    case "unseen":
      if (topic.scanned) return ["neutral", "Seen only by a scan"];
      return ["neutral", topic.outcome ? "No message since its policy changed" : "No message since the start"];
    case "unknown":
      return ["neutral", "Not known: the node had too many topics to follow"];
    default:
      return ["warn", `${wordFor(topic.fate)}: ${reason(topic.fate).toLowerCase()}`];
  }
}

/** Where a topic's messages go, and what became of the last at each of those places. */
export function Routing({ topic, health, explanation }: { topic: TopicDetail; health: Health[]; explanation?: Explanation }) {
  const winner = explanation?.matches?.find((match) => match.wins);
  const [tone, standing] = standingOf(topic, health, explanation);
  // An outcome from before a change of the rows, or from before the messages that now wait, says nothing of the present.
  const outcome = topic.outcome?.fate === topic.fate ? topic.outcome : undefined;
  const outputs = explanation?.ros2?.map((output, i) => {
    const result = outcome?.outputs?.[i];
    return { ...output, result: result?.type === output.type ? result : undefined };
  });
  const why = outcome?.detail ?? (winner && !explanation?.forwarded ? explanation?.why : undefined);
  return (
    <dl class="routing">
      <Fact label="Status">
        <Chip tone={tone}>{standing}</Chip>
      </Fact>
      {why && !outputs?.some((output) => output.result?.detail === why && output.result.fate !== outcome?.key?.fate) && (
        <Fact label="Why">{sentence(why)}</Fact>
      )}
      <Fact label="Policy">
        {winner ? (
          <a class="mono" href={policyPath(winner.policy_id)}>
            {winner.pattern}
          </a>
        ) : explanation ? (
          "None"
        ) : (
          dash
        )}
      </Fact>
      {topic.direction && (
        <Fact label="Direction">
          {flow(topic.direction)}
          {topic.direction === "both" && outcome && <span class="faint">, last {flow(outcome.direction).toLowerCase()}</span>}
        </Fact>
      )}
      {explanation?.answer && <Fact label="Answer">{sentence(explanation.answer)}</Fact>}
      {explanation?.key && (
        <Fact label="Zenoh key">
          <span class="mono key">
            <Name text={explanation.key} />
          </span>{" "}
          {outputs && <Landing result={outcome?.key} />}
        </Fact>
      )}
      {outputs?.map((output, i) => (
        <Fact key={i} label="ROS 2">
          <span class="mono">{output.topic}</span> <Landing result={output.result} />
          <p class="faint">{output.type}</p>
          {output.result?.detail && output.result.fate !== outcome?.key?.fate && <p>{sentence(output.result.detail)}</p>}
        </Fact>
      ))}
    </dl>
  );
}

function Landing({ result }: { result?: Result }) {
  if (!result) return null;
  if (result.fate === "forwarded") return <span class="tag">Published</span>;
  return <span class={result.fate === "filtered" ? "tag" : "tag warn"}>{reason(result.fate)}</span>;
}

/** The last message that failed, which a busy topic would otherwise have replaced before anyone saw it. */
export function LastFailure({ failure, current }: { failure: TopicFailure; current: boolean }) {
  const { message } = failure;
  const failed = failure.outputs?.find((output) => output.detail === failure.detail && output.fate !== failure.key?.fate);
  return (
    <div class="stack tight failure">
      <h3>
        {current ? "The payload that failed" : "An earlier failure"} <span class="faint">{ago(message.at)}</span>
      </h3>
      {!current && (
        <Notice tone="neutral">
          {reason(failed?.fate ?? failure.fate)}
          {failed && ` on ${failed.type}`}
          {failure.detail && `: ${failure.detail}`}
        </Notice>
      )}
      {message.value && <pre class="payload">{layOut(message)}</pre>}
      {(message.cut || failure.field) && (
        <p class="hint">
          {failure.field && (
            <>
              It did not fit the field <code>{failure.field}</code>.{" "}
            </>
          )}
          {message.cut && `It had ${count(message.size)} bytes, of which ${message.value ? "only the start was" : "none were"} kept.`}
        </p>
      )}
    </div>
  );
}
