import { useId, useState } from "preact/hooks";
import { isObject, valueAt } from "../lib/payload";
import type { RosField } from "../lib/types";
import { BareInput, type Options, Select } from "../ui/inputs";
import { Conditions, parseConstant, PathList, showConstant } from "./conditions";

type Settings = Record<string, unknown>;

/** Sets one key of an object, or removes it for undefined. The others keep their order. */
export const withKey = (object: Settings, key: string, value: unknown): Settings =>
  Object.fromEntries(Object.entries({ ...object, [key]: value }).filter(([, each]) => each !== undefined));

const sources = { path: "Path", value: "Constant", template: "Template", each: "Each of", yaw: "Yaw from" };
type Source = keyof typeof sources;

const placeholders: Record<Source, string> = {
  path: "not mapped",
  value: "true",
  template: "$1/base_link",
  each: "an array",
  yaw: "an angle",
};

function sourcesFor(field: RosField): Source[] {
  if (field.fields) return ["each", "path", "value"];
  if (field.type === "geometry_msgs/Quaternion") return ["yaw", "path", "value"];
  return /^w?string(<=\d+)?$/.test(field.type) ? ["path", "value", "template"] : ["path", "value"];
}

interface Props {
  fields: RosField[];
  value: unknown;
  /** The part of the example payload that paths start from. */
  json: unknown;
  /** What comes before each field's name in a label. */
  prefix?: string;
  onChange: (fields?: Settings) => void;
}

/** Edits the fields of an output: where each one's value comes from. What it has no input for stays as it is. */
export function Mapping({ fields, value, json, prefix = "", onChange }: Props) {
  const list = useId();
  const rules = isObject(value) ? value : {};
  const unlisted = Object.keys(rules).filter((path) => !fields.some((field) => field.path === path));
  const set = (path: string, rule: unknown) => {
    const next = withKey(rules, path, rule);
    onChange(Object.keys(next).length ? next : undefined);
  };
  return (
    <div class="mapping">
      <PathList id={list} json={json} />
      {[...fields, ...unlisted.map((path) => ({ path, type: "" }))].map((field) => (
        <Rule
          key={field.path}
          field={field}
          label={prefix + field.path}
          list={list}
          json={json}
          value={rules[field.path]}
          onChange={(rule) => set(field.path, rule)}
        />
      ))}
    </div>
  );
}

function Rule(props: { field: RosField; label: string; list: string; json: unknown; value: unknown; onChange: (rule: unknown) => void }) {
  const { field, label, value } = props;
  const rule: Settings = isObject(value) ? value : value === undefined ? {} : { path: value };
  const [picked, setPicked] = useState<Source>();
  const given = (Object.keys(sources) as Source[]).find((key) => key in rule);
  const source = given ?? picked ?? sourcesFor(field)[0] ?? "path";
  const options: Options = [...new Set([...sourcesFor(field), source])].map((key) => [key, sources[key]]);
  const set = (key: string, next: unknown) => {
    const changed = withKey(rule, key, next);
    props.onChange(!(source in changed) ? undefined : Object.keys(changed).join() === "path" ? changed.path : changed);
  };
  const shown = !given ? "" : source !== "value" && typeof rule[source] === "string" ? rule[source] : showConstant(rule[source]);
  const reads = source !== "value" && source !== "template";
  const found = given && reads ? valueAt(props.json, shown) : undefined;
  const element: unknown = Array.isArray(found) ? found[0] : undefined;
  const others = Object.keys(rule).filter((key) => ![source, "scale", "optional", "fields", "when"].includes(key));
  return (
    <div class="rule">
      <div class="name">
        <span class="mono">{field.path}</span> <span class="faint">{field.type}</span>
      </div>
      <Select
        label={`${label}, source`}
        options={options}
        value={source}
        onChange={(next) => {
          setPicked(next as Source);
          props.onChange(undefined);
        }}
      />
      <BareInput
        label={label}
        placeholder={placeholders[source]}
        list={reads ? props.list : undefined}
        value={shown}
        onChange={(text) => {
          setPicked(source);
          set(source, text === "" ? undefined : source === "value" ? parseConstant(text) : text);
        }}
      />
      {given && reads && (
        <div class="line options">
          {source !== "each" && !/^(w?string|bool)/.test(field.type) && (
            <label class="line">
              Scale
              <BareInput
                label={`${label}, scale`}
                placeholder="1"
                value={rule.scale === undefined ? "" : showConstant(rule.scale)}
                onChange={(text) => set("scale", text === "" ? undefined : parseConstant(text))}
              />
            </label>
          )}
          <label class="line">
            <input type="checkbox" checked={rule.optional === true} onChange={() => set("optional", rule.optional ? undefined : true)} />{" "}
            Optional
          </label>
          {others.map((key) => (
            <span key={key} class="tag" title="Edit it in the JSON below">
              {key}
            </span>
          ))}
          {found !== undefined && <span class="mono faint found">{JSON.stringify(found).slice(0, 60)}</span>}
        </div>
      )}
      {given === "each" && (
        <div class="nested stack tight">
          <Mapping
            fields={field.fields ?? []}
            prefix={`${label}.`}
            json={element}
            value={rule.fields}
            onChange={(next) => set("fields", next)}
          />
          <Conditions label="Element condition" json={element} value={rule.when} onChange={(when) => set("when", when)} />
        </div>
      )}
    </div>
  );
}
