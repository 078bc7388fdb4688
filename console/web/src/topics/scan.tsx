import { useState } from "preact/hooks";
import { messageOf, useAction, useSession, withQuery, write } from "../lib/api";
import { count, plural } from "../lib/format";
import type { Scan } from "../lib/types";
import { Dialog } from "../ui/dialog";
import { submitting, TextField } from "../ui/inputs";
import { Notice, Refusal, toast } from "../ui/parts";

export function ScanDialog({ bridge, onClose }: { bridge: string; onClose: () => void }) {
  const [filter, setFilter] = useState("#");
  const { run, busy, error } = useAction();
  return (
    <Dialog title="Scan the broker" onClose={onClose}>
      <form
        id="scan"
        class="dialog-body stack"
        onSubmit={submitting(() => run(() => write("POST", "/scan", { bridge, filter }).then(onClose)))}
      >
        <p>
          A scan finds the topics that no policy covers. It listens on a connection of its own, forwards nothing, and ends a minute after
          the last look at this screen.
        </p>
        <TextField
          label="Filter"
          name="filter"
          mono
          autofocus
          value={filter}
          onChange={setFilter}
          hint={
            <>
              <code>#</code> leaves out topics that start with $, such as <code>$SYS/#</code>.
            </>
          }
        />
      </form>
      <footer>
        <Refusal error={error} />
        <button type="button" onClick={onClose}>
          Cancel
        </button>
        <button class="primary" form="scan" aria-busy={busy}>
          Start scan
        </button>
      </footer>
    </Dialog>
  );
}

export function ScanNotice({ scan, bridge }: { scan: Scan; bridge: string }) {
  const { admin } = useSession();
  if (!scan.running && !scan.ended) return null;
  const stop = () => {
    write("DELETE", withQuery("/scan", { bridge })).catch((error: unknown) => toast(messageOf(error), "bad"));
  };
  return (
    <Notice
      tone={scan.running ? "info" : "warn"}
      action={
        admin &&
        scan.running && (
          <button type="button" class="plain" onClick={stop}>
            Stop scan
          </button>
        )
      }
    >
      {scan.running ? "Scanning" : "Scanned"} <code>{scan.filter}</code>, granted at QoS {scan.granted_qos}:{" "}
      {plural(scan.messages, "message")} seen, {count(scan.left_out)} left out.{scan.ended && ` It ended because ${scan.ended}.`}
    </Notice>
  );
}
