import { CircleAlert, CircleCheck, Copy, Info, type LucideIcon, TriangleAlert } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { sentence } from "../lib/format";
import { Signal, useSignal } from "../lib/signal";
import type { Stored } from "../lib/types";

export type Tone = "good" | "neutral" | "warn" | "bad" | "info";

export const toneIcons = { good: CircleCheck, neutral: Info, info: Info, warn: TriangleAlert, bad: CircleAlert };

export function PageHead(props: { title: string; children?: ComponentChildren }) {
  useEffect(() => {
    document.title = `${props.title} · Sluice`;
  }, [props.title]);
  return (
    <header class="page-head">
      <h1>{props.title}</h1>
      <div class="actions">{props.children}</div>
    </header>
  );
}

export function Chip(props: { tone: Tone; title?: string; children: ComponentChildren }) {
  return (
    <span class={`chip ${props.tone}`} title={props.title}>
      {props.children}
    </span>
  );
}

/** An active row with a warning is not shown in green. */
export function toneOf(row: Stored & { enabled?: boolean }): Tone {
  if (row.enabled === false) return "neutral";
  return row.status === "error" ? "bad" : row.status !== "active" ? "neutral" : row.status_detail ? "warn" : "good";
}

export function StatusChip({ of }: { of: Stored & { enabled?: boolean } }) {
  const status = of.status ?? "pending";
  if (of.enabled === false) return <span class="chip parked">Disabled</span>;
  return (
    <Chip tone={toneOf(of)} title={of.status_detail}>
      {{ active: "Active", pending: "Pending", error: "Error" }[status]}
    </Chip>
  );
}

/** The notice that goes with a status. One that is disabled has none, since its last no longer holds. */
export function StatusNotice({ of }: { of?: Stored & { enabled?: boolean } }) {
  return of?.status_detail && of.enabled !== false ? <Notice tone={toneOf(of)}>{of.status_detail}</Notice> : null;
}

/** A user's name for something, with the spaces marked that could not be seen otherwise. */
export function Name({ text }: { text: string }) {
  return (
    <>
      {text.split(/(^\s+|\s+$|\s{2,}|\s+(?=\/)|(?<=\/)\s+)/).map((part, i) =>
        i % 2 ? (
          <span key={i} class="spaces">
            {part}
          </span>
        ) : (
          part
        ),
      )}
    </>
  );
}

export function Fact(props: { label: string; children: ComponentChildren }) {
  return (
    <div>
      <dt>{props.label}</dt>
      <dd>{props.children}</dd>
    </div>
  );
}

export function Notice(props: { tone: Tone; children: ComponentChildren; action?: ComponentChildren }) {
  const Icon = toneIcons[props.tone];
  return (
    <div class={`notice ${props.tone}`} role={props.tone === "bad" ? "alert" : undefined}>
      <Icon />
      <div>{typeof props.children === "string" ? sentence(props.children) : props.children}</div>
      {props.action}
    </div>
  );
}

/** What went wrong, beside the button that was pressed. */
export function Refusal({ error }: { error?: string }) {
  return (
    <p class="refusal" role="alert">
      {error && sentence(error)}
    </p>
  );
}

export function Empty(props: { icon: LucideIcon; title: string; children?: ComponentChildren; action?: ComponentChildren }) {
  return (
    <div class="empty">
      <span class="empty-icon">
        <props.icon />
      </span>
      <h2>{props.title}</h2>
      <p>{props.children}</p>
      <div class="actions">{props.action}</div>
    </div>
  );
}

export function Stat(props: { label: string; value: string; note?: string; tone?: Tone }) {
  return (
    <div class="stat">
      <dt>{props.label}</dt>
      <dd class={props.tone && `ink ${props.tone}`}>
        {props.value} {props.note && <small>{props.note}</small>}
      </dd>
    </div>
  );
}

export function IconButton(props: { icon: LucideIcon; label: string; onClick: (event: MouseEvent) => void }) {
  return (
    <button type="button" class="icon-button" aria-label={props.label} title={props.label} onClick={props.onClick}>
      <props.icon />
    </button>
  );
}

export function CopyButton({ text, what }: { text: string; what: string }) {
  const copy = () => {
    navigator.clipboard.writeText(text).then(
      () => toast(`Copied the ${what}`),
      () => toast("The browser refused to copy", "bad"),
    );
  };
  return isSecureContext ? <IconButton icon={Copy} label={`Copy the ${what}`} onClick={copy} /> : null;
}

const toasted = new Signal<{ text: string; tone: Tone } | undefined>(undefined);

export const toast = (text: string, tone: Tone = "good") => toasted.set({ text, tone });

export function Toaster() {
  const shown = useSignal(toasted);
  useEffect(() => {
    const timer = setTimeout(() => toasted.set(undefined), shown?.tone === "good" && shown.text.length < 60 ? 3500 : 10_000);
    return () => clearTimeout(timer);
  }, [shown]);
  return (
    <div class="toaster" role="status">
      {shown && <Notice tone={shown.tone}>{shown.text}</Notice>}
    </div>
  );
}
