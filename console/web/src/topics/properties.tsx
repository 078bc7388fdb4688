import { Plus, X } from "lucide-preact";
import { toHex } from "../lib/payload";
import type { Sample, UserPair } from "../lib/types";
import { BareInput, binder, Switch, TextField } from "../ui/inputs";
import { Fact, IconButton } from "../ui/parts";
import type { Message } from "./message";

/** The MQTT 5 properties that a message came with. */
export function PropertyList({ sample }: { sample: Sample }) {
  const { content_type, response_topic, correlation_data, correlation_encoding, expiry, user = [] } = sample.properties ?? {};
  const named = [
    { name: "Content type", value: content_type },
    { name: "Response topic", value: response_topic },
    { name: "Correlation", value: correlation_encoding === "base64" ? `${toHex(correlation_data ?? "")} (hex)` : correlation_data },
    { name: "Expires in", value: expiry && `${expiry} s` },
  ].filter(({ value }) => value);
  if (named.length + user.length === 0 && !sample.properties_cut) return null;
  return (
    <div class="stack tight properties">
      <h3>Properties</h3>
      <dl class="routing">
        {[...named, ...user].map(({ name, value }, i) => (
          <Fact key={i} label={name}>
            <span class="mono">{value}</span>
          </Fact>
        ))}
      </dl>
      {sample.properties_cut && <p class="hint ink warn">Cut: the message had more properties than these.</p>}
    </div>
  );
}

export function PropertyFields({ message, setMessage }: { message: Message; setMessage: (message: Message) => void }) {
  const bind = binder(message, setMessage);
  const setUser = (user: UserPair[]) => setMessage({ ...message, user });
  return (
    <div class="stack">
      <div class="columns">
        <TextField label="Content type" mono placeholder="application/json" {...bind("content_type")} />
        {message.way === "broker" && <TextField label="Expiry, in seconds" placeholder="None" {...bind("expiry")} />}
      </div>
      <TextField label="Response topic" mono {...bind("response_topic")} />
      <TextField
        label="Correlation data"
        mono
        hint={<Switch label="As hex" {...bind("correlation_hex")} />}
        {...bind("correlation_data")}
      />
      <div class="stack tight">
        {message.user.map((pair, i) => (
          <div key={i} class="line">
            {(["name", "value"] as const).map((part) => (
              <BareInput
                key={part}
                label={`User property ${i + 1}, ${part}`}
                placeholder={part}
                value={pair[part]}
                onChange={(text) => setUser(message.user.with(i, { ...pair, [part]: text }))}
              />
            ))}
            <IconButton icon={X} label={`Remove user property ${i + 1}`} onClick={() => setUser(message.user.toSpliced(i, 1))} />
          </div>
        ))}
        <div>
          <button type="button" class="plain" onClick={() => setUser([...message.user, { name: "", value: "" }])}>
            <Plus /> Add a user property
          </button>
        </div>
      </div>
    </div>
  );
}
