import { usePoll } from "../lib/api";
import type { Access } from "../lib/types";
import { binder, Choice, type Options, TextField } from "../ui/inputs";
import { Notice } from "../ui/parts";
import { type Draft, listOf } from "./draft";
import type { Editor } from "./saving";

const suggestedAge = "5000";

const replies: Options = [
  ["none", "None", "A query with a payload is answered once the broker has the message."],
  ["response", "Response", "A call waits for the MQTT 5 response, found by response topic and correlation data."],
  ["next", "Next message", "A call waits for the next live message on a topic. Calls with one answer topic take turns."],
  ["match", "Matching", "A call waits for the message on a topic that has the same value as the request at a JSON path."],
];

/** The fields that matter most on a row which sends to the broker. */
export function CommandFields({ editor: { draft, bind } }: { editor: Editor<Draft> }) {
  const age = bind("max_age_ms");
  const { value: reply, onChange, error } = bind("reply");
  const part = binder(reply, onChange);
  return (
    <>
      <TextField
        label="Age limit, in ms"
        placeholder="None"
        hint={
          draft.max_age_ms.trim() ? (
            "An older command is dropped. Over MQTT 5 the broker drops it too, if the device was offline."
          ) : (
            <>
              <span class="ink warn">Without one, a device gets its commands after an outage, however old they are.</span>{" "}
              <button type="button" class="plain" onClick={() => age.onChange(suggestedAge)}>
                Use {suggestedAge}
              </button>
            </>
          )
        }
        {...age}
      />
      <Choice label="The device's answer" options={replies} {...part("kind")} name="reply" error={error} />
      {reply.kind !== "none" && (
        <div class="columns">
          {reply.kind !== "response" && (
            <TextField
              label="Answer topic"
              mono
              placeholder="stat/$1/RESULT"
              hint="$1 is what the pattern's first wildcard matched."
              {...part("topic")}
            />
          )}
          {reply.kind === "match" && <TextField label="Path to match" mono placeholder="transaction" {...part("match")} />}
          <TextField label="Timeout, in ms" placeholder="5000" {...part("timeout_ms")} />
        </div>
      )}
    </>
  );
}

/** An outbound row has no subscribers list. The form never lifts one unasked, since that opens the topics. */
export function SubscribersInTheWay({ editor: { draft, bind } }: { editor: Editor<Draft> }) {
  const workspace = usePoll<Access>("/access", 5000).data;
  const list = listOf(draft.subscribers) ?? workspace?.subscribers;
  if (!list || list.includes("*")) return null;
  return (
    <Notice
      tone="warn"
      action={
        <button type="button" onClick={() => bind("subscribers").onChange({ ...draft.subscribers, mode: "anyone" })}>
          Lift it here
        </button>
      }
    >
      {draft.subscribers.mode === "inherit" ? "The workspace's" : "This row's"} subscribers list cannot be enforced on what goes to the
      broker, so the row would be in error. Limit its readers in the broker's ACL.
    </Notice>
  );
}
