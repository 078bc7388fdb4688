import { Plus, Route, SearchX, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import { messageOf, usePoll, useSession, withQuery } from "../lib/api";
import { ago, compact, count, dash, flow, perSecond, reason, sentence, sum } from "../lib/format";
import { go, replace, setQuery, useRoute } from "../lib/route";
import type { Calls, Policy, PolicySummary } from "../lib/types";
import { Confirm } from "../ui/dialog";
import { FilterChip, SearchBox, Switch } from "../ui/inputs";
import { Empty, IconButton, Notice, PageHead, StatusChip, toast, toneOf } from "../ui/parts";
import { Cell, Column, Rows, usePaging } from "../ui/rows";
import { AccessTab } from "./access";
import { answeredWithin } from "./aside";
import { PolicyDialog, policyPath } from "./form";
import { HistoryTab } from "./history";
import { RewritesTab } from "./rewrites";
import { store } from "./saving";
import { TryTab } from "./try";

const tabs = [
  ["/policies", "Policies"],
  ["/rewrites", "Rewrite rules"],
  ["/access", "Workspace lists"],
  ["/history", "History"],
  ["/try", "Try"],
] as const;
const groups = [
  ["active", "Active"],
  ["pending", "Pending"],
  ["error", "Error"],
  ["disabled", "Disabled"],
] as const;

export function PoliciesScreen({ summary }: { summary?: PolicySummary }) {
  const { path, query } = useRoute();
  const { admin, supabase } = useSession();
  const open = decodeURIComponent(path.split("/")[2] ?? "");
  const filters = { q: query("q"), status: query("status") };
  const [added, setAdded] = useState<string>();
  return (
    <div class="screen">
      <PageHead title="Topic policies">
        {admin && path.startsWith("/policies") && (
          <a class="button primary" href={withQuery("/policies/new", filters)}>
            <Plus /> New policy
          </a>
        )}
        {admin && supabase && path === "/rewrites" && (
          <a class="button primary" href="/rewrites?rule=new">
            <Plus /> New rule
          </a>
        )}
      </PageHead>
      <nav class="tabs" aria-label="Kinds of rule">
        {tabs.map(([to, label]) => (
          <a key={to} href={to} aria-current={path.startsWith(to) ? "page" : undefined}>
            {label}
          </a>
        ))}
      </nav>
      {summary?.store_problem && <Notice tone="warn">What the store holds now is not in force. {sentence(summary.store_problem)}</Notice>}
      {path === "/rewrites" ? (
        <RewritesTab />
      ) : path === "/access" ? (
        <AccessTab />
      ) : path === "/history" ? (
        <HistoryTab />
      ) : path === "/try" ? (
        <TryTab />
      ) : (
        <PolicyList summary={summary} added={added} />
      )}
      {open && (
        <PolicyDialog
          key={open}
          id={open === "new" ? undefined : open}
          onClose={() => replace(withQuery("/policies", filters))}
          onAdded={(id) => {
            setAdded(id);
            replace("/policies");
          }}
        />
      )}
    </div>
  );
}

/** The list scrolls to the row that was just added, and marks it. */
function PolicyList({ summary, added }: { summary?: PolicySummary; added?: string }) {
  const { query } = useRoute();
  const { admin } = useSession();
  const filters = { q: query("q"), status: query("status") };
  const paging = usePaging(withQuery("/policies", filters));
  const list = usePoll<Policy[]>(withQuery("/policies", { ...filters, ...paging.query }));
  const addedAt = usePoll<Policy>(added && !filters.q && !filters.status ? policyPath(added) : undefined, 600_000).data;
  const [doomed, setDoomed] = useState<Policy>();
  return (
    <>
      <div class="toolbar">
        <SearchBox label="Search patterns, or a topic" />
        <div class="filters">
          <FilterChip label="All rules" count={summary?.total} on={!filters.status} onClick={() => setQuery({ status: "" })} />
          {groups.map(([status, label]) => (
            <FilterChip
              key={status}
              label={label}
              count={summary?.counts[status]}
              on={filters.status === status}
              onClick={() => setQuery({ status })}
            />
          ))}
        </div>
      </div>
      {list.error && <Notice tone="bad">{list.error}</Notice>}
      {summary && <Crossings crossings={summary.crossings} />}
      <div class="card fills">
        {list.data && list.total ? (
          <Rows
            role="grid"
            label="Policies"
            class="policies"
            height={58}
            paging={paging}
            total={list.total}
            items={list.data}
            offset={Number(new URLSearchParams(list.path?.split("?")[1]).get("offset"))}
            keyOf={(policy) => policy.id}
            reveal={addedAt?.id === added ? addedAt?.list_position : undefined}
            attributes={(policy) => ({ class: policy.enabled ? "" : "parked", "aria-selected": policy.id === added || undefined })}
            onPick={(policy) => go(withQuery(policyPath(policy.id), filters))}
            columns={
              <>
                <Column>On</Column>
                <Column>Pattern</Column>
                <Column>Status</Column>
                <Column class="roomy">QoS</Column>
                <Column class="roomy">Retained</Column>
                <Column class="number wider">Rate</Column>
                <Column class="number wider">Dropped</Column>
                <Column class="number wider">Last message</Column>
                <Column>
                  <span class="unseen">Delete</span>
                </Column>
              </>
            }
            draw={(policy) => <PolicyCells policy={policy} editable={admin && !policy.read_only} onDelete={() => setDoomed(policy)} />}
          />
        ) : (
          list.data &&
          (filters.q || filters.status ? (
            <Empty
              icon={SearchX}
              title="No policy matches"
              action={
                <a class="button" href="/policies">
                  Clear the filters
                </a>
              }
            >
              The search and the status filter leave none.
            </Empty>
          ) : (
            <Empty
              icon={Route}
              title="No policies yet"
              action={
                admin && (
                  <a class="button primary" href="/policies/new">
                    Create the first policy
                  </a>
                )
              }
            >
              Nothing is forwarded without a policy. Each names an MQTT pattern, such as <code>robots/#</code>, whose topics then flow into
              Zenoh, or from there to the devices.
            </Empty>
          ))
        )}
      </div>
      {doomed && (
        <Confirm
          title="Delete this policy?"
          verb="Delete policy"
          onClose={() => setDoomed(undefined)}
          action={(force) => store("Policy deleted", "DELETE", policyPath(doomed.id), undefined, { rev: doomed.rev, force })}
        >
          <code class="block">{doomed.pattern}</code>
          <p>
            Its topics go to the next broader policy, or stop being forwarded if there is none. To keep it for later, disable it instead.
          </p>
        </Confirm>
      )}
    </>
  );
}

function Crossings({ crossings }: Pick<PolicySummary, "crossings">) {
  if (crossings.length === 0) return null;
  return (
    <Notice tone="info">
      <details>
        <summary>
          Some patterns cross: they share topics, and neither holds the other. A deny wins, or else the one that is more specific from the
          left.
        </summary>
        {crossings.slice(0, 8).map(({ winner, loser }) => (
          <p key={winner + loser}>
            <code>{winner}</code> wins over <code>{loser}</code>
          </p>
        ))}
        {crossings.length > 8 && <p>sluice check lists more.</p>}
      </details>
    </Notice>
  );
}

function traits(policy: Policy): string[] {
  return [
    policy.reply && "Calls",
    policy.read_only && "From the configuration",
    policy.bridge && `On ${policy.bridge}`,
    policy.priority === "high" && "High priority",
    policy.max_hz && `${policy.max_hz} Hz cap`,
    !policy.ordered && "Unordered",
    policy.acl === "override" && "Own lists",
    policy.when && "Conditions",
    policy.stale_after_ms && "Watches for silence",
    policy.ros2 && "ROS 2",
  ].filter((trait): trait is string => typeof trait === "string");
}

function summaryOf(calls: Calls): string {
  const unanswered = calls.timed_out + calls.failed;
  const speed = calls.answered ? `, 99% in ${answeredWithin(calls, 0.99)}` : "";
  return `${count(calls.answered)} answered${speed}${unanswered ? `; ${count(unanswered)} not` : ""}`;
}

/** Gives way in its middle, since patterns often differ only in their last levels. */
function Shortened({ text }: { text: string }) {
  const end = /.{0,12}$/u.exec(text)?.index ?? 0;
  return (
    <>
      <span class="start">{text.slice(0, end)}</span>
      <span>{text.slice(end)}</span>
    </>
  );
}

function PolicyCells({ policy, editable, onDelete }: { policy: Policy; editable: boolean; onDelete: () => void }) {
  const { counters } = policy;
  const forwards = policy.action !== "deny";
  const enable = (enabled: boolean) => {
    store(enabled ? "Policy enabled" : "Policy disabled", "PATCH", policyPath(policy.id), { enabled }, { rev: policy.rev }).catch(
      (error: unknown) => toast(messageOf(error), "bad"),
    );
  };
  const drops = Object.entries(counters?.dropped ?? {}).map(([why, n]) => `${reason(why)}: ${n}`);
  return (
    <>
      <Cell>
        <Switch quiet label={`Enable ${policy.pattern}`} value={policy.enabled} disabled={!editable} onChange={enable} />
      </Cell>
      <Cell>
        <div class="line">
          <span class="mono pattern" title={policy.pattern}>
            {!forwards && <span class="tag bad">Deny</span>}
            {forwards && policy.direction && (
              <span class="tag info" title={flow(policy.direction)}>
                {policy.direction === "out" ? "Out" : "Both"}
              </span>
            )}
            <Shortened text={policy.pattern || "(no pattern)"} />
          </span>
          {traits(policy).map((trait) => (
            <span key={trait} class="tag">
              {trait}
            </span>
          ))}
        </div>
        {policy.enabled && policy.status_detail ? (
          <div class={`detail ink ${toneOf(policy)}`} title={policy.status_detail}>
            {sentence(policy.status_detail)}
          </div>
        ) : (
          counters?.calls && <div class="detail soft">{summaryOf(counters.calls)}</div>
        )}
      </Cell>
      <Cell>
        <StatusChip of={policy} />
      </Cell>
      <Cell class="roomy soft">{forwards ? policy.qos : dash}</Cell>
      <Cell class="roomy soft">{forwards ? policy.retained : dash}</Cell>
      <Cell class={policy.rate ? "number wider" : "number wider faint"}>{perSecond(policy.rate)}</Cell>
      <Cell class={drops.length ? "number wider" : "number wider faint"} title={drops.join("\n")}>
        {compact(counters && sum(counters.dropped))}
      </Cell>
      <Cell class="number wider soft">{counters?.last_message ? ago(counters.last_message) : counters ? "nothing yet" : dash}</Cell>
      <Cell>{editable && <IconButton icon={Trash2} label={`Delete ${policy.pattern}`} onClick={onDelete} />}</Cell>
    </>
  );
}
