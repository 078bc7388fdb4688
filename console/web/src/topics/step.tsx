import { useState } from "preact/hooks";
import { messageOf, usePoll, useSession } from "../lib/api";
import type { Explanation } from "../lib/types";
import { Dialog } from "../ui/dialog";
import { Choice } from "../ui/inputs";
import { CopyButton, Notice } from "../ui/parts";
import { type Message, publicationOf, ways } from "./message";
import { inline, type Table } from "./toml";

type Publication = ReturnType<typeof publicationOf>;

const payloadOf = (p: Publication): Table => ("encoding" in p ? { payload_base64: p.payload } : { payload: p.payload });

/** The step that sends a message, and the one that expects it on the other side. In a step, a name in the mesh is the rewritten one. */
function stepsOf(way: string, p: Publication, bridge: string | undefined, explanation: Explanation): [string, Table][] {
  const [broker, mesh] = [{ broker: p.topic, bridge }, { mesh: explanation.renamed ?? p.topic }];
  const { content_type, user } = p.properties;
  const sent = {
    ...(way === "broker" ? broker : mesh),
    ...payloadOf(p),
    qos: "qos" in p ? p.qos : undefined,
    retain: p.retain || undefined,
    content_type: content_type || undefined,
    properties: user.length ? Object.fromEntries(user.map(({ name, value }) => [name, value])) : undefined,
    confirm: way === "confirmed" || undefined,
  };
  const output = explanation.key ? undefined : explanation.ros2?.find((each) => each.topic && !each.error);
  const expected =
    way !== "broker" ? { ...broker, ...payloadOf(p) } : output ? { mesh: output.topic, type: output.type } : { ...mesh, ...payloadOf(p) };
  return [
    [way === "call" ? "call" : "publish", sent],
    ["expect", expected],
  ];
}

/** What a message has that a step cannot say. */
function leftOut({ properties: { response_topic, correlation_data, expiry, user } }: Publication): string {
  const repeated = new Set(user.map(({ name }) => name)).size < user.length;
  return [
    response_topic && "response topic",
    correlation_data && "correlation data",
    expiry && "expiry",
    repeated && "repeated property names",
  ]
    .filter(Boolean)
    .join(", ");
}

function whyItFails(way: string, { forwarded, direction = "in", why, key, ros2 }: Explanation): string | undefined {
  if (direction === "out" && ros2 && !key) return "its row takes only ROS 2 messages, which a step sends with type and json";
  if (!forwarded) return why;
  if (direction === (way === "broker" ? "out" : "in")) return "its row sends the topic the other way";
  return undefined;
}

/** Shows a message as steps of an experiment's file. They are on the page, since a browser copies only under HTTPS or on localhost. */
export function StepDialog({ bridge, message, onClose }: { bridge: string; message: Message; onClose: () => void }) {
  const [way, setWay] = useState(message.way);
  let content;
  try {
    content = <Steps way={way} publication={publicationOf(bridge, { ...message, way })} />;
  } catch (error) {
    content = <Notice tone="bad">{messageOf(error)}</Notice>;
  }
  return (
    <Dialog title="Steps for an experiment" onClose={onClose}>
      <div class="dialog-body stack">
        <Choice label="Send by" name="step-way" options={ways} value={way} onChange={setWay} />
        {content}
      </div>
    </Dialog>
  );
}

function Steps({ way, publication }: { way: string; publication: Publication }) {
  const { bridges } = useSession();
  const { bridge, topic, payload } = publication;
  const encoding = "encoding" in publication ? publication.encoding : undefined;
  const { data: explanation, error } = usePoll<Explanation>("/explain", 5000, { bridge, topic, payload, encoding });
  if (!explanation) return error ? <Notice tone="bad">{error}</Notice> : null;
  const [failing, lost] = [whyItFails(way, explanation), leftOut(publication)];
  return (
    <>
      {stepsOf(way, publication, bridges.length > 1 ? bridge : undefined, explanation).map(([kind, fields]) => {
        const text = `[[steps]]\n${kind} = ${inline(fields)}\n`;
        return (
          <div key={kind} class="stack tight">
            <div class="line">
              <h3 class="grows">{kind === "expect" ? "Expect it on the other side" : "Send it"}</h3>
              <CopyButton text={text} what={`${kind} step`} />
            </div>
            <pre class="payload step" tabIndex={0} aria-label={`The ${kind} step`}>
              {text}
            </pre>
          </div>
        );
      })}
      {failing && (
        <Notice tone="warn">Under the saved policies the expectation would fail: {failing}. To prove that, write expect_none.</Notice>
      )}
      {lost && <Notice tone="neutral">Left out, since a step has none: {lost}.</Notice>}
      <p class="hint">
        Add them to a <code>.toml</code> file, and run it with <code>sluice test</code>.
      </p>
    </>
  );
}
