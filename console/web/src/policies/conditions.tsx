import { Plus, X } from "lucide-preact";
import { useId, useState } from "preact/hooks";
import { isObject, pathsIn } from "../lib/payload";
import { BareInput, type Options, Select } from "../ui/inputs";
import { IconButton } from "../ui/parts";

/** A constant as it is typed. Text needs quotes only where it would read as something else. */
export function parseConstant(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

export const showConstant = (value: unknown) =>
  typeof value === "string" && parseConstant(value) === value ? value : JSON.stringify(value);

/** The paths in a payload, each with its value, for an input to offer. */
export function PathList({ id, json }: { id: string; json: unknown }) {
  return (
    <datalist id={id}>
      {[...pathsIn(json)].map(([path, value]) => (
        <option key={path} value={path}>
          {JSON.stringify(value).slice(0, 40)}
        </option>
      ))}
    </datalist>
  );
}

const tests: Options = [
  ["is", "is"],
  ["exists", "exists"],
  ["missing", "is missing"],
];

function testOf(wanted: unknown): string {
  if (wanted === null || (isObject(wanted) && wanted.exists === false)) return "missing";
  return isObject(wanted) ? "exists" : "is";
}

type Condition = [path: string, wanted: unknown];

const whenOf = (conditions: Condition[]) => {
  const named = conditions.filter(([path]) => path);
  return named.length ? Object.fromEntries(named) : undefined;
};

/** Edits a when: the values that a payload must have. */
export function Conditions(props: { label: string; value: unknown; json: unknown; onChange: (when: unknown) => void }) {
  const list = useId();
  // An object cannot hold a condition that has no path yet, so the lines are kept here for as long as they stand for the value.
  const [lines, setLines] = useState<Condition[]>([]);
  const given = isObject(props.value) ? props.value : undefined;
  const conditions = JSON.stringify(whenOf(lines)) === JSON.stringify(given) ? lines : Object.entries(given ?? {});
  const set = (next: Condition[]) => {
    setLines(next);
    props.onChange(whenOf(next));
  };
  return (
    <div class="stack tight">
      <PathList id={list} json={props.json} />
      {conditions.map(([path, wanted], i) => (
        <div key={i} class="line condition">
          <BareInput
            label={`${props.label} ${i + 1}, path`}
            placeholder="path"
            list={list}
            value={path}
            onChange={(next) => set(conditions.with(i, [next, wanted]))}
          />
          <Select
            label={`${props.label} ${i + 1}, test`}
            options={tests}
            value={testOf(wanted)}
            onChange={(test) => set(conditions.with(i, [path, test === "is" ? "" : { exists: test === "exists" }]))}
          />
          {testOf(wanted) === "is" && (
            <BareInput
              label={`${props.label} ${i + 1}, value`}
              placeholder='AUTO, or ["A", "B"]'
              value={showConstant(wanted)}
              onChange={(next) => set(conditions.with(i, [path, parseConstant(next)]))}
            />
          )}
          <IconButton icon={X} label={`Remove ${props.label.toLowerCase()} ${i + 1}`} onClick={() => set(conditions.toSpliced(i, 1))} />
        </div>
      ))}
      <div>
        <button type="button" class="plain" onClick={() => set([...conditions, ["", ""]])}>
          <Plus /> Add {/^[AEIOU]/.test(props.label) ? "an" : "a"} {props.label.toLowerCase()}
        </button>
      </div>
    </div>
  );
}
