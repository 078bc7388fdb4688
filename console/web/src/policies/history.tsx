import { History, Undo2 } from "lucide-preact";
import { useAction, usePoll, useSession, withQuery } from "../lib/api";
import { count, date, plural } from "../lib/format";
import { useRoute } from "../lib/route";
import type { Change, PastEffect } from "../lib/types";
import { Chip, Empty, Notice, type Tone } from "../ui/parts";
import { FieldChange, store } from "./saving";

const pageSize = 25;
const tones: Record<string, Tone> = { added: "good", deleted: "bad" };
const namedFields = ["pattern", "bridge", "source_topic", "dest_topic"];

export function HistoryTab() {
  const offset = Number(useRoute().query("offset")) || 0;
  const { data, error, total = 0 } = usePoll<Change[]>(withQuery("/history", { offset, limit: pageSize }), 5000);
  return (
    <>
      {error && <Notice tone="bad">{error}</Notice>}
      {data && total === 0 && (
        <div class="card fills">
          <Empty icon={History} title="No changes yet">
            Every change of a policy shows here with its author, and can be undone.
          </Empty>
        </div>
      )}
      <div class="changes stack">
        {data?.map((change) => (
          <ChangeCard key={change.number} change={change} />
        ))}
        {total > pageSize && (
          <nav class="line" aria-label="Pages">
            <span class="soft grows">{plural(total, "change")}</span>
            {offset > 0 && (
              <a class="button" href={withQuery("/history", { offset: Math.max(0, offset - pageSize) })}>
                Newer
              </a>
            )}
            {offset + pageSize < total && (
              <a class="button" href={withQuery("/history", { offset: offset + pageSize })}>
                Older
              </a>
            )}
          </nav>
        )}
      </div>
    </>
  );
}

function ChangeCard({ change }: { change: Change }) {
  const { admin } = useSession();
  const { run, busy, error, refused } = useAction();
  const undo = (force: boolean) =>
    run(() => store(`Change ${change.number} is undone`, "POST", `/history/${change.number}/undo`, undefined, { force }));
  return (
    <article class="card change">
      <header>
        <h2>Change {change.number}</h2>
        <span class="soft grows">
          {date(change.at)}, by {change.author}
          {change.undoes && `, undoing change ${change.undoes}`}
        </span>
        {admin && (
          <button type="button" aria-label={`Undo change ${change.number}`} aria-busy={busy} onClick={() => undo(false)}>
            <Undo2 /> Undo
          </button>
        )}
      </header>
      <div class="stack tight">
        {error && (
          <Notice
            tone="bad"
            action={
              refused?.forcible && (
                <button type="button" onClick={() => undo(true)}>
                  Undo anyway
                </button>
              )
            }
          >
            {error}
          </Notice>
        )}
        {change.effects.map((effect, i) => (
          <EffectLines key={i} effect={effect} />
        ))}
        {change.count > change.effects.length && (
          <p class="soft">
            and {count(change.count - change.effects.length)} more, which <code>sluice policy history {change.number}</code> lists
          </p>
        )}
      </div>
    </article>
  );
}

function EffectLines({ effect }: { effect: PastEffect }) {
  return (
    <section class="effect">
      <Chip tone={tones[effect.change] ?? "info"}>{effect.change}</Chip>
      <div>
        <b class="mono">{effect.name || "(no pattern)"}</b>
        <dl>
          {effect.fields
            .filter(({ field }) => effect.change === "changed" || !namedFields.includes(field))
            .map((each) => (
              <FieldChange key={each.field} of={each} change={effect.change} />
            ))}
        </dl>
      </div>
    </section>
  );
}
