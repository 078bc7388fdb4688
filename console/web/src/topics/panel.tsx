import { ClipboardList, Eraser, FlaskConical, Route, Send, X } from "lucide-preact";
import { useState } from "preact/hooks";
import { usePoll, useSession, withQuery, write } from "../lib/api";
import { ago, bytes, count, date, perSecond, since } from "../lib/format";
import { setQuery } from "../lib/route";
import type { Explanation, Health, Sample, TopicDetail } from "../lib/types";
import { Confirm } from "../ui/dialog";
import { CopyButton, Fact, IconButton, Name, Notice, toast } from "../ui/parts";
import { History, NumberChart } from "./history";
import { type Message, messageFrom } from "./message";
import { LastFailure, Routing, useExplanation } from "./outcome";
import { PropertyList } from "./properties";
import { DismissButton } from "./stale";
import { StepDialog } from "./step";
import { Value } from "./value";

interface Props {
  bridge: string;
  name: string;
  health: Health[];
  onLoad: (message: Message) => void;
}

export function TopicPanel({ bridge, name, health, onLoad }: Props) {
  const { data: topic, error } = usePoll<TopicDetail>(withQuery("/topics/detail", { bridge, topic: name }), 700);
  const explanation = useExplanation(bridge, name);
  // A message picked from the history stays, with the one before it, while newer ones arrive.
  const [pinned, setPinned] = useState<Sample[]>();
  const [before, shown] = pinned?.length === 1 ? [undefined, pinned[0]] : (pinned ?? [topic?.history.at(-2), topic?.last]);
  return (
    <section class="panel" aria-label="Topic">
      <header>
        <h2 class="mono">
          <Name text={name} />
        </h2>
        <CopyButton text={name} what="topic" />
        <IconButton icon={X} label="Close the topic" onClick={() => setQuery({ topic: "" })} />
      </header>
      {error && (
        <div>
          <Notice tone="neutral">{error}</Notice>
        </div>
      )}
      {topic && (
        <div class="stack">
          {topic.stale_since && (
            <Notice tone="bad" action={<DismissButton bridge={bridge} filter={name} label="Dismiss" />}>
              Stale: silent for {since(topic.stale_since)}, since {date(topic.stale_since)}.
            </Notice>
          )}
          <Routing topic={topic} health={health} explanation={explanation} />
          <Actions topic={topic} shown={shown ?? undefined} explanation={explanation} onLoad={onLoad} />
        </div>
      )}
      {topic?.failure && (
        <LastFailure
          failure={topic.failure}
          current={topic.failure.message.at === topic.outcome?.at && topic.failure.fate === topic.fate}
        />
      )}
      {topic?.last && shown && (
        <>
          <Value sample={shown} before={before ?? undefined} sampled={topic.sampled} onResume={pinned && (() => setPinned(undefined))} />
          <dl class="facts">
            <Fact label="QoS">{shown.qos}</Fact>
            <Fact label="Retain">{retention(topic, shown)}</Fact>
            <Fact label="Size">{bytes(shown.size)}</Fact>
            <Fact label="Messages">{count(topic.count)}</Fact>
            <Fact label="Rate">{perSecond(topic.rate)}</Fact>
            <Fact label="Last seen">{topic.last.stored ? "Stored, age unknown" : ago(topic.last.at)}</Fact>
          </dl>
          <PropertyList sample={shown} />
          <NumberChart history={topic.history} />
          <History history={topic.history} shown={shown} onPick={setPinned} />
        </>
      )}
    </section>
  );
}

function retention(topic: TopicDetail, shown: Sample): string {
  if (shown.retain) return topic.retained || shown.size === 0 ? "Yes" : "Yes, since cleared";
  return topic.retained ? "No, one is stored" : "No";
}

/** The narrowest pattern for a topic. A pattern is saved without the spaces around it, so a wildcard has to keep those. */
const patternFor = (topic: string) => topic.replace(/^\s[^/]*/, "+").replace(/\s$/, "$&/#");

function Actions({
  topic,
  shown,
  explanation,
  onLoad,
}: { topic: TopicDetail; shown?: Sample; explanation?: Explanation } & Pick<Props, "onLoad">) {
  const [clearing, setClearing] = useState(false);
  const [copying, setCopying] = useState<Message>();
  const { admin, bridges } = useSession();
  const { bridge } = topic;
  const clear = () =>
    write("POST", "/publish", { bridge, topic: topic.topic, qos: 1, retain: true }).then(() => toast("Retained value cleared"));
  const partial = !shown || shown.cut || shown.properties_cut;
  const onlyFromROS = Boolean(explanation?.ros2) && !explanation?.key;
  const way = topic.direction !== "out" || onlyFromROS ? "broker" : explanation?.answer ? "call" : "confirmed";
  const load = (sample: Sample) => ({ ...messageFrom(topic.topic, sample), way });
  const needsAll = { disabled: partial, title: partial ? "This message is not known in full" : undefined };
  const forAnyone = (
    <>
      <a class="button" href={withQuery("/try", { bridge, topic: topic.topic })}>
        <FlaskConical /> Try
      </a>
      <button type="button" {...needsAll} onClick={() => shown && setCopying(load(shown))}>
        <ClipboardList /> Copy as a step
      </button>
      {copying && <StepDialog bridge={bridge} message={copying} onClose={() => setCopying(undefined)} />}
    </>
  );
  if (!admin) return <div class="actions small">{forAnyone}</div>;
  return (
    <div class="actions small">
      {topic.direction !== "out" && (
        <a
          class={explanation?.forwarded === false ? "button primary" : "button"}
          href={withQuery("/policies/new", { pattern: patternFor(topic.topic), bridge: bridges.length > 1 ? bridge : "" })}
        >
          <Route /> Forward this
        </a>
      )}
      <button type="button" {...needsAll} onClick={() => shown && onLoad(load(shown))}>
        <Send /> {way === "call" ? "Load into call" : "Load into publish"}
      </button>
      <button type="button" onClick={() => setClearing(true)}>
        <Eraser /> Clear retained
      </button>
      {forAnyone}
      {clearing && (
        <Confirm title="Clear the retained value?" verb="Clear retained" action={clear} onClose={() => setClearing(false)}>
          <code class="block">
            <Name text={topic.topic} />
          </code>
          <p>
            This publishes an empty retained message. The broker forgets its stored value, and every subscriber receives that empty message.
          </p>
        </Confirm>
      )}
    </div>
  );
}
