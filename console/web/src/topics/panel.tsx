import { Eraser, Route, Send, X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { usePoll, useSession, withQuery, write } from "../lib/api";
import { ago, bytes, count, dash, perSecond, outcome, reason, sentence } from "../lib/format";
import { toHex } from "../lib/payload";
import { setQuery } from "../lib/route";
import type { Explanation, Sample, TopicDetail } from "../lib/types";
import { policyPath } from "../policies/form";
import { Confirm } from "../ui/dialog";
import { Chip, CopyButton, IconButton, Notice, toast } from "../ui/parts";
import { History, NumberChart } from "./history";
import type { Message } from "./publish";
import { isDropped } from "./tree";
import { Value } from "./value";

interface Props {
  bridge: string;
  name: string;
  meshAway: boolean;
  onLoad: (message: Message) => void;
}

export function TopicPanel({ bridge, name, meshAway, onLoad }: Props) {
  const { data: topic, error } = usePoll<TopicDetail>(withQuery("/topics/detail", { bridge, topic: name }), 700);
  const explained = usePoll<Explanation>(withQuery("/explain", { bridge, topic: name }), 5000).data;
  const explanation = explained?.forwarded ? explained : (explained?.entries?.find((entry) => entry.forwarded) ?? explained);
  // A message picked from the history stays, with the one before it, while newer ones arrive.
  const [pinned, setPinned] = useState<Sample[]>();
  const [before, shown] = pinned?.length === 1 ? [undefined, pinned[0]] : (pinned ?? [topic?.history.at(-2), topic?.last]);
  return (
    <section class="panel" aria-label="Topic">
      <header>
        <h2 class="mono">{name}</h2>
        <CopyButton text={name} what="topic" />
        <IconButton icon={X} label="Close the topic" onClick={() => setQuery({ topic: "" })} />
      </header>
      {error && (
        <div>
          <Notice tone="neutral">{error}</Notice>
        </div>
      )}
      {topic && shown && (
        <>
          <div class="stack">
            <Routing topic={topic} meshAway={meshAway} explanation={explanation} />
            <Actions topic={topic} shown={shown} forwarded={explanation?.forwarded} onLoad={onLoad} />
          </div>
          <Value sample={shown} before={before} sampled={topic.sampled} onResume={pinned && (() => setPinned(undefined))} />
          <dl class="facts">
            <Fact label="QoS">{shown.qos}</Fact>
            <Fact label="Retain">{shown.retain ? "Yes" : topic.retained ? "No, one is stored" : "No"}</Fact>
            <Fact label="Size">{bytes(shown.size)}</Fact>
            <Fact label="Messages">{count(topic.count)}</Fact>
            <Fact label="Rate">{perSecond(topic.rate)}</Fact>
            <Fact label="Last seen">{ago(topic.last.at)}</Fact>
          </dl>
          <NumberChart history={topic.history} />
          <History history={topic.history} shown={shown} onPick={setPinned} />
        </>
      )}
    </section>
  );
}

function Fact(props: { label: string; children: ComponentChildren }) {
  return (
    <div>
      <dt>{props.label}</dt>
      <dd>{props.children}</dd>
    </div>
  );
}

function Routing({ topic, meshAway, explanation }: { topic: TopicDetail; meshAway: boolean; explanation?: Explanation }) {
  const winner = explanation?.matches?.find((match) => match.wins);
  const dropped = isDropped(topic);
  return (
    <dl class="routing">
      <Fact label="Status">
        {dropped ? (
          <Chip tone="warn">
            {outcome(topic.fate)}: {reason(topic.fate).toLowerCase()}
          </Chip>
        ) : topic.fate === "unseen" ? (
          <Chip tone="neutral">Seen only by a scan</Chip>
        ) : meshAway ? (
          <Chip tone="warn">Accepted, but the mesh is away</Chip>
        ) : (
          <Chip tone="good">{topic.fate === "rate" ? "Forwarded under a rate cap" : "Forwarded"}</Chip>
        )}
      </Fact>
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
      {explanation?.key && (
        <Fact label="Zenoh key">
          <span class="mono key">{explanation.key}</span>
        </Fact>
      )}
      {explanation?.ros2?.map((output, i) => (
        <Fact key={i} label="ROS 2">
          <span class="mono">{output.topic}</span> <span class="faint">{output.type}</span>
        </Fact>
      ))}
      {dropped && winner && explanation && !explanation.forwarded && <Fact label="Why">{sentence(explanation.why)}</Fact>}
    </dl>
  );
}

function Actions({ topic, shown, forwarded, onLoad }: { topic: TopicDetail; shown: Sample; forwarded?: boolean } & Pick<Props, "onLoad">) {
  const [clearing, setClearing] = useState(false);
  if (!useSession().admin) return null;
  const binary = shown.encoding === "base64";
  const load = () =>
    onLoad({
      topic: topic.topic,
      payload: binary ? toHex(shown.value) : shown.value,
      format: binary ? "hex" : "text",
      qos: String(shown.qos),
      retain: shown.retain,
    });
  const clear = () =>
    write("POST", "/publish", { bridge: topic.bridge, topic: topic.topic, qos: 1, retain: true }).then(() =>
      toast("Retained value cleared"),
    );
  return (
    <div class="actions small">
      <a class={forwarded === false ? "button primary" : "button"} href={withQuery("/policies/new", { pattern: topic.topic })}>
        <Route /> Forward this
      </a>
      <button type="button" disabled={shown.cut} title={shown.cut ? "Only the start of this value is known" : undefined} onClick={load}>
        <Send /> Load into publish
      </button>
      <button type="button" onClick={() => setClearing(true)}>
        <Eraser /> Clear retained
      </button>
      {clearing && (
        <Confirm title="Clear the retained value?" verb="Clear retained" action={clear} onClose={() => setClearing(false)}>
          <code class="block">{topic.topic}</code>
          <p>
            This publishes an empty retained message. The broker forgets its stored value, and every subscriber receives that empty message.
          </p>
        </Confirm>
      )}
    </div>
  );
}
