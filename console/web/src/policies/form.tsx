import { Braces } from "lucide-preact";
import { useState } from "preact/hooks";
import { useLast, usePoll, useSession } from "../lib/api";
import { checkFilter } from "../lib/pattern";
import { useRoute } from "../lib/route";
import type { Policy, Row } from "../lib/types";
import { Dialog, FormFooter } from "../ui/dialog";
import { Choice, Hint, submitting, Switch, TextField } from "../ui/inputs";
import { IconButton, Notice, StatusChip, StatusNotice } from "../ui/parts";
import { ListField } from "./access";
import { CallCounts, Counts, LiveTopics } from "./aside";
import { CommandFields, SubscribersInTheWay } from "./commands";
import { Conditions } from "./conditions";
import { defaults, type Draft, draftOf, rowOf } from "./draft";
import { Entries } from "./entries";
import { useExample } from "./example";
import { Outputs } from "./outputs";
import { type Editor, Meanwhile, useEditor } from "./saving";
import { TryMessage } from "./try";
import { actions, directions, optionsFor, publishersLabel } from "./wording";

export const policyPath = (id: string) => `/policies/${encodeURIComponent(id)}`;

interface Props {
  onClose: () => void;
  onAdded: (id?: string) => void;
}

export function PolicyDialog({ id, onClose, onAdded }: Props & { id?: string }) {
  const polled = usePoll<Policy>(id && policyPath(id));
  const policy = useLast(polled.data);
  if (id && !policy) {
    return polled.error ? (
      <Dialog title="Policy" onClose={onClose}>
        <div class="dialog-body">
          <Notice tone="bad">{polled.error}</Notice>
        </div>
      </Dialog>
    ) : null;
  }
  return (
    <PolicyForm
      policy={policy}
      lost={polled.missing ? "This policy has been deleted." : polled.error}
      onClose={onClose}
      onAdded={onAdded}
    />
  );
}

/** With lost, the policy is only as it last was, and lost says why. */
function PolicyForm({ policy, lost, onClose, onAdded }: Props & { policy?: Policy; lost?: string }) {
  const { admin } = useSession();
  const { query } = useRoute();
  const editor = useEditor<Row, Draft>({
    saved: policy ?? { ...defaults, pattern: query("pattern"), bridge: query("bridge") },
    draftOf,
    recordOf: rowOf,
    path: policy ? policyPath(policy.id) : "/policies",
    isNew: !policy,
    done: "Policy saved",
    onSaved: policy ? onClose : onAdded,
  });
  const { form, draft, bind, text } = editor;
  const [tried, setTried] = useState(false);
  const editable = admin && !policy?.read_only;
  const pattern = draft.pattern.trim();
  const fault = checkFilter(pattern);

  const save = () => {
    setTried(true);
    // Only the server knows whether a row that is broken already may be saved.
    if (fault && !policy && text === undefined) form.current?.querySelector("input")?.focus();
    else editor.save();
  };
  return (
    <Dialog
      wide
      title={!policy ? "New policy" : editable ? "Edit policy" : "Policy"}
      dirty={editor.dirty}
      badge={policy && !lost && <StatusChip of={policy} />}
      onClose={onClose}
    >
      <div class="dialog-body split">
        <form id="policy" ref={form} onSubmit={submitting(save)}>
          <fieldset class="stack" disabled={!editable}>
            {lost ? <Notice tone="bad">{lost}</Notice> : <StatusNotice of={policy} />}
            {policy?.read_only && <Notice tone="info">This policy is part of the configuration. Edit it there, and restart.</Notice>}
            <Meanwhile {...editor.meanwhile} />
            {text === undefined ? (
              <>
                <TextField
                  label="Pattern"
                  mono
                  autofocus
                  placeholder="robots/+/state"
                  hint={
                    <>
                      <code>+</code> stands for one level, <code>#</code> for all the rest. The most specific policy wins.
                    </>
                  }
                  {...bind("pattern")}
                  error={tried && fault ? `Pattern ${fault}` : bind("pattern").error}
                />
                <Settings editor={editor} />
              </>
            ) : (
              <TextField
                label="The row as JSON"
                name="json"
                mono
                rows={16}
                hint={
                  policy?.as_written
                    ? "The form cannot show all of this row, so here it is as it was written."
                    : "Saving replaces the whole row."
                }
                value={text}
                onChange={editor.setText}
              />
            )}
          </fieldset>
        </form>
        <aside class="stack">
          <TryMessage bridge={draft.bridge} />
          <LiveTopics pattern={fault ? undefined : pattern} bridge={draft.bridge} />
          {policy?.counters && !lost && <Counts counters={policy.counters} direction={policy.direction} />}
          {policy?.counters && !lost && Boolean(policy.reply) && <CallCounts calls={policy.counters.calls} />}
        </aside>
      </div>
      <FormFooter form="policy" verb="Save policy" editable={editable} {...editor.footer} onClose={onClose}>
        {text === undefined && <Switch label="Enabled" disabled={!editable} {...bind("enabled")} />}
        {text === undefined && editable && <IconButton icon={Braces} label="Edit as JSON" onClick={editor.editAsText} />}
      </FormFooter>
    </Dialog>
  );
}

function Settings({ editor }: { editor: Editor<Draft> }) {
  const { bridges } = useSession();
  const { draft, bind } = editor;
  const { direction } = draft;
  const commands = direction !== "in";
  const [initial] = useState(draft);
  const [unfolded, setUnfolded] = useState({ when: Boolean(initial.when), ros2: Boolean(initial.ros2) });
  const example = useExample(draft.pattern.trim(), draft.bridge, unfolded.when || unfolded.ros2);
  const named = [...new Set([...bridges, initial.bridge, draft.bridge])].filter(Boolean);
  return (
    <>
      <div class="columns">
        <Choice label="Action" options={actions} {...bind("action")} />
        {draft.action !== "deny" && <Choice label="Direction" options={directions} {...bind("direction")} />}
        {(named.length > 1 || initial.bridge) && (
          <Choice label="Bridge" options={[["", "All"], ...named.map((name) => [name, name] as const)]} {...bind("bridge")} />
        )}
      </div>
      {draft.action !== "deny" && (
        <>
          <div class="columns">
            <Choice label="QoS" options={optionsFor("qos", direction)} {...bind("qos")} />
            <Choice label="Retained messages" options={optionsFor("retained", direction)} {...bind("retained")} />
          </div>
          {commands && <CommandFields editor={editor} />}
          {commands && <SubscribersInTheWay editor={editor} />}
          <div>
            <details
              class="fold"
              open={
                initial.priority !== "normal" ||
                initial.ordered !== "true" ||
                Boolean(initial.max_hz + (initial.direction === "in" ? initial.max_age_ms : "") + initial.stale_after_ms)
              }
            >
              <summary>Priority, order and limits</summary>
              <div class="columns">
                <Choice label="Priority" options={optionsFor("priority", direction)} {...bind("priority")} />
                <Choice label="Order" options={optionsFor("ordered", direction)} {...bind("ordered")} />
                <TextField
                  label="Rate cap, in Hz"
                  placeholder="None"
                  hint="For each topic. It always ends on the newest value."
                  {...bind("max_hz")}
                />
                {!commands && (
                  <TextField label="Age limit, in ms" placeholder="None" hint="An older message is dropped." {...bind("max_age_ms")} />
                )}
                <TextField
                  label="Silence limit, in ms"
                  placeholder="None"
                  hint="A topic that was heard, and then is silent for this long, is stale."
                  {...bind("stale_after_ms")}
                />
              </div>
            </details>
            <details class="fold" open={initial.publishers.mode !== "inherit" || initial.subscribers.mode !== "inherit"}>
              <summary>Access</summary>
              <div class="columns">
                <ListField label={publishersLabel(direction)} inherits {...bind("publishers")} />
                {commands ? (
                  <p class="hint">The router checks who sends a command. Who may read it is up to the broker's ACL.</p>
                ) : (
                  <ListField label="Subscribers" inherits {...bind("subscribers")} />
                )}
              </div>
            </details>
            <details class="fold" open={unfolded.when} onToggle={(event) => setUnfolded({ ...unfolded, when: event.currentTarget.open })}>
              <summary>Conditions</summary>
              <div class="field">
                <Conditions label="Condition" json={example.json} {...bind("when")} />
                <Hint error={bind("when").error}>A message is forwarded only if its payload meets them all.</Hint>
              </div>
            </details>
            <details class="fold" open={unfolded.ros2} onToggle={(event) => setUnfolded({ ...unfolded, ros2: event.currentTarget.open })}>
              <summary>ROS 2</summary>
              {commands ? <Entries editor={editor} example={example} /> : <Outputs editor={editor} example={example} />}
            </details>
          </div>
        </>
      )}
    </>
  );
}
