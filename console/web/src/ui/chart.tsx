import type { TargetedPointerEvent } from "preact";
import { useState } from "preact/hooks";
import { clock } from "../lib/format";

export interface Series {
  name: string;
  tone: "info" | "good" | "bad" | "warn";
  /** Undefined leaves a gap. */
  values: (number | undefined)[];
}

interface ChartProps {
  label: string;
  /** In milliseconds, rising, one for each value. */
  times: number[];
  series: Series[];
  format: (value: number | undefined) => string;
  /** Fits the scale to the values, where it would start at zero. */
  fitted?: boolean;
}

/** The least of 1, 2, 4, 6 and 8 times a power of ten that is above a value, so that half of it is round too. */
function ceiling(value: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return ([2, 3, 4, 6, 8].find((times) => times * power > value) ?? 10) * power;
}

/** Splits points where one is missing. */
const runsOf = (points: string[]) =>
  points
    .join(",")
    .split(/,{2,}/)
    .map((run) => run.split(",").filter(Boolean))
    .filter((run) => run.length > 0);

export function Chart({ label, times, series, format, fitted }: ChartProps) {
  const [pointed, setPointed] = useState<number>();
  const all = series.flatMap((each) => each.values).filter((value) => value !== undefined);
  const low = fitted ? Math.min(...all) : 0;
  const high = fitted ? Math.max(...all) : ceiling(Math.max(0, ...all));
  const start = times[0] ?? 0;
  const end = times.at(-1) ?? 0;
  const x = (i: number) => (((times[i] ?? 0) - start) / (end - start || 1)) * 100;
  const y = (value: number) => (high === low ? 50 : 100 - ((value - low) / (high - low)) * 100);
  const at = pointed === undefined ? times.length - 1 : times.findIndex((_, i) => x(i) >= pointed);
  const point = (event: TargetedPointerEvent<HTMLElement>) => {
    const box = event.currentTarget.getBoundingClientRect();
    setPointed(Math.min(100, ((event.clientX - box.left) / box.width) * 100));
  };
  return (
    <figure class="chart">
      <figcaption>
        {series.map((each) => (
          <span key={each.name} class={`legend ${each.tone}`}>
            {each.name} <b>{format(each.values[at])}</b>
          </span>
        ))}
        {pointed !== undefined && at >= 0 && <time>{clock(times[at] ?? 0)}</time>}
      </figcaption>
      <div class="scale" aria-hidden="true">
        {[high, (high + low) / 2, low].map((value, i) => (
          <span key={i}>{format(value)}</span>
        ))}
      </div>
      <div class="plot" onPointerMove={point} onPointerLeave={() => setPointed(undefined)}>
        <svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label={label}>
          <path class="grid" d="M0 0H100M0 50H100M0 100H100" />
          {times.length > 1 &&
            series.map((each) => {
              const runs = runsOf(each.values.map((value, i) => (value === undefined ? "" : `${x(i).toFixed(2)} ${y(value).toFixed(2)}`)));
              return (
                <g key={each.name} class={each.tone}>
                  <path class="area" d={runs.map((run) => `M${run.join("L")}V100H${run[0]?.split(" ")[0] ?? ""}Z`).join("")} />
                  <path class="line" d={runs.map((run) => `M${run.join("L")}h0`).join("")} />
                </g>
              );
            })}
          {pointed !== undefined && <path class="pointer" d={`M${x(at)} 0V100`} />}
        </svg>
      </div>
      <div class="times" aria-hidden="true">
        {times.length > 1 ? [start, end].map((time, i) => <span key={i}>{clock(time)}</span>) : "Not measured yet"}
      </div>
    </figure>
  );
}
