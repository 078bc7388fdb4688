import { Send, Trash2, X } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAction, useSession, write } from "../lib/api";
import { fromHex } from "../lib/payload";
import { setQuery } from "../lib/route";
import { stored, useSignal } from "../lib/signal";
import { binder, Choice, submitting, Switch, TextField } from "../ui/inputs";
import { IconButton, Refusal, toast } from "../ui/parts";

export const blankMessage = { topic: "", payload: "", format: "text", qos: "0", retain: false };

export type Message = typeof blankMessage;

const maxKept = 50;
const maxKeptPayload = 64_000;

/** Named messages, each for one org, newest first. */
const keptMessages = stored<{ org: string; name: string; message: Message }[]>("sluice.messages", []);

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
  const send = ({ topic, payload, format, qos, retain }: Message) =>
    run(async () => {
      const body = format === "hex" ? { payload: fromHex(payload), encoding: "base64" } : { payload };
      await write("POST", "/publish", { bridge, topic, qos: Number(qos), retain, ...body });
      toast(`Published to ${topic}`);
    });
  return (
    <section class="panel publish" aria-label="Publish">
      <header>
        <h2>Publish to the broker</h2>
        <IconButton icon={X} label="Close publish" onClick={() => setQuery({ publish: "" })} />
      </header>
      <form ref={form} class="stack" onSubmit={submitting(() => send(message))}>
        <TextField label="Topic" mono placeholder="robots/r1/command" {...bind("topic")} />
        <TextField
          label="Payload"
          mono
          rows={4}
          hint={message.retain && !message.payload && "An empty retained message clears the stored value."}
          {...bind("payload")}
        />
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
        <div class="line">
          <Switch label="Retain" {...bind("retain")} />
          <Refusal error={error} />
          <button class="primary" aria-busy={busy}>
            <Send /> Send
          </button>
        </div>
      </form>
      <KeptMessages message={message} onLoad={setMessage} onSend={send} />
    </section>
  );
}

function KeptMessages({
  message,
  onLoad,
  onSend,
}: {
  message: Message;
  onLoad: (message: Message) => void;
  onSend: (message: Message) => void;
}) {
  const org = useSession().org_id;
  const all = useSignal(keptMessages);
  const [name, setName] = useState("");
  const without = (unwanted: string) => all.filter((kept) => kept.org !== org || kept.name !== unwanted);
  const keep = () => {
    const others = without(name.trim());
    if (others.length >= maxKept || message.payload.length > maxKeptPayload) {
      toast(`This browser keeps up to ${maxKept} messages of ${maxKeptPayload / 1000} kB each`, "bad");
      return;
    }
    keptMessages.set([{ org, name: name.trim(), message }, ...others]);
    setName("");
  };
  return (
    <div class="stack tight">
      <h3>
        Kept messages <span class="faint">in this browser</span>
      </h3>
      {all
        .filter((kept) => kept.org === org)
        .map((kept) => (
          <div key={kept.name} class="line kept">
            <button
              type="button"
              class="plain grows"
              title={`Load the message to ${kept.message.topic}`}
              onClick={() => onLoad(kept.message)}
            >
              {kept.name} <span class="mono faint">{kept.message.topic}</span>
            </button>
            <IconButton icon={Send} label={`Send ${kept.name}`} onClick={() => onSend(kept.message)} />
            <IconButton icon={Trash2} label={`Forget ${kept.name}`} onClick={() => keptMessages.set(without(kept.name))} />
          </div>
        ))}
      <form class="line" onSubmit={submitting(keep)}>
        <input
          type="text"
          name="keep"
          aria-label="Name for this message"
          placeholder="Name this message"
          value={name}
          onInput={(event) => setName(event.currentTarget.value)}
        />
        <button disabled={!name.trim() || !message.topic}>Keep</button>
      </form>
    </div>
  );
}
