import { type Parameters, withQuery } from "./api";
import { Signal, useSignal } from "./signal";

const address = new Signal(new URL(location.href));
const follow = () => address.set(new URL(location.href));

/** While it is set, Back and Forward stay on the page and call it. */
let onHeld: (() => void) | undefined;

addEventListener("popstate", () => {
  if (onHeld) history.pushState(null, "", address.value); // a browser lets no page refuse the step, so it is taken back
  (onHeld ?? follow)();
});
addEventListener("beforeunload", (event) => onHeld && event.preventDefault());

/** Keeps the page from being left by the browser's own buttons, until the returned function is called. */
export function holdPage(onAttempt: () => void) {
  onHeld = onAttempt;
  return () => {
    if (onHeld === onAttempt) onHeld = undefined;
  };
}

/** Takes the step that holdPage kept the user from. */
export function goBackAnyway() {
  onHeld = undefined;
  history.back();
}

// Ordinary links move within the page, unless they are opened elsewhere.
addEventListener("click", (event) => {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  if (link?.origin !== location.origin || event.button !== 0 || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.href);
});

export function go(to: string) {
  history.pushState(null, "", to);
  follow();
}

/** Moves without a step in the browser's history, so that Back does not lead to where this was. */
export function replace(to: string) {
  history.replaceState(null, "", to);
  follow();
}

/** Changes some of the query, without a step in the browser's history. */
export function setQuery(changes: Parameters) {
  replace(withQuery(location.pathname, { ...Object.fromEntries(address.value.searchParams), ...changes }));
}

export function useRoute() {
  const url = useSignal(address);
  return { path: url.pathname, hash: url.hash, query: (name: string) => url.searchParams.get(name) ?? "" };
}
