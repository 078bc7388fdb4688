import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Refused, useAction, withQuery, write } from "../lib/api";
import { count, plural, sentence } from "../lib/format";
import type { Difference, Outcome, Stored } from "../lib/types";
import { binder } from "../ui/inputs";
import { Notice, toast } from "../ui/parts";

const namedTopics = 3;

function summaryOf(done: string, { effects, warnings }: Outcome): string {
  const total = effects.reduce((n, effect) => n + (effect.topic_count ?? 0), 0);
  const named = effects.flatMap((effect) => effect.topics ?? []).slice(0, namedTopics);
  const more = total > named.length ? ` and ${count(total - named.length)} more` : "";
  const topics = total
    ? [`It changes the fate of ${plural(total, "live topic")}: ${named.map(({ topic }) => topic).join(", ")}${more}`]
    : [];
  return [done, ...topics, ...warnings.map(sentence)].join(". ");
}

/** Writes to the policy store, and tells what that changed. */
export async function store(done: string, method: string, path: string, body: unknown, options: { rev?: number; force?: boolean }) {
  const query = { rev: options.rev, force: options.force ? "true" : "", report: "true" };
  const outcome = await write<Outcome>(method, withQuery(path, query), body).catch((error: unknown) => {
    if (error instanceof Refused) throw error;
    throw new Error("No answer came, so it may have been saved. Sending it again does not make it twice", { cause: error });
  });
  toast(summaryOf(outcome.effects.length ? done : "There was nothing to change", outcome), outcome.warnings.length ? "warn" : "good");
  return outcome;
}

const serverFields = ["id", "org_id", "rev", "status", "status_detail", "unreadable", "read_only", "counters", "rate", "list_position"];

/** What users set on a row, a rule or the lists. */
export const fieldsOf = (record: object) => Object.fromEntries(Object.entries(record).filter(([name]) => !serverFields.includes(name)));

function differences(before: object, after: object): Difference[] {
  const [a, b] = [new Map(Object.entries(before)), new Map(Object.entries(after))];
  return [...new Set([...a.keys(), ...b.keys()])]
    .map((field): Difference => ({ field, before: a.get(field) ?? undefined, after: b.get(field) ?? undefined }))
    .filter((each) => JSON.stringify(each.before) !== JSON.stringify(each.after));
}

const changedFields = (before: object, after: object) =>
  Object.fromEntries(differences(before, after).map(({ field, after }) => [field, after ?? null]));

interface EditorOptions<R, D> {
  /** The record as the server has it now. */
  saved: R;
  draftOf: (record: R) => D;
  /** The fields that a draft stands for. */
  recordOf: (draft: D) => object;
  /** Where it is, or is to be added. */
  path: string;
  isNew?: boolean;
  /** Shows the server's changes at once while nothing is edited. */
  follows?: boolean;
  done: string;
  onSaved?: (id?: string) => void;
}

/** Keeps a form's draft. It saves only the fields that were edited, so whatever the form cannot show stays as it is. */
export function useEditor<R extends Stored, D extends object>(options: EditorOptions<R, D>) {
  const { saved, draftOf, recordOf, path, isNew } = options;
  const [opened, setOpened] = useState(saved);
  const [edits, setEdits] = useState<Partial<D>>({});
  /** The whole record as JSON, while it is edited as that. */
  const [text, setText] = useState(saved.as_written);
  const [placed, setPlaced] = useState(false);
  const form = useRef<HTMLFormElement>(null);
  const { run, busy, error, refused, clear } = useAction();

  const theirs = isNew || (options.follows && Object.keys(edits).length === 0) ? [] : differences(fieldsOf(opened), fieldsOf(saved));
  const base = theirs.length || isNew ? opened : saved;
  const draft = { ...draftOf(base), ...edits };
  const patch = () => changedFields(recordOf(draftOf(base)), recordOf(draft));
  const setDraft = (next: D) => {
    setOpened(base);
    setEdits(changedFields(draftOf(base), next) as Partial<D>);
    clear();
  };

  useLayoutEffect(() => {
    const field = refused && form.current?.querySelector(".invalid")?.closest(".field");
    setPlaced(Boolean(field));
    field?.closest("details")?.setAttribute("open", "");
    field?.querySelector<HTMLElement>("input, textarea")?.focus();
    field?.scrollIntoView({ block: "nearest" });
  }, [refused]);
  const overtaken = Boolean(refused) && theirs.length > 0;
  useLayoutEffect(() => {
    if (overtaken) form.current?.querySelector(".meanwhile")?.scrollIntoView({ block: "center" });
  }, [overtaken, refused]);

  const save = (force = false) =>
    run(async () => {
      const body = text !== undefined ? new Blob([text]) : isNew ? recordOf(draft) : patch();
      const { effects } = await store(options.done, isNew ? "POST" : text === undefined ? "PATCH" : "PUT", path, body, {
        rev: base.rev,
        force,
      });
      setEdits({});
      options.onSaved?.(effects[0]?.id);
    });
  const errorOf = (name: string) =>
    refused?.field === name ? sentence(refused.message.replace(/^\w+(?= (must|cannot|may|is|has|uses) )/, "This")) : undefined;

  return {
    form,
    draft,
    setDraft,
    bind: <K extends keyof D & string>(name: K) => ({ ...binder(draft, setDraft)(name), error: errorOf(name) }),
    dirty: Object.keys(edits).length > 0 || text !== opened.as_written,
    text,
    setText: (next: string) => {
      setText(next);
      clear();
    },
    editAsText: () => run(() => Promise.resolve().then(() => setText(JSON.stringify({ ...fieldsOf(base), ...patch() }, null, 2)))),
    save,
    footer: { busy, error: placed ? undefined : error, onForce: refused?.forcible ? () => save(true) : undefined },
    meanwhile: {
      theirs,
      overwrites: (field: string) => text !== undefined || field in edits,
      onAccept: () => {
        setOpened(saved);
        clear();
      },
    },
  };
}

export type Editor<D extends object> = ReturnType<typeof useEditor<Stored, D>>;

/** One field's change. A side that is undefined is not set. */
export function FieldChange({ of, change = "changed", note }: { of: Difference; change?: string; note?: string }) {
  const shown = (value: unknown) => (value === undefined ? "not set" : JSON.stringify(value));
  return (
    <div class="field-change">
      <dt>{of.field}</dt>
      <dd>
        {change !== "added" && <del>{shown(of.before)}</del>} {change === "changed" && <span class="faint">→</span>}{" "}
        {change !== "deleted" && <ins>{shown(of.after)}</ins>} {note && <span class="tag warn">{note}</span>}
      </dd>
    </div>
  );
}

/** What somebody else has saved since the form was opened. Until it is accepted, a save is refused. */
export function Meanwhile({ theirs, overwrites, onAccept }: Editor<object>["meanwhile"]) {
  if (theirs.length === 0) return null;
  return (
    <Notice tone="warn">
      <div class="stack tight meanwhile">
        <p>This was changed while you had it open. Your edits are kept.</p>
        <dl>
          {theirs.map((each) => (
            <FieldChange key={each.field} of={each} note={overwrites(each.field) ? "Your edit replaces it" : undefined} />
          ))}
        </dl>
        <button type="button" onClick={onAccept}>
          Continue from this version
        </button>
      </div>
    </Notice>
  );
}
