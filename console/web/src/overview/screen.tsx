import { Database, HardDrive, Layers, type LucideIcon, RadioTower, Server, Waypoints } from "lucide-preact";
import { usePoll, withQuery } from "../lib/api";
import { ago, byteRate, bytes, compact, count, perSecond, flow, plural, reason, sentence, since } from "../lib/format";
import type { Drop, NodeStatus, Point, Status, Verdict } from "../lib/types";
import { Chart, type Series } from "../ui/chart";
import { Chip, Name, PageHead, Stat, type Tone, toneIcons } from "../ui/parts";
import { hasRedis, titleOf } from "./verdict";

const icons: Record<string, LucideIcon> = { broker: RadioTower, mesh: Waypoints, store: Database, disk: HardDrive, redis: Layers };

export function OverviewScreen({ status, verdict }: { status?: Status; verdict: Verdict }) {
  const points = usePoll<Point[]>("/rates").data ?? [];
  const now = points.at(-1);
  const times = points.map((point) => Date.parse(point.at));
  const series = (name: string, tone: Series["tone"], field: Exclude<keyof Point, "at">) => ({
    name,
    tone,
    values: points.map((point) => point[field]),
  });
  const spool = status?.nodes.length ? status.spool : undefined;
  const Icon = toneIcons[verdict.tone];
  return (
    <div class="screen scrolls">
      <PageHead title="Overview" />
      <section class={`verdict ${verdict.tone}`} aria-live="polite">
        <Icon />
        <div>
          <h2>{verdict.headline}</h2>
          {verdict.findings.map(({ text, link }) => (
            <p key={text}>
              {text} {link && <a href={link}>{link.startsWith("/topics") ? "Open topics" : "Open policies"}</a>}
            </p>
          ))}
        </div>
      </section>
      <dl class="card stats">
        <Stat label="Received" value={compact(now?.received)} note="msg/s" />
        <Stat label="Forwarded" value={compact(now?.forwarded)} note="msg/s" />
        <Stat label="Dropped" value={compact(now?.dropped)} note="msg/s" tone={now?.dropped ? "warn" : undefined} />
        <Stat
          label="Spooled"
          value={count(spool?.messages)}
          note={spool && (spool.messages ? `${bytes(spool.bytes)} of ${bytes(spool.limit)}` : "messages")}
          tone={spool?.messages ? "warn" : undefined}
        />
      </dl>
      {now && status?.health.some((health) => health.kind === "redis" && !health.ok) && (
        <p class="hint">While Redis is away, these are the figures of this node alone.</p>
      )}
      <div class="charts">
        <section class="card">
          <h2>Messages</h2>
          <Chart
            label="Messages a second"
            times={times}
            format={perSecond}
            series={[
              series("Received", "info", "received"),
              series("Forwarded", "good", "forwarded"),
              series("Dropped", "warn", "dropped"),
            ]}
          />
        </section>
        <section class="card">
          <h2>Throughput</h2>
          <Chart label="Payload bytes a second" times={times} format={byteRate} series={[series("Payloads", "info", "bytes")]} />
        </section>
        <section class="card">
          <h2>Spool</h2>
          <Chart label="Messages waiting on disk" times={times} format={compact} series={[series("Waiting on disk", "info", "spooled")]} />
        </section>
      </div>
      <div class="pair">
        <div class="stack">
          {status?.nodes
            .filter((node) => ![...status.covered, ...status.absent].includes(node.node_id) || node.health.some((health) => !health.ok))
            .map((node) => (
              <NodeCard key={node.node_id} node={node} />
            ))}
          {status?.unreported.map((id) =>
            hasRedis(status) ? (
              <OtherNode key={id} id={id} tone="warn" word="Not reporting" />
            ) : (
              <OtherNode key={id} id={id} tone="good" word="Running" note="its figures need Redis" />
            ),
          )}
          {status?.covered.map((id) => (
            <OtherNode key={id} id={id} tone="warn" word="Covered" />
          ))}
          {status?.absent.map((id) => (
            <OtherNode key={id} id={id} tone="bad" word="Away" />
          ))}
        </div>
        {spool && status && <Drops drops={status.drops} />}
      </div>
    </div>
  );
}

function OtherNode({ id, tone, word, note }: { id: number; tone: Tone; word: string; note?: string }) {
  return (
    <section class="card node">
      <header>
        <h2>Node {id}</h2>
        <Chip tone={tone}>{word}</Chip>
        {note && <span class="faint">{note}</span>}
      </header>
    </section>
  );
}

function NodeCard({ node }: { node: NodeStatus }) {
  return (
    <section class="card node">
      <header>
        <h2>Node {node.node_id}</h2>
        {!node.ready && <Chip tone="neutral">Starting</Chip>}
        <span class="faint">
          up {since(node.started)} · {plural(node.cached, "cached value")} · {node.version}
        </span>
      </header>
      <ul>
        {node.health.map((health) => {
          const Icon = icons[health.kind] ?? Server;
          return (
            <li key={health.kind + health.name} class="health">
              <Icon />
              <div>
                <b>{titleOf(health)}</b>{" "}
                {health.name !== health.kind && !titleOf(health).toLowerCase().includes(health.name) && (
                  <span class="faint">{health.name}</span>
                )}
                {health.detail && <p>{sentence(health.detail)}</p>}
              </div>
              <Chip tone={health.ok ? "good" : "bad"}>{health.ok ? "OK" : "Down"}</Chip>
            </li>
          );
        })}
      </ul>
    </section>
  );
}

function Drops({ drops }: { drops: Drop[] }) {
  const [intended, others] = [drops.filter((drop) => drop.intended), drops.filter((drop) => !drop.intended)];
  return (
    <section class="card drops">
      <header>
        <h2>Recent drops</h2>
      </header>
      {others.length === 0 && (
        <p class="quiet">{intended.length ? "Only those that a policy asks for." : "No message has been dropped."}</p>
      )}
      <DropList drops={others} />
      {intended.length > 0 && <h3>As a policy asks</h3>}
      <DropList drops={intended} />
    </section>
  );
}

function DropList({ drops }: { drops: Drop[] }) {
  return (
    <ul>
      {drops.map((drop) => (
        <li key={[drop.reason, drop.bridge, drop.topic].join(" ")}>
          <div>
            <a class="mono" href={withQuery("/topics", { bridge: drop.bridge, topic: drop.topic })}>
              <Name text={drop.topic} />
            </a>
            {drop.detail && <p>{drop.detail}</p>}
          </div>
          {drop.direction === "out" && <span class="tag wider">{flow(drop.direction)}</span>}
          <span class={drop.intended ? "tag" : "tag warn"}>{reason(drop.reason)}</span>
          <time class="faint">{ago(drop.at)}</time>
        </li>
      ))}
    </ul>
  );
}
