import { ChevronRight } from "lucide-preact";
import { useState } from "preact/hooks";
import { flow, perSecond, plural, reason, since } from "../lib/format";
import { oneLine } from "../lib/payload";
import { setQuery } from "../lib/route";
import type { Topic, Tree, TreeRow } from "../lib/types";
import { Name } from "../ui/parts";
import { Rows, type usePaging } from "../ui/rows";

/** The choices travel in the address of each request, so only the latest are kept. */
const maxBranches = 100;

/** Which branches the user has opened or closed in one list. Those above a linked topic start open. */
export function useBranches(list: string, linked: string) {
  const [state, setState] = useState(() => {
    const levels = linked.split("/");
    return { list, chosen: levels.slice(1).map((_, i) => ({ path: levels.slice(0, i + 1).join("/"), open: true })) };
  });
  const chosen = state.list === list ? state.chosen : [];
  const paths = (open: boolean) => chosen.filter((branch) => branch.open === open).map((branch) => branch.path);
  return {
    query: { open: paths(true), closed: paths(false) },
    setOpen: (path: string, open: boolean) =>
      setState({ list, chosen: [...chosen.filter((branch) => branch.path !== path), { path, open }].slice(-maxBranches) }),
  };
}

interface TreeProps {
  tree: Tree;
  paging: ReturnType<typeof usePaging>;
  search: string;
  selected: string;
  setOpen: (path: string, open: boolean) => void;
}

export function TopicTree({ tree, paging, search, selected, setOpen }: TreeProps) {
  const sideways = (row: TreeRow, right: boolean) => {
    if (row.below && row.open !== right) {
      setOpen(row.path, right);
      return undefined;
    }
    const at = tree.rows.indexOf(row);
    return right ? (row.open ? tree.rows[at + 1] : undefined) : tree.rows.slice(0, at).findLast((above) => above.depth < row.depth);
  };
  return (
    <Rows
      role="tree"
      label="Topics"
      class="tree"
      height={30}
      paging={paging}
      total={tree.total}
      offset={tree.offset}
      items={tree.rows}
      keyOf={(row) => row.path}
      onSideways={sideways}
      onPick={(row) => (row.topic ? setQuery({ topic: row.path }) : setOpen(row.path, !row.open))}
      attributes={(row) => ({
        "aria-level": row.depth + 1,
        "aria-expanded": row.below ? row.open : undefined,
        "aria-selected": row.topic?.topic === selected,
      })}
      draw={(row) => (
        <>
          <span class="indent" style={{ "--depth": row.depth }} />
          {row.below ? (
            <button
              type="button"
              class="twist"
              tabIndex={-1}
              aria-label={row.open ? "Close" : "Open"}
              onClick={() => setOpen(row.path, !row.open)}
            >
              <ChevronRight />
            </button>
          ) : (
            <span class="twist">
              <i key={row.topic?.count} class={row.rate ? "beat" : undefined} />
            </span>
          )}
          <span class="mono name" title={row.path}>
            {row.name ? <Marked text={row.name} search={search} /> : <span class="faint">(empty)</span>}
          </span>
          {row.below > 0 && <span class="below">{plural(row.below, "topic")}</span>}
          <span class="mono value">{row.topic?.last && <Marked text={oneLine(row.topic.last)} search={search} />}</span>
          {row.topic && <Tags topic={row.topic} />}
          <span class="number rate">{row.rate > 0 && perSecond(row.rate)}</span>
        </>
      )}
    />
  );
}

function Tags({ topic }: { topic: Topic }) {
  return (
    <>
      {topic.sampled && topic.rate === 0 && (
        <span class="tag wider" title="It came in a flood, so this may not be its last value">
          Sample
        </span>
      )}
      {topic.direction && topic.direction !== "in" && <span class="tag info">{flow(topic.direction)}</span>}
      {topic.retained && <span class="tag wider">Retained</span>}
      {!["forwarded", "unseen", "unknown"].includes(topic.fate) && (
        <span class={["denied", "filtered"].includes(topic.fate) ? "tag" : "tag warn"}>{reason(topic.fate)}</span>
      )}
      {topic.stale_since && <span class="tag bad">Stale {since(topic.stale_since)}</span>}
    </>
  );
}

function Marked({ text, search }: { text: string; search: string }) {
  const at = search ? text.toLowerCase().indexOf(search.toLowerCase()) : -1;
  if (at < 0) return <Name text={text} />;
  return (
    <>
      {text.slice(0, at)}
      <mark>{text.slice(at, at + search.length)}</mark>
      {text.slice(at + search.length)}
    </>
  );
}
