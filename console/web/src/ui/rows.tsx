import type { ComponentChildren } from "preact";
import { useCallback, useId, useLayoutEffect, useRef, useState } from "preact/hooks";

const step = 50;
const margin = 4;
const headHeight = 36;

/** Which part of a long list to ask the server for. It goes back to the top when the list is another one. */
export function usePaging(list: string) {
  const [place, setPlace] = useState({ list, offset: 0 });
  const offset = place.list === list ? place.offset : 0;
  const moveTo = (first: number) => {
    const next = Math.max(0, Math.floor(first / step) - 1) * step;
    if (next !== offset || list !== place.list) setPlace({ list, offset: next });
  };
  const rewind = useCallback(() => setPlace({ list, offset: 0 }), [list]);
  return { rewind, query: { offset, limit: 4 * step }, moveTo };
}

interface RowsProps<T> {
  role: "grid" | "tree";
  label: string;
  class: string;
  height: number;
  paging: ReturnType<typeof usePaging>;
  total: number;
  /** The position of the first of the items in the whole list. */
  offset: number;
  items: T[];
  columns?: ComponentChildren;
  /** A position to bring into view, when it is first given. */
  reveal?: number;
  keyOf: (item: T) => string;
  attributes: (item: T) => { class?: string; "aria-selected"?: boolean; "aria-expanded"?: boolean; "aria-level"?: number };
  draw: (item: T) => ComponentChildren;
  onPick: (item: T) => void;
  /** Takes the left and right arrows, and may return an item to move to. */
  onSideways?: (item: T, right: boolean) => T | undefined;
}

/** A list of any length that draws only the rows in view, and is one stop for the Tab key. */
export function Rows<T>(props: RowsProps<T>) {
  const { height, total, offset, items, paging } = props;
  const { rewind } = paging;
  const id = useId();
  const element = useRef<HTMLDivElement>(null);
  const [first, setFirst] = useState(0);
  const [cursor, setCursor] = useState(0);
  const head = props.columns ? headHeight : 0;

  useLayoutEffect(() => {
    element.current?.scrollTo(0, 0);
    setFirst(0);
    setCursor(0);
    rewind();
  }, [rewind]);

  const reveal = props.reveal !== undefined && props.reveal < total ? props.reveal : undefined;
  useLayoutEffect(() => {
    const view = element.current;
    if (reveal === undefined || !view) return;
    setCursor(reveal);
    view.scrollTop = reveal * height - view.clientHeight / 2;
  }, [reveal, height]);

  const moveCursor = (to: number, view: HTMLElement) => {
    const next = Math.max(0, Math.min(to, total - 1));
    setCursor(next);
    view.scrollTop = Math.max(Math.min(view.scrollTop, next * height), (next + 1) * height + head - view.clientHeight);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const view = element.current;
    if (!view || event.target !== view || event.altKey || event.metaKey || event.ctrlKey) return;
    const page = Math.floor(view.clientHeight / height) - 1;
    const move = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: total, Home: -total }[event.key];
    const item = items[cursor - offset];
    if (move !== undefined) {
      moveCursor(cursor + move, view);
    } else if (item && (event.key === "Enter" || event.key === " ")) {
      props.onPick(item);
    } else if (item && (event.key === "ArrowRight" || event.key === "ArrowLeft")) {
      const to = props.onSideways?.(item, event.key === "ArrowRight");
      if (to) moveCursor(offset + items.indexOf(to), view);
    } else {
      return;
    }
    event.preventDefault();
  };
  const onScroll = () => {
    const top = Math.floor((element.current?.scrollTop ?? 0) / height);
    setFirst(top);
    paging.moveTo(top);
  };

  const from = Math.max(offset, first - margin);
  const shown = items.slice(from - offset, Math.max(0, first + Math.ceil(innerHeight / height) + margin - offset));
  return (
    <div
      ref={element}
      class={`rows ${props.class}`}
      role={props.role}
      aria-label={props.label}
      aria-rowcount={props.columns ? total + 1 : undefined}
      aria-activedescendant={`${id}-${cursor}`}
      tabIndex={0}
      onScroll={onScroll}
      onKeyDown={onKeyDown}
    >
      {props.columns && (
        <div class="row head" role="row" style={{ height: `${head}px` }}>
          {props.columns}
        </div>
      )}
      <div
        role={props.columns ? "rowgroup" : "none"}
        style={{ height: `${total * height}px`, paddingTop: `${Math.min(from, total) * height}px` }}
      >
        {shown.map((item, i) => {
          const attributes = props.attributes(item);
          const pick = (event: Event) => {
            setCursor(from + i);
            if (!(event.target instanceof Element && event.target.closest("button, label, a"))) props.onPick(item);
          };
          return (
            <div
              {...attributes}
              key={props.keyOf(item)}
              id={`${id}-${from + i}`}
              class={`row ${attributes.class ?? ""}`}
              role={props.columns ? "row" : "treeitem"}
              aria-rowindex={props.columns ? from + i + 2 : undefined}
              data-cursor={from + i === cursor || undefined}
              style={{ height: `${height}px` }}
              onClick={pick}
            >
              {props.draw(item)}
            </div>
          );
        })}
      </div>
    </div>
  );
}

/** A column's title. Its class says how it is aligned, and at what width it gives way. */
export function Column(props: { class?: string; children?: ComponentChildren }) {
  return (
    <div role="columnheader" class={props.class}>
      {props.children}
    </div>
  );
}

export function Cell(props: { class?: string; title?: string; children?: ComponentChildren }) {
  return (
    <div role="gridcell" class={props.class} title={props.title}>
      {props.children}
    </div>
  );
}
