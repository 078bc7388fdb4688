import { createContext } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { setServerTime } from "./format";
import { Signal, stored } from "./signal";
import type { Failure, Session } from "./types";

export const credential = stored("sluice.session", "");

/** Why the server ended the last session, for the sign-in page to say. */
export const ended = new Signal("");

/** Counts this page's writes, so that every poll can follow one at once. */
const writes = new Signal(0);

export const SessionContext = createContext<Session>({ user: "", role: "", org_id: "", version: "", supabase: false, bridges: [] });

export function useSession() {
  const session = useContext(SessionContext);
  return { ...session, admin: session.role === "admin" };
}

export type Parameters = Record<string, string | number | string[] | undefined>;

/** Adds a query to a path, leaving out what is empty. */
export function withQuery(path: string, parameters: Parameters): string {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    for (const each of Array.isArray(value) ? value : value ? [value] : []) query.append(name, String(each));
  }
  return query.size ? `${path}?${query.toString()}` : path;
}

/** An error that Sluice itself answered with. */
export class Refused extends Error {
  field?: string;
  forcible?: boolean;

  constructor(
    { error, field, forcible }: Failure,
    readonly status: number,
  ) {
    super(error);
    this.field = field;
    this.forcible = forcible;
  }
}

async function exchange(method: string, path: string, body?: unknown, signal?: AbortSignal, sent = credential.value) {
  const response = await fetch(`/api/v1${path}`, {
    method,
    headers: { Authorization: `Bearer ${sent}`, "Content-Type": "application/json" },
    body: body instanceof Blob ? body : JSON.stringify(body),
    signal: AbortSignal.any([AbortSignal.timeout(method === "GET" ? 10_000 : 60_000), ...(signal ? [signal] : [])]),
  }).catch(() => {
    throw new Error("Sluice does not answer: check that it is running, and your connection");
  });
  const data: unknown = await response.json().catch(() => undefined);
  const failure = data as Failure | undefined;
  setServerTime(response.headers.get("Date"));
  if (response.status === 401 && sent && sent === credential.value) {
    ended.set(failure?.error ?? "");
    credential.set("");
  }
  if (!response.ok) throw failure?.error ? new Refused(failure, response.status) : new Error(`the server answered ${response.status}`);
  return { data, total: Number(response.headers.get("X-Total-Count")) };
}

/** Makes a request with the page's session, or with another credential. */
export async function ask<T>(method: string, path: string, body?: unknown, sent?: string): Promise<T> {
  return (await exchange(method, path, body, undefined, sent)).data as T;
}

/** Has every poll look again, also after a failure, since that may be a conflict or may have been carried out. */
export function write<T>(method: string, path: string, body?: unknown): Promise<T> {
  return ask<T>(method, path, body).finally(() => writes.set(writes.value + 1));
}

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));

export interface Polled<T> {
  data?: T;
  error?: string;
  /** The server has said that there is no such thing. */
  missing?: boolean;
  total?: number;
  /** What the answer is to. It lags behind the path asked for, so that a list does not blink while it is searched. */
  path?: string;
}

/** Keeps asking while the tab shows. An error takes the data away, since stale green would mislead. A question is posted. */
export function usePoll<T>(path: string | undefined, every = 1000, question?: object): Polled<T> {
  const [polled, setPolled] = useState<Polled<T>>({});
  const body = JSON.stringify(question) as string | undefined;
  useEffect(() => {
    if (path === undefined) return undefined;
    let timer = 0;
    let request = new AbortController();
    const stop = () => {
      clearTimeout(timer);
      request.abort();
    };
    const poll = () => {
      stop();
      const { signal } = (request = new AbortController());
      const settle = (answer: Polled<T>) => {
        if (signal.aborted) return;
        setPolled({ ...answer, path });
        if (!document.hidden) timer = setTimeout(poll, every);
      };
      exchange(body ? "POST" : "GET", path, body && new Blob([body]), signal).then(
        ({ data, total }) => settle({ data: data as T, total }),
        (error: unknown) => settle({ error: messageOf(error), missing: error instanceof Refused && error.status === 404 }),
      );
    };
    poll();
    const unfollow = writes.follow(poll);
    document.addEventListener("visibilitychange", poll);
    return () => {
      stop();
      unfollow();
      document.removeEventListener("visibilitychange", poll);
    };
  }, [path, every, body]);
  return path === undefined ? {} : polled;
}

/** Runs what a button does, one at a time, and keeps its error. */
export function useAction() {
  const [state, setState] = useState<{ busy: boolean; error?: string; refused?: Refused }>({ busy: false });
  const running = useRef(false); // the state changes only with the next drawing
  const run = (action: () => Promise<unknown>) => {
    if (running.current) return;
    running.current = true;
    setState({ busy: true });
    action()
      .finally(() => (running.current = false))
      .then(
        () => setState({ busy: false }),
        (error: unknown) => setState({ busy: false, error: messageOf(error), refused: error instanceof Refused ? error : undefined }),
      );
  };
  return { ...state, run, clear: () => setState(({ busy }) => ({ busy })) };
}

/** Holds on to polled data through an error, for what must not vanish under the user's hands. */
export function useLast<T>(data: T | undefined): T | undefined {
  const last = useRef(data);
  return (last.current = data ?? last.current);
}
