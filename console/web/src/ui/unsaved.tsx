import { useLayoutEffect, useState } from "preact/hooks";
import { holdPage } from "../lib/route";
import { Notice } from "./parts";

/** Whether to ask about a form's edits. The browser's Back asks, instead of leaving. */
export function useUnsaved(dirty: boolean) {
  const [asking, setAsking] = useState(false);
  useLayoutEffect(() => (dirty ? holdPage(() => setAsking(true)) : setAsking(false)), [dirty]);
  return [asking && dirty, setAsking] as const;
}

export function Unsaved({ onKeep, onDiscard }: { onKeep: () => void; onDiscard: () => void }) {
  return (
    <Notice
      tone="warn"
      action={
        <span class="actions small">
          <button type="button" onClick={onKeep}>
            Keep editing
          </button>
          <button type="button" class="danger" onClick={onDiscard}>
            Discard
          </button>
        </span>
      }
    >
      Your edits are not saved.
    </Notice>
  );
}
