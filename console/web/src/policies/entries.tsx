import { useState } from "preact/hooks";
import { usePoll } from "../lib/api";
import type { Explanation } from "../lib/types";
import { TextField } from "../ui/inputs";
import { Notice } from "../ui/parts";
import { type Draft, rowOf } from "./draft";
import type { Example } from "./example";
import { AsJSON, unrestricted } from "./outputs";
import type { Editor } from "./saving";
import { Rendered } from "./try";

/** The draft as a row to try, or undefined if it has no entries or is half typed. Saving tells what is amiss with that. */
function trialOf(draft: Draft): object | undefined {
  try {
    return draft.ros2.trim() ? { ...rowOf(draft), bridge: null, ...unrestricted } : undefined;
  } catch {
    return undefined;
  }
}

/** The ROS 2 entries of a row that sends to the broker. Their fields read the other way, so they are edited as text, and the node tries them. */
export function Entries({ editor, example }: { editor: Editor<Draft>; example: Example }) {
  const [message, setMessage] = useState("");
  const row = trialOf(editor.draft);
  const question = { topic: example.topic, bridge: example.bridge, row, payload: message.trim() || undefined };
  const { data, error } = usePoll<Explanation>(row && "/explain", 60_000, question);
  return (
    <div class="stack">
      <AsJSON
        editor={editor}
        label="Entries as JSON"
        raw="Take commands from the plain Zenoh key too"
        placeholder='[{"type": "geometry_msgs/msg/Twist", "topic": "$1/cmd_vel", "fields": {"speed": "linear.x"}}]'
        hint="Messages to subscribe to, and services to offer. In fields, each key is a path in the payload, and its value one in the ROS message."
      />
      {error && !editor.bind("ros2").error && <Notice tone="bad">{error}</Notice>}
      {editor.draft.ros2.trim() && (
        <TextField
          label="Example ROS message or request, as JSON"
          name="example"
          mono
          rows={2}
          placeholder='{"linear": {"x": 0.5}}'
          hint={`To see what would be published on ${example.topic}. Nothing is sent.`}
          value={message}
          onChange={setMessage}
        />
      )}
      {data?.ros2?.map((entry, i) => (
        <Rendered key={i} output={entry} />
      ))}
    </div>
  );
}
