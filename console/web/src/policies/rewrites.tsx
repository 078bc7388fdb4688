import { Replace, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import { useLast, usePoll, useSession } from "../lib/api";
import { sentence } from "../lib/format";
import { setQuery, useRoute } from "../lib/route";
import type { Rewrite } from "../lib/types";
import { Confirm, Dialog, FormFooter } from "../ui/dialog";
import { Choice, type Options, submitting, Switch, TextField } from "../ui/inputs";
import { Empty, IconButton, Notice, StatusChip, StatusNotice, toneOf } from "../ui/parts";
import { Cell, Column, Rows, usePaging } from "../ui/rows";
import { Meanwhile, store, useEditor } from "./saving";

const actions: Options = [
  ["publish", "Publish", "Renames each forwarded message."],
  ["subscribe", "Subscribe", "Rewrites the filters of sluice sub --mesh."],
  ["all", "All", "Both of these."],
];

const pathOf = (rule: Rewrite) => `/rewrites/${encodeURIComponent(rule.id ?? "")}`;

export function RewritesTab() {
  const { admin, supabase } = useSession();
  const polled = usePoll<Rewrite[]>("/rewrites");
  const rules = polled.data;
  const paging = usePaging("rewrites");
  const [doomed, setDoomed] = useState<Rewrite>();
  const open = useRoute().query("rule");
  const known = useLast(rules);
  const blank = { position: (known?.at(-1)?.position ?? 0) + 10, action: "publish", source_topic: "", dest_topic: "", enabled: true };
  // A rule that is deleted meanwhile stays open, so that its draft is not lost.
  const lastOpened = useLast(known?.find((rule) => rule.id === open));
  const opened = open === "new" && known ? blank : lastOpened?.id === open ? lastOpened : undefined;
  const editable = admin && supabase;
  return (
    <>
      {!supabase && (
        <Notice tone="info">
          Without Supabase the rules are part of the configuration. Edit <code>[[rewrites]]</code> there, and restart.
        </Notice>
      )}
      {polled.error && <Notice tone="bad">{polled.error}</Notice>}
      <div class="card fills">
        {rules?.length === 0 && (
          <Empty icon={Replace} title="No rewrite rules">
            A rule renames topics on their way into Zenoh. Without one, each key is its MQTT topic.
          </Empty>
        )}
        {rules && rules.length > 0 && (
          <Rows
            role="grid"
            label="Rewrite rules"
            class="rewrites"
            height={58}
            paging={paging}
            total={rules.length}
            offset={0}
            items={rules}
            keyOf={(rule) => rule.id ?? rule.source_topic}
            attributes={(rule) => ({ class: rule.enabled ? "" : "parked" })}
            onPick={(rule) => setQuery({ rule: rule.id })}
            columns={
              <>
                <Column>Order</Column>
                <Column>Rule</Column>
                <Column class="wider">On</Column>
                <Column>Status</Column>
                <Column>
                  <span class="unseen">Delete</span>
                </Column>
              </>
            }
            draw={(rule) => (
              <>
                <Cell class="soft">{rule.position}</Cell>
                <Cell>
                  <div class="line">
                    <span class="mono pattern">
                      {rule.source_topic} <span class="faint">→</span> {rule.dest_topic}
                    </span>
                    {rule.re && <span class="tag mono">{rule.re}</span>}
                  </div>
                  {rule.enabled && rule.status_detail && <div class={`detail ink ${toneOf(rule)}`}>{sentence(rule.status_detail)}</div>}
                </Cell>
                <Cell class="wider soft">{rule.action}</Cell>
                <Cell>
                  <StatusChip of={rule} />
                </Cell>
                <Cell>
                  {editable && <IconButton icon={Trash2} label={`Delete ${rule.source_topic}`} onClick={() => setDoomed(rule)} />}
                </Cell>
              </>
            )}
          />
        )}
      </div>
      {opened && (
        <RewriteForm
          key={open}
          rule={opened}
          deleted={open !== "new" && !known?.some((rule) => rule.id === open)}
          editable={editable}
          onClose={() => setQuery({ rule: "" })}
        />
      )}
      {doomed && (
        <Confirm
          title="Delete this rule?"
          verb="Delete rule"
          onClose={() => setDoomed(undefined)}
          action={(force) => store("Rule deleted", "DELETE", pathOf(doomed), undefined, { rev: doomed.rev, force })}
        >
          <code class="block">
            {doomed.source_topic} → {doomed.dest_topic}
          </code>
          <p>Subscribers to the renamed keys will stop receiving these topics.</p>
        </Confirm>
      )}
    </>
  );
}

function RewriteForm({ rule, deleted, editable, onClose }: { rule: Rewrite; deleted: boolean; editable: boolean; onClose: () => void }) {
  const { form, bind, save, footer, meanwhile, dirty } = useEditor({
    saved: rule,
    draftOf: ({ action, source_topic, dest_topic, enabled, re = "", position }) => ({
      action,
      source_topic,
      dest_topic,
      enabled,
      re,
      position: String(position),
    }),
    recordOf: (draft) => draft,
    path: rule.id ? pathOf(rule) : "/rewrites",
    isNew: !rule.id,
    done: "Rule saved",
    onSaved: onClose,
  });
  return (
    <Dialog
      title={rule.id ? "Rewrite rule" : "New rewrite rule"}
      dirty={dirty}
      badge={rule.id && !deleted && <StatusChip of={rule} />}
      onClose={onClose}
    >
      <form id="rewrite" ref={form} class="dialog-body" onSubmit={submitting(save)}>
        <fieldset class="stack" disabled={!editable}>
          {deleted ? <Notice tone="bad">This rule has been deleted.</Notice> : <StatusNotice of={rule} />}
          <Meanwhile {...meanwhile} />
          <TextField
            label="Source topic"
            mono
            autofocus
            placeholder="legacy/+/temp"
            hint="Only the first rule that matches is tried."
            {...bind("source_topic")}
          />
          <TextField
            label="Destination"
            mono
            placeholder="robots/$1/temperature"
            hint="$1 is the first wildcard, or the expression's first group."
            {...bind("dest_topic")}
          />
          <TextField
            label="Regular expression"
            mono
            placeholder="None"
            hint="If it does not match, the topic stays as it is."
            {...bind("re")}
          />
          <div class="columns">
            <Choice label="Applies on" options={actions} {...bind("action")} />
            <TextField label="Order" hint="Lower comes first." {...bind("position")} />
          </div>
        </fieldset>
      </form>
      <FormFooter form="rewrite" verb="Save rule" editable={editable} {...footer} onClose={onClose}>
        <Switch label="Enabled" disabled={!editable} {...bind("enabled")} />
      </FormFooter>
    </Dialog>
  );
}
