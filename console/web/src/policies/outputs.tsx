import { Trash2 } from "lucide-preact";
import { ask, useAction, usePoll, withQuery } from "../lib/api";
import { sentence } from "../lib/format";
import { isObject } from "../lib/payload";
import type { Explanation, ROS2, RosField } from "../lib/types";
import { BareInput, type Options, Select, Switch, TextField } from "../ui/inputs";
import { IconButton, Notice } from "../ui/parts";
import { Conditions } from "./conditions";
import { type Draft, outputsOf } from "./draft";
import { type Example, ExampleField } from "./example";
import { Mapping, withKey } from "./mapping";
import type { Editor } from "./saving";
import { Rendered } from "./try";

type Output = Record<string, unknown>;

const formats: Options = [
  ["json", "JSON"],
  ["text", "Text"],
  ["bytes", "Bytes"],
  ["cdr", "CDR"],
];

/** A preview is of the mapping alone. */
export const unrestricted = { acl: "override", publishers: ["*"], subscribers: ["*"] };

const fieldsPath = (type: string) => withQuery("/ros2/fields", { type });
const textOf = (value: unknown) => (typeof value === "string" ? value : "");

/** The outputs in a text, or undefined if the form cannot show them. */
function listOf(text: string): Output[] | undefined {
  try {
    const outputs = outputsOf(text) ?? [];
    return Array.isArray(outputs) && outputs.every(isObject) ? outputs : undefined;
  } catch {
    return undefined;
  }
}

/** The format that a new output starts with: what the example is in or, without one, what its type suggests. */
function formatFor(fields: RosField[], { sample, json }: Example): string {
  if (sample?.encoding === "base64") return "bytes";
  if (sample && !sample.cut) return typeof json === "object" || typeof json === "string" ? "json" : "text";
  return fields.length === 1 && !fields[0]?.type.includes("[") ? "text" : "json";
}

/** Builds a row's ROS 2 outputs on an example message. The JSON below them is the draft, and can say all that they cannot. */
export function Outputs({ editor, example }: { editor: Editor<Draft>; example: Example }) {
  const { draft, setDraft } = editor;
  const types = usePoll<string[]>("/ros2/types", 600_000).data ?? [];
  const { run, error } = useAction();
  const outputs = listOf(draft.ros2);
  const set = (next: Output[]) => setDraft({ ...draft, ros2: next.length ? JSON.stringify(next, null, 2) : "" });
  const add = (type: string) =>
    run(async () => {
      if (!outputs) throw new Error("Mend this JSON first: it must be a list of outputs");
      set([...outputs, { type, format: formatFor(await ask<RosField[]>("GET", fieldsPath(type)), example) }]);
    });

  const { sample, topic, bridge } = example;
  const payload = sample && !sample.cut ? { payload: sample.value, encoding: sample.encoding } : {};
  const row = { pattern: draft.pattern, ros2: outputs, ...unrestricted };
  const preview = usePoll<Explanation>(outputs?.length ? "/explain" : undefined, 60_000, { topic, bridge, row, ...payload });
  return (
    <div class="stack">
      <ExampleField example={example} />
      {outputs?.map((output, i) => (
        <OutputCard
          key={i}
          number={i + 1}
          output={output}
          json={example.json}
          result={preview.data?.ros2?.[i]}
          onChange={(next) => set(next ? outputs.with(i, next) : outputs.toSpliced(i, 1))}
        />
      ))}
      {(preview.error ?? (preview.data && !preview.data.ros2)) && (
        <Notice tone="bad">{sentence(preview.error ?? preview.data?.why ?? "")}</Notice>
      )}
      <Select
        label="Add an output"
        options={[["", "Add an output…"], ...types.map((type) => [type, type] as const)]}
        value=""
        onChange={add}
      />
      <AsJSON
        editor={editor}
        label="Outputs as JSON"
        raw="Publish the plain Zenoh key too"
        placeholder='[{"type": "std_msgs/msg/Float64", "format": "text"}]'
        hint="Also for a field's map, default and zone."
        error={error}
      />
    </div>
  );
}

export function AsJSON(props: { editor: Editor<Draft>; label: string; raw: string; placeholder: string; hint: string; error?: string }) {
  const { draft, bind } = props.editor;
  return (
    <div class="stack">
      {draft.ros2.trim() && <Switch label={props.raw} {...bind("raw")} />}
      <TextField
        label={props.label}
        mono
        rows={draft.direction === "in" ? 3 : 8}
        placeholder={props.placeholder}
        hint={props.hint}
        {...bind("ros2")}
        error={props.error ?? bind("ros2").error}
      />
    </div>
  );
}

function OutputCard(props: { number: number; output: Output; json: unknown; result?: ROS2; onChange: (output?: Output) => void }) {
  const { number, output, json } = props;
  const [type, format] = [textOf(output.type), textOf(output.format) || "json"];
  const fields = usePoll<RosField[]>(type ? fieldsPath(type) : undefined, 600_000).data;
  const set = (key: string, value: unknown) => props.onChange(withKey(output, key, value));
  return (
    <section class="output stack tight" aria-label={`Output ${number}`}>
      <div class="line">
        <h3 class="mono grows">{type}</h3>
        <IconButton icon={Trash2} label={`Remove output ${number}`} onClick={() => props.onChange(undefined)} />
      </div>
      <div class="line">
        <BareInput
          label="ROS topic"
          placeholder="ROS topic, such as $1/battery"
          value={textOf(output.topic)}
          onChange={(topic) => set("topic", topic || undefined)}
        />
        <Select label="Payload format" options={formats} value={format} onChange={(next) => set("format", next)} />
      </div>
      {fields && format !== "cdr" && <Mapping fields={fields} json={json} value={output.fields} onChange={(next) => set("fields", next)} />}
      {["json", "text"].includes(format) && (
        <Conditions label="Output condition" json={json} value={output.when} onChange={(when) => set("when", when)} />
      )}
      {props.result && <Rendered output={props.result} />}
    </section>
  );
}
