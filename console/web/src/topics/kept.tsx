import { ClipboardList, Send, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import { useSession } from "../lib/api";
import { stored, useSignal } from "../lib/signal";
import { Confirm } from "../ui/dialog";
import { submitting } from "../ui/inputs";
import { IconButton, toast } from "../ui/parts";
import { blankMessage, type Message } from "./message";
import { StepDialog } from "./step";

const maxKept = 50;
const maxKeptBytes = 64_000;

/** A named message. One from an earlier version has no bridge, and only some of the fields. */
interface Kept {
  org: string;
  name: string;
  bridge?: string;
  message: Partial<Message>;
}

/** Newest first. */
const keptMessages = stored<Kept[]>("sluice.messages", []);

interface Props {
  bridge: string;
  message: Message;
  onLoad: (bridge: string, message: Message) => void;
  onSend: (bridge: string, message: Message) => void;
}

export function KeptMessages({ bridge, message, onLoad, onSend }: Props) {
  const { org_id: org, bridges } = useSession();
  const all = useSignal(keptMessages);
  const [name, setName] = useState("");
  const [replacing, setReplacing] = useState(false);
  const [doomed, setDoomed] = useState<string>();
  const [copying, setCopying] = useState<Kept>();
  const without = (unwanted: string) => all.filter((kept) => kept.org !== org || kept.name !== unwanted);
  const others = without(name.trim());
  const keep = () => {
    if (others.length >= maxKept || JSON.stringify(message).length > maxKeptBytes) {
      toast(`This browser keeps up to ${maxKept} messages of ${maxKeptBytes / 1000} kB each`, "bad");
      return;
    }
    keptMessages.set([{ org, name: name.trim(), bridge, message }, ...others]);
    setName("");
  };
  const use = (kept: Kept, action: Props["onSend"]) => {
    const [home, whole] = [kept.bridge ?? (bridges.length === 1 ? bridge : ""), { ...blankMessage, ...kept.message }];
    if (bridges.includes(home)) {
      action(home, whole);
      return;
    }
    onLoad(bridge, whole);
    toast(
      `${home ? `Its bridge ${home} is not configured here` : "It was kept without a bridge"}, so it was only loaded. Check the bridge, and send`,
      "warn",
    );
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
            <button type="button" class="plain grows" title="Load the message" onClick={() => use(kept, onLoad)}>
              {kept.name} {kept.bridge && (bridges.length > 1 || kept.bridge !== bridge) && <span class="tag">{kept.bridge}</span>}{" "}
              {kept.message.way && kept.message.way !== "broker" && (
                <span class="tag">{kept.message.way === "call" ? "Call" : "Mesh"}</span>
              )}{" "}
              <span class="mono faint">{kept.message.topic}</span>
            </button>
            <IconButton icon={Send} label={`Send ${kept.name}`} onClick={(event) => event.detail < 2 && use(kept, onSend)} />
            <IconButton icon={ClipboardList} label={`Copy ${kept.name} as a step`} onClick={() => setCopying(kept)} />
            <IconButton icon={Trash2} label={`Forget ${kept.name}`} onClick={() => setDoomed(kept.name)} />
          </div>
        ))}
      <form class="line" onSubmit={submitting(() => (others.length < all.length ? setReplacing(true) : keep()))}>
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
      {copying && (
        <StepDialog
          bridge={copying.bridge ?? bridge}
          message={{ ...blankMessage, ...copying.message }}
          onClose={() => setCopying(undefined)}
        />
      )}
      {replacing && (
        <Confirm
          title="Replace the kept message?"
          verb="Replace"
          action={() => Promise.resolve().then(keep)}
          onClose={() => setReplacing(false)}
        >
          <p>This browser already keeps one called {name.trim()}.</p>
        </Confirm>
      )}
      {doomed !== undefined && (
        <Confirm
          title="Forget this message?"
          verb="Forget"
          action={() => Promise.resolve(without(doomed)).then((rest) => keptMessages.set(rest))}
          onClose={() => setDoomed(undefined)}
        >
          <p>{doomed} is kept nowhere else.</p>
        </Confirm>
      )}
    </div>
  );
}
