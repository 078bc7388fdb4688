import { useState } from "preact/hooks";
import { useSession, write } from "../lib/api";
import { plural } from "../lib/format";
import type { Dismissed } from "../lib/types";
import { Confirm } from "../ui/dialog";
import { Name, toast } from "../ui/parts";

/** Dismisses the stale topics that a filter matches, after asking. */
export function DismissButton({ bridge, filter, label }: { bridge: string; filter: string; label: string }) {
  const [asking, setAsking] = useState(false);
  if (!useSession().admin) return null;
  const dismiss = async () => {
    const { dismissed } = await write<Dismissed>("POST", "/topics/dismiss", { bridge, filter });
    toast(dismissed ? `Dismissed ${plural(dismissed, "topic")}` : "Nothing was stale any more", dismissed ? "good" : "info");
  };
  return (
    <>
      <button type="button" class="plain" onClick={() => setAsking(true)}>
        {label}
      </button>
      {asking && (
        <Confirm
          title={filter === "#" ? "Dismiss every stale topic?" : "Dismiss this stale topic?"}
          verb="Dismiss"
          action={dismiss}
          onClose={() => setAsking(false)}
        >
          {filter !== "#" && (
            <code class="block">
              <Name text={filter} />
            </code>
          )}
          <p>This is for a device that is gone for good. Its silence is no longer reported, on any node, unless it publishes again.</p>
        </Confirm>
      )}
    </>
  );
}
