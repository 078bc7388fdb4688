import { Send, X } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAction, useSession, write } from "../lib/api";
import { setQuery } from "../lib/route";
import type { Sent } from "../lib/types";
import { binder, Choice, submitting, Switch, TextField } from "../ui/inputs";
import { IconButton, Refusal, toast, type Tone } from "../ui/parts";
import { Answer, type Answered } from "./answer";
import { KeptMessages } from "./kept";
import { hasProperties, type Message, publicationOf, ways } from "./message";
import { PropertyFields } from "./properties";

interface Props {
  bridge: string;
  message: Message;
  setMessage: (message: Message) => void;
}

/** What is known of a message that has been sent. The bridge is named only where there are several. */
function reportOf({ way, topic, qos }: Message, bridge: string, result?: Sent): [string, Tone] {
  if (way === "put") return [`Put on ${result?.key ?? topic}. The topic's status tells whether a broker got it`, "info"];
  if (way === "confirmed" && !result?.confirmed) return [`Published to ${topic}, and the device answered`, "good"];
  const on = bridge && ` on ${result?.confirmed?.map((each) => each.bridge).join(", ") ?? bridge}`;
  if (way === "broker" && qos === "0")
    return [`Sent to ${topic}${on}. At QoS 0 the broker does not say whether it took the message`, "info"];
  return [`Published to ${topic}${on}`, "good"];
}

export function PublishPanel({ bridge, message, setMessage }: Props) {
  const bind = binder(message, setMessage);
  const { run, busy, error } = useAction();
  const form = useRef<HTMLFormElement>(null);
  // At once: a focus that came a frame later could take the caret from a field that the user has chosen since.
  useLayoutEffect(() => form.current?.querySelector("input")?.focus(), []);
  const { bridges } = useSession();
  const [unfolded, setUnfolded] = useState(false);
  const withProperties = hasProperties(message);
  useLayoutEffect(() => setUnfolded((before) => before || withProperties), [withProperties]);
  const [mesh, calling] = [message.way !== "broker", message.way === "call"];
  const pastedCRLF = useRef(false);
  const [answered, setAnswered] = useState<Answered>();
  useLayoutEffect(() => {
    if (answered ?? error) form.current?.lastElementChild?.scrollIntoView({ block: "nearest" });
  }, [answered, error]);
  const send = (to: string, sent: Message) =>
    run(async () => {
      setAnswered(undefined);
      const result = await write<Sent | undefined>("POST", sent.way === "call" ? "/call" : "/publish", publicationOf(to, sent));
      if (result?.answer) setAnswered({ topic: sent.topic, milliseconds: result.milliseconds, sample: result.answer });
      else toast(...reportOf(sent, bridges.length > 1 ? to : "", result));
    });
  const load = (to: string, loaded: Message) => {
    setMessage(loaded);
    if (to !== bridge) setQuery({ bridge: to, topic: "" });
  };
  return (
    <section class="panel publish" aria-label="Publish">
      <header>
        <h2>{calling ? "Call a device" : `Publish to ${mesh ? "the mesh" : bridges.length > 1 ? bridge : "the broker"}`}</h2>
        <IconButton icon={X} label="Close publish" onClick={() => setQuery({ publish: "" })} />
      </header>
      <form ref={form} class="stack" onSubmit={submitting(() => send(bridge, message))}>
        <TextField
          label="Topic"
          mono
          placeholder="robots/r1/command"
          hint={mesh && bridges.length > 1 && "It goes to every bridge whose rows send this topic."}
          {...bind("topic")}
        />
        <Choice label="Send by" options={ways} {...bind("way")} />
        <TextField
          label="Payload"
          mono
          rows={4}
          hint={message.retain && !message.payload && "An empty retained message clears the stored value."}
          {...bind("payload")}
          onPaste={(text) => (pastedCRLF.current = text.includes("\r\n"))}
          onChange={(payload) => {
            setMessage({ ...message, payload, crlf: payload.includes("\n") && (message.crlf || pastedCRLF.current) });
            pastedCRLF.current = false;
          }}
        />
        {message.format === "text" && message.payload.includes("\n") && <Switch label="End lines with CRLF" {...bind("crlf")} />}
        <div class="columns">
          <Choice
            label="Format"
            options={[
              ["text", "Text"],
              ["hex", "Hex"],
            ]}
            {...bind("format")}
          />
          {!mesh && (
            <Choice
              label="QoS"
              options={[
                ["0", "0"],
                ["1", "1"],
                ["2", "2"],
              ]}
              {...bind("qos")}
            />
          )}
        </div>
        <details class="fold" open={unfolded} onToggle={(event) => setUnfolded(event.currentTarget.open)}>
          <summary>MQTT 5 properties</summary>
          <PropertyFields message={message} setMessage={setMessage} />
        </details>
        <div class="line">
          <Switch label="Retain" {...bind("retain")} />
          <span class="grows" />
          {/* The answer can come between the two clicks of a double click. */}
          <button class="primary" aria-busy={busy} onClick={(event) => event.detail > 1 && event.preventDefault()}>
            <Send /> {calling ? "Call" : "Send"}
          </button>
        </div>
        {error && <Refusal error={error} />}
        {answered && <Answer of={answered} />}
      </form>
      <KeptMessages bridge={bridge} message={message} onLoad={load} onSend={send} />
    </section>
  );
}
