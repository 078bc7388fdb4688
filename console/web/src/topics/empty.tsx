import { CircleAlert, CirclePause, Hourglass, Plug, RadioTower, Route, SearchX, ServerOff } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { usePoll, withQuery } from "../lib/api";
import { plural, sentence } from "../lib/format";
import { setQuery, useRoute } from "../lib/route";
import type { Clients, PolicySummary, Status, TopicSummary } from "../lib/types";
import { Empty } from "../ui/parts";

interface Props {
  summary: TopicSummary;
  bridge: string;
  status?: Status;
  policies?: PolicySummary;
  scanButton: ComponentChildren;
}

/** Says which cause keeps the tree empty. */
export function NoTopics({ summary, bridge, status, policies, scanButton }: Props) {
  const clients = usePoll<Clients>(summary.topics ? undefined : withQuery("/clients", { bridge, limit: 1 }), 3000).data;
  const { query } = useRoute();
  const broker = status?.health.find((health) => health.kind === "broker" && health.name === bridge && !health.ok);
  const toPolicies = (label: string, to: string) => (
    <>
      <a class="button primary" href={to}>
        {label}
      </a>
      {scanButton}
    </>
  );

  if (summary.topics && query("only") === "stale" && !query("q")) {
    return (
      <Empty icon={SearchX} title="No topic is stale">
        Only a policy with a silence limit watches for that, and only on topics that it has heard.
      </Empty>
    );
  }
  if (summary.topics) {
    return (
      <Empty
        icon={SearchX}
        title="No topic matches"
        action={
          <button type="button" onClick={() => setQuery({ q: "", only: "" })}>
            Clear the filters
          </button>
        }
      >
        The search box and the filters hide all {plural(summary.topics, "topic")}.
      </Empty>
    );
  }
  if (!summary.nodes)
    return (
      <Empty icon={ServerOff} title="No node is alive">
        Topics come from a running sluice run that shares this console's Redis.
      </Empty>
    );
  if (broker)
    return (
      <Empty icon={RadioTower} title="The broker is away">
        {sentence(broker.detail ?? "")}
      </Empty>
    );
  if (!policies) return null;
  const { active, pending, error, disabled } = policies.counts;
  if (error) {
    return (
      <Empty icon={CircleAlert} title="A policy has failed" action={toPolicies("See why", "/policies?status=error")}>
        A policy in error forwards nothing, so its topics do not show.
      </Empty>
    );
  }
  if (pending) {
    return (
      <Empty icon={Hourglass} title="A policy is still pending" action={toPolicies("See which", "/policies?status=pending")}>
        Its topics show once the broker has granted the subscription.
      </Empty>
    );
  }
  if (!active && disabled) {
    return (
      <Empty icon={CirclePause} title="Every policy is disabled" action={toPolicies("Open policies", "/policies")}>
        Enable one, and its topics show here.
      </Empty>
    );
  }
  if (!active) {
    return (
      <Empty icon={Route} title="No policy yet" action={toPolicies("Open policies", "/policies")}>
        Sluice hears only the topics that a policy covers. A scan shows what else the broker has.
      </Empty>
    );
  }
  // Sluice's own connections are listed last.
  if (clients && clients.connected === clients.known && (clients.clients[0]?.own ?? true)) {
    return (
      <Empty icon={Plug} title="No clients are connected">
        The policies are active, but only Sluice is connected to the broker.
      </Empty>
    );
  }
  return (
    <Empty icon={Hourglass} title="No message has arrived" action={scanButton}>
      The policies are active. No client has published on their patterns, or the broker's ACL keeps the messages from Sluice.
    </Empty>
  );
}
