import { milliseconds } from "../lib/format";
import type { Sample } from "../lib/types";
import { Chip, Name } from "../ui/parts";
import { PropertyList } from "./properties";
import { Payload } from "./value";

export interface Answered {
  topic: string;
  milliseconds: number;
  sample: Sample;
}

export function Answer({ of }: { of: Answered }) {
  return (
    <div class="stack tight answer" role="status">
      <p>
        <Chip tone="good">Answered in {milliseconds(of.milliseconds)}</Chip>{" "}
        <span class="mono faint">
          <Name text={of.topic} />
        </span>
      </p>
      <Payload sample={of.sample} label="Answer" />
      <PropertyList sample={of.sample} />
    </div>
  );
}
