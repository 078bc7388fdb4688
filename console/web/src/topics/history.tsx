import { useState } from "preact/hooks";
import { clock, dash } from "../lib/format";
import { numbersIn, oneLine } from "../lib/payload";
import type { Sample } from "../lib/types";
import { Chart } from "../ui/chart";

/** Fields that rise with every message, and make a dull first chart. */
const counterLike = /(time|stamp|seq|id$|^ts?$)/i;
const number = new Intl.NumberFormat("en", { maximumSignificantDigits: 5 });

export function NumberChart({ history }: { history: Sample[] }) {
  const [chosen, setChosen] = useState("");
  const samples = history.map((sample) => ({ time: Date.parse(sample.at), numbers: numbersIn(sample) }));
  const fields = [...(samples.at(-1)?.numbers.keys() ?? [])];
  const field = fields.includes(chosen) ? chosen : (fields.find((name) => !counterLike.test(name)) ?? fields[0]);
  if (field === undefined || samples.length < 2) return null;
  const points = samples.filter((sample) => sample.numbers.has(field));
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
      <Chart
        fitted
        label={`${field} over time`}
        times={points.map((point) => point.time)}
        format={(value) => (value === undefined ? dash : number.format(value))}
        series={[{ name: field, tone: "info", values: points.map((point) => point.numbers.get(field) ?? 0) }]}
      />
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
                <time>{clock(sample.at, 3)}</time>
                <span class="mono">{oneLine(sample)}</span>
              </button>
            </li>
          ))
          .reverse()}
      </ol>
    </div>
  );
}
