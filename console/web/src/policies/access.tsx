import { useLast, usePoll, useSession } from "../lib/api";
import { goBackAnyway } from "../lib/route";
import type { Access } from "../lib/types";
import { ForceButton } from "../ui/dialog";
import { binder, Choice, type Options, submitting, TextField } from "../ui/inputs";
import { Notice, Refusal, StatusChip, StatusNotice } from "../ui/parts";
import { Unsaved, useUnsaved } from "../ui/unsaved";
import { draftOfList, type ListDraft, listOf } from "./draft";
import { Meanwhile, useEditor } from "./saving";

const modes: Options = [
  ["inherit", "Workspace"],
  ["anyone", "Anyone"],
  ["only", "Only these"],
];

export function ListField(props: {
  label: string;
  name: string;
  inherits?: boolean;
  error?: string;
  value: ListDraft;
  onChange: (list: ListDraft) => void;
}) {
  const bind = binder(props.value, props.onChange);
  return (
    <div class="stack">
      <Choice label={props.label} options={modes.slice(props.inherits ? 0 : 1)} {...bind("mode")} name={props.name} error={props.error} />
      {props.value.mode === "only" && (
        <TextField
          label="User names"
          mono
          rows={4}
          hint="One a line, or with commas between. An empty list admits nobody."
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
  const { form, bind, save, footer, meanwhile, dirty } = useEditor({
    saved: lists,
    draftOf: ({ publishers, subscribers }) => ({
      publishers: draftOfList(publishers, "anyone"),
      subscribers: draftOfList(subscribers, "anyone"),
    }),
    recordOf: ({ publishers, subscribers }) => ({ publishers: listOf(publishers), subscribers: listOf(subscribers) }),
    path: "/access",
    follows: true,
    done: "Lists saved",
  });
  const [asking, setAsking] = useUnsaved(dirty);
  return (
    <form class="card access" ref={form} onSubmit={submitting(save)}>
      <header>
        <h2>Who may publish and subscribe</h2>
        {lists.status && <StatusChip of={lists} />}
      </header>
      <fieldset class="stack" disabled={!admin || !supabase}>
        <p class="soft">
          These lists hold for every policy that has none of its own. On one that sends to the broker, the publishers are users of the mesh.
        </p>
        {!supabase && (
          <Notice tone="info">
            Without Supabase the lists are part of the configuration. Edit <code>[acl]</code> there, and restart.
          </Notice>
        )}
        {asking && <Unsaved onKeep={() => setAsking(false)} onDiscard={goBackAnyway} />}
        <StatusNotice of={lists} />
        <Meanwhile {...meanwhile} />
        <div class="columns">
          <ListField label="Publishers" {...bind("publishers")} />
          <ListField label="Subscribers on Zenoh" {...bind("subscribers")} />
        </div>
      </fieldset>
      {admin && supabase && (
        <footer>
          <Refusal error={footer.error} />
          <ForceButton onForce={footer.onForce} />
          <button class="primary" aria-busy={footer.busy}>
            Save lists
          </button>
        </footer>
      )}
    </form>
  );
}
