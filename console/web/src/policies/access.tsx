import { useState } from "preact/hooks";
import { useAction, useLast, usePoll, useSession, write } from "../lib/api";
import type { Access } from "../lib/types";
import { binder, Choice, type Options, submitting, TextField } from "../ui/inputs";
import { Notice, Refusal, StatusChip, toast, toneOf } from "../ui/parts";
import { draftOfList, type ListDraft, listOf } from "./draft";

const modes: Options = [
  ["inherit", "Workspace"],
  ["anyone", "Anyone"],
  ["only", "Only these"],
];

export function ListField(props: {
  label: string;
  name: string;
  inherits?: boolean;
  value: ListDraft;
  onChange: (list: ListDraft) => void;
}) {
  const bind = binder(props.value, props.onChange);
  return (
    <div class="stack">
      <Choice label={props.label} options={modes.slice(props.inherits ? 0 : 1)} {...bind("mode")} name={props.name} />
      {props.value.mode === "only" && (
        <TextField
          label="User names"
          mono
          rows={4}
          hint="One a line. An empty list admits nobody."
          {...bind("names")}
          name={`${props.name}-names`}
        />
      )}
    </div>
  );
}

export function AccessTab() {
  const polled = usePoll<Access>("/access");
  const lists = useLast(polled.data);
  return (
    <>
      {polled.error && <Notice tone="bad">{polled.error}</Notice>}
      {lists && <AccessForm lists={lists} />}
    </>
  );
}

function AccessForm({ lists }: { lists: Access }) {
  const { admin, supabase } = useSession();
  const [edited, setEdited] = useState<Record<"publishers" | "subscribers", ListDraft>>();
  const draft = edited ?? { publishers: draftOfList(lists.publishers, "anyone"), subscribers: draftOfList(lists.subscribers, "anyone") };
  const bind = binder(draft, setEdited);
  const { run, busy, error } = useAction();
  const save = () =>
    run(async () => {
      await write("PUT", "/access", { publishers: listOf(draft.publishers), subscribers: listOf(draft.subscribers) });
      toast("Lists saved");
    });
  return (
    <form class="card access" onSubmit={submitting(save)}>
      <header>
        <h2>Who may publish and subscribe</h2>
        {lists.status && <StatusChip of={lists} />}
      </header>
      <fieldset class="stack" disabled={!admin || !supabase}>
        <p class="soft">
          These lists hold for every policy that has none of its own. Lists that cannot be enforced leave the previous ones in force.
        </p>
        {!supabase && (
          <Notice tone="info">
            Without Supabase the lists are part of the configuration. Edit <code>[acl]</code> there, and restart.
          </Notice>
        )}
        {lists.status_detail && <Notice tone={toneOf(lists)}>{lists.status_detail}</Notice>}
        <div class="columns">
          <ListField label="Publishers on MQTT" {...bind("publishers")} />
          <ListField label="Subscribers on Zenoh" {...bind("subscribers")} />
        </div>
      </fieldset>
      {admin && supabase && (
        <footer>
          <Refusal error={error} />
          <button class="primary" aria-busy={busy}>
            Save lists
          </button>
        </footer>
      )}
    </form>
  );
}
