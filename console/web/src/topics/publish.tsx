import { Send, X } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAction, useSession, write } from "../lib/api";
import { setQuery } from "../lib/route";
import { binder, Choice, submitting, Switch, TextField } from "../ui/inputs";
import { IconButton, Refusal, toast } from "../ui/parts";
import { KeptMessages } from "./kept";
import { hasProperties, type Message, publicationOf } from "./message";
import { PropertyFields } from "./properties";

interface Props {
  bridge: string;
  message: Message;
  setMessage: (message: Message) => void;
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
  const pastedCRLF = useRef(false);
  const send = (to: string, sent: Message) =>
    run(async () => {
      await write("POST", "/publish", publicationOf(to, sent));
      const where = bridges.length > 1 ? `${sent.topic} on ${to}` : sent.topic;
      if (sent.qos === "0") toast(`Sent to ${where}. At QoS 0 the broker does not say whether it took the message`, "info");
      else toast(`Published to ${where}`);
    });
  const load = (to: string, loaded: Message) => {
    setMessage(loaded);
    if (to !== bridge) setQuery({ bridge: to, topic: "" });
  };
  return (
    <section class="panel publish" aria-label="Publish">
      <header>
        <h2>Publish to {bridges.length > 1 ? bridge : "the broker"}</h2>
        <IconButton icon={X} label="Close publish" onClick={() => setQuery({ publish: "" })} />
      </header>
      <form ref={form} class="stack" onSubmit={submitting(() => send(bridge, message))}>
        <TextField label="Topic" mono placeholder="robots/r1/command" {...bind("topic")} />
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
          <Choice
            label="QoS"
            options={[
              ["0", "0"],
              ["1", "1"],
              ["2", "2"],
            ]}
            {...bind("qos")}
          />
        </div>
        <details class="fold" open={unfolded} onToggle={(event) => setUnfolded(event.currentTarget.open)}>
          <summary>MQTT 5 properties</summary>
          <PropertyFields message={message} setMessage={setMessage} />
        </details>
        <div class="line">
          <Switch label="Retain" {...bind("retain")} />
          <Refusal error={error} />
          {/* The answer can come between the two clicks of a double click. */}
          <button class="primary" aria-busy={busy} onClick={(event) => event.detail > 1 && event.preventDefault()}>
            <Send /> Send
          </button>
        </div>
      </form>
      <KeptMessages bridge={bridge} message={message} onLoad={load} onSend={send} />
    </section>
  );
}
