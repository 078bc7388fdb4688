import { diffLines } from "diff";
import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { clock, count } from "../lib/format";
import { kindOf, layOut } from "../lib/payload";
import type { Sample } from "../lib/types";
import { Choice } from "../ui/inputs";
import { CopyButton } from "../ui/parts";

/** Past this many characters a value is drawn plain, since coloring it every second would stall the page. */
const maxColored = 20_000;
const jsonAtom = /("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/;

interface Props {
  sample: Sample;
  before?: Sample;
  sampled: boolean;
  onResume?: () => void;
}

export function Value({ sample, before, sampled, onResume }: Props) {
  const [view, setView] = useState("value");
  const kind = kindOf(sample);
  return (
    <div class="stack tight">
      <div class="line">
        <Choice
          quiet
          label="Show"
          name="view"
          options={[
            ["value", "Value"],
            ["changes", "Changes"],
          ]}
          value={view}
          onChange={setView}
        />
        <span class="faint grows">{onResume ? clock(sample.at, 3) : kind}</span>
        {onResume && (
          <button type="button" class="plain" onClick={onResume}>
            Back to live
          </button>
        )}
        {!sample.cut && kind !== "Binary" && <CopyButton text={sample.value} what="value" />}
      </div>
      <Payload sample={sample} label="Value">
        {view !== "changes" ? undefined : before ? (
          <Changes from={layOut(before)} to={layOut(sample)} />
        ) : (
          <span class="faint">No earlier message to compare with yet.</span>
        )}
      </Payload>
      {sampled && <p class="hint">Under this load the value is a sample from the last second. The counts are exact.</p>}
    </div>
  );
}

/** A message's payload, or its children in place of that. */
export function Payload({ sample, label, children }: { sample: Sample; label: string; children?: JSX.Element }) {
  const text = layOut(sample);
  const known = sample.encoding === "base64" ? atob(sample.value).length : new TextEncoder().encode(sample.value).length;
  const colored = kindOf(sample) === "JSON" && text.length < maxColored;
  return (
    <>
      <pre class="payload" tabIndex={0} aria-label={label}>
        {children ?? (sample.size === 0 ? <span class="faint">(empty)</span> : colored ? <Colored json={text} /> : text)}
      </pre>
      {sample.cut && (
        <p class="hint ink warn">
          Cut: this is the first {count(known)} of {count(sample.size)} bytes.
        </p>
      )}
    </>
  );
}

function Colored({ json }: { json: string }) {
  const classOf = (atom: string) => (atom.endsWith('":') ? "json-key" : atom.startsWith('"') ? "json-string" : "json-number");
  return (
    <>
      {json.split(jsonAtom).map((part, i) =>
        i % 2 ? (
          <span key={i} class={classOf(part)}>
            {part}
          </span>
        ) : (
          part
        ),
      )}
    </>
  );
}

function Changes({ from, to }: { from: string; to: string }) {
  const parts = useMemo(() => diffLines(from + "\n", to + "\n", { maxEditLength: 500 }), [from, to]);
  if (!parts) return <span class="faint">The two messages differ too much to compare.</span>;
  return (
    <>
      {parts.map((part, i) => (part.added ? <ins key={i}>{part.value}</ins> : part.removed ? <del key={i}>{part.value}</del> : part.value))}
    </>
  );
}
