import { useRef, useState } from "preact/hooks";
import { clock, count, dash } from "../lib/format";
import { numbersIn, oneLine } from "../lib/payload";
import type { Sample } from "../lib/types";
import { Chart } from "../ui/chart";

/** Fields that rise with every message, and make a dull first chart. */
const counterLike = /(time|stamp|seq|id$|^ts?$)/i;

/** A format with enough digits to tell apart values that lie close together, such as latitudes. */
function formatFor(values: number[]) {
  const range = Math.max(...values) - Math.min(...values);
  const largest = Math.max(...values.map(Math.abs));
  const digits = range ? Math.floor(Math.log10(largest)) - Math.floor(Math.log10(range)) + 5 : 15;
  const format = new Intl.NumberFormat("en", {
    maximumSignificantDigits: Math.min(15, Math.max(digits, Math.ceil(Math.log10(largest + 1)), 5)),
  });
  return (value?: number) => (value === undefined ? dash : format.format(value));
}

export function NumberChart({ history }: { history: Sample[] }) {
  const [chosen, setChosen] = useState<string>();
  const samples = history.filter((sample) => !sample.stored).map((sample) => ({ time: Date.parse(sample.at), numbers: numbersIn(sample) }));
  // The field stays, whatever later messages lack.
  const first = useRef<string>(undefined);
  const found = [...new Set(samples.flatMap((sample) => [...sample.numbers.keys()]))];
  first.current ??= found.find((name) => !counterLike.test(name)) ?? found[0];
  const field = chosen ?? first.current;
  if (field === undefined || samples.length < 2) return null;
  const fields = found.includes(field) ? found : [field, ...found];
  const values = samples.map((sample) => sample.numbers.get(field));
  const known = values.filter((value) => value !== undefined);
  return (
    <div class="stack tight">
      <div class="line">
        <h3 class="grows">Chart</h3>
        {fields.length > 1 && (
          <select aria-label="Field to chart" value={field} onChange={(event) => setChosen(event.currentTarget.value)}>
            {fields.map((name) => (
              <option key={name} value={name}>
                {name}
              </option>
            ))}
          </select>
        )}
      </div>
      {known.length > 0 && (
        <Chart
          fitted
          label={`${field} over time`}
          times={samples.map((sample) => sample.time)}
          format={formatFor(known)}
          series={[{ name: field, tone: "info", values }]}
        />
      )}
      {known.length < values.length && (
        <p class="hint">
          {count(values.length - known.length)} of these {count(values.length)} messages had no number there.
        </p>
      )}
    </div>
  );
}

export function History({ history, shown, onPick }: { history: Sample[]; shown: Sample; onPick: (samples: Sample[]) => void }) {
  // The list stands still under the pointer or the focus, or a busy topic's messages could not be picked.
  const [held, setHeld] = useState<Sample[]>();
  const samples = held ?? history;
  const hold = () => setHeld(samples);
  const release = () => setHeld(undefined);
  return (
    <div class="stack tight">
      <h3>
        History <span class="faint">since this panel was opened</span>
      </h3>
      <ol class="history" onPointerEnter={hold} onPointerLeave={release} onFocusIn={hold} onFocusOut={release}>
        {samples
          .map((sample, i) => (
            <li key={samples.length - i}>
              <button
                type="button"
                aria-current={sample.at === shown.at && sample.value === shown.value}
                onClick={() => onPick(samples.slice(Math.max(0, i - 1), i + 1))}
              >
                <time>{sample.stored ? "stored" : clock(sample.at, 3)}</time>
                <span class="mono">{oneLine(sample)}</span>
              </button>
            </li>
          ))
          .reverse()}
      </ol>
    </div>
  );
}
