import { Radar, Send } from "lucide-preact";
import { useState } from "preact/hooks";
import { usePoll, useSession, withQuery } from "../lib/api";
import { byteRate, compact, count, plural } from "../lib/format";
import { setQuery, useRoute } from "../lib/route";
import type { PolicySummary, Status, Tree } from "../lib/types";
import { BridgePicker, FilterChip, SearchBox, useBridge } from "../ui/inputs";
import { Notice, PageHead, Stat } from "../ui/parts";
import { usePaging } from "../ui/rows";
import { NoTopics } from "./empty";
import { blankMessage } from "./message";
import { TopicPanel } from "./panel";
import { PublishPanel } from "./publish";
import { ScanDialog, ScanNotice } from "./scan";
import { DismissButton } from "./stale";
import { TopicTree, useBranches } from "./tree";

const filters = [
  ["stale", "Stale", "It was heard, and has been silent for its policy's stale_after_ms"],
  ["commands", "Commands", "Its policy sends it from the mesh to the broker"],
  ["retained", "Retained", "The broker is known to store a value"],
  ["qos2", "QoS 2", "The last message came at QoS 2"],
  ["high_rate", "High rate", "10 messages a second or more"],
  ["not_forwarded", "Not forwarded", "No policy covers it, or its last message was dropped, failed on an output or is queued"],
] as const;

export function TopicsScreen({ status, policies }: { status?: Status; policies?: PolicySummary }) {
  const { admin } = useSession();
  const { query } = useRoute();
  const bridge = useBridge();
  const [q, topic, only] = [query("q"), query("topic"), query("only").split(",").filter(Boolean)];
  const list = withQuery("", { bridge, q, only });
  const paging = usePaging(list);
  const branches = useBranches(list, topic);
  const { data: tree, error } = usePoll<Tree>(withQuery("/topics/tree", { bridge, q, only, ...branches.query, ...paging.query }));
  const [message, setMessage] = useState(blankMessage);
  const [scanning, setScanning] = useState(false);
  const summary = tree?.summary.nodes ? tree.summary : undefined;
  const publishing = admin && query("publish");
  const scanButton = admin && (
    <button type="button" onClick={() => setScanning(true)}>
      <Radar /> Scan the broker
    </button>
  );
  return (
    <div class="screen">
      <PageHead title="Topics">
        <BridgePicker />
        {scanButton}
        {admin && (
          <button type="button" class="primary" onClick={() => setQuery({ publish: "1" })}>
            <Send /> Publish
          </button>
        )}
      </PageHead>
      <dl class="card stats slim">
        <Stat label="Distinct topics" value={count(summary?.topics)} />
        <Stat label="Messages" value={compact(summary?.rate)} note="a second" />
        <Stat label="Throughput" value={byteRate(summary?.byte_rate)} />
        <Stat label="Retained" value={count(summary?.retained)} />
      </dl>
      {error && <Notice tone="bad">{error}</Notice>}
      {summary && (summary.full || summary.left_out > 0) && (
        <Notice tone="warn">
          A node lists at most {count(summary.cap)} topics, and {plural(summary.left_out, "message")} on others could not be listed.
          Forwarding is not affected.
        </Notice>
      )}
      {summary?.scan && <ScanNotice scan={summary.scan} bridge={bridge} />}
      <div class="explorer">
        <div class="card fills">
          <div class="toolbar">
            <SearchBox label="Search topics and values" />
            <div class="filters">
              {filters.map(([name, label, title]) => (
                <FilterChip
                  key={name}
                  label={label}
                  title={title}
                  count={name === "stale" && summary?.stale ? summary.stale : undefined}
                  on={only.includes(name)}
                  onClick={() =>
                    setQuery({ only: (only.includes(name) ? only.filter((other) => other !== name) : [...only, name]).join(",") })
                  }
                />
              ))}
            </div>
            {tree && tree.matched < tree.summary.topics && <span class="soft tally">{count(tree.matched)} found</span>}
            {only.join() === "stale" && !q && Boolean(summary?.stale) && <DismissButton bridge={bridge} filter="#" label="Dismiss all" />}
            {summary && summary.unsearched > 0 && (
              <span class="faint tally">Of {plural(summary.unsearched, "longer value")}, only the start was searched.</span>
            )}
          </div>
          {tree?.total ? (
            <TopicTree tree={tree} paging={paging} search={q.trim()} selected={topic} setOpen={branches.setOpen} />
          ) : (
            tree && <NoTopics summary={tree.summary} bridge={bridge} status={status} policies={policies} scanButton={scanButton} />
          )}
        </div>
        {(publishing || topic) && (
          <aside class="card side">
            {publishing && <PublishPanel bridge={bridge} message={message} setMessage={setMessage} />}
            {topic && (
              <TopicPanel
                key={`${bridge} ${topic}`}
                bridge={bridge}
                name={topic}
                health={status?.health ?? []}
                onLoad={(loaded) => {
                  setMessage(loaded);
                  setQuery({ publish: "1" });
                }}
              />
            )}
          </aside>
        )}
      </div>
      {scanning && <ScanDialog bridge={bridge} onClose={() => setScanning(false)} />}
    </div>
  );
}
