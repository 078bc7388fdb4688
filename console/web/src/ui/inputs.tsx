import { Search } from "lucide-preact";
import type { ComponentChildren, TargetedEvent } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { useSession } from "../lib/api";
import { count } from "../lib/format";
import { setQuery, useRoute } from "../lib/route";

interface Bound<T> {
  value: T;
  onChange: (value: T) => void;
}

/** Binds the fields of a form's draft to its inputs. */
export function binder<D>(draft: D, setDraft: (draft: D) => void) {
  return <K extends keyof D & string>(name: K) => ({
    name,
    value: draft[name],
    onChange: (value: D[K]) => setDraft({ ...draft, [name]: value }),
  });
}

export function submitting(action: () => void) {
  return (event: Event) => {
    event.preventDefault();
    action();
  };
}

/** The line under a field. An error takes the place of its usual text. */
export function Hint(props: { id?: string; error?: string; children?: ComponentChildren }) {
  return (
    <p id={props.id} class={props.error ? "hint invalid" : "hint"} role={props.error ? "alert" : undefined}>
      {props.error ?? props.children}
    </p>
  );
}

interface TextProps extends Bound<string> {
  label: string;
  name: string;
  hint?: ComponentChildren;
  error?: string;
  placeholder?: string;
  mono?: boolean;
  rows?: number;
  autofocus?: boolean;
  secret?: boolean;
  autocomplete?: string;
  onPaste?: (text: string) => void;
}

export function TextField(props: TextProps) {
  const id = useId();
  const common = {
    id,
    name: props.name,
    value: props.value,
    placeholder: props.placeholder,
    class: props.mono ? "mono" : undefined,
    autofocus: props.autofocus,
    autocomplete: props.autocomplete ?? "off",
    autocapitalize: "off" as const,
    spellcheck: false,
    "aria-invalid": Boolean(props.error),
    "aria-describedby": `${id}-hint`,
    onPaste: (event: ClipboardEvent) => props.onPaste?.(event.clipboardData?.getData("text") ?? ""),
    onInput: (event: TargetedEvent<HTMLInputElement | HTMLTextAreaElement>) => props.onChange(event.currentTarget.value),
  };
  return (
    <div class="field">
      <label for={id}>{props.label}</label>
      {props.rows ? (
        <textarea {...common} rows={props.rows} />
      ) : props.secret ? (
        <input {...common} type="password" />
      ) : (
        <input {...common} type="text" />
      )}
      <Hint id={`${id}-hint`} error={props.error}>
        {props.hint}
      </Hint>
    </div>
  );
}

/** A bare input for a value that is tidied as it is stored. It shows what is typed for as long as it has the focus. */
export function BareInput(props: Bound<string> & { label: string; placeholder?: string; list?: string }) {
  const [typed, setTyped] = useState<string>();
  return (
    <input
      type="text"
      class="mono"
      aria-label={props.label}
      placeholder={props.placeholder}
      list={props.list}
      autocomplete="off"
      autocapitalize="off"
      spellcheck={false}
      value={typed ?? props.value}
      onBlur={() => setTyped(undefined)}
      onInput={(event) => {
        setTyped(event.currentTarget.value);
        props.onChange(event.currentTarget.value);
      }}
    />
  );
}

export function Select(props: Bound<string> & { label: string; options: Options }) {
  return (
    <select aria-label={props.label} value={props.value} onChange={(event) => props.onChange(event.currentTarget.value)}>
      {props.options.map(([value, label]) => (
        <option key={value} value={value}>
          {label}
        </option>
      ))}
    </select>
  );
}

/** Each option is its value, its label, and what it means. */
export type Options = readonly (readonly [string, string, string?])[];

export function Choice(props: Bound<string> & { label: string; name: string; options: Options; quiet?: boolean; error?: string }) {
  return (
    <fieldset class="field">
      <legend class={props.quiet ? "unseen" : undefined}>{props.label}</legend>
      <div class="segments">
        {props.options.map(([value, label]) => (
          <label key={value}>
            <input type="radio" name={props.name} value={value} checked={value === props.value} onChange={() => props.onChange(value)} />
            {label}
          </label>
        ))}
      </div>
      <Hint error={props.error}>{props.options.find(([value]) => value === props.value)?.[2]}</Hint>
    </fieldset>
  );
}

export function Switch(props: Bound<boolean> & { label: string; name?: string; quiet?: boolean; disabled?: boolean }) {
  return (
    <label class="switch">
      <input
        type="checkbox"
        role="switch"
        name={props.name}
        checked={props.value}
        disabled={props.disabled}
        onChange={() => props.onChange(!props.value)}
      />
      <span class={props.quiet ? "unseen" : undefined}>{props.label}</span>
    </label>
  );
}

export function FilterChip(props: { label: string; on: boolean; onClick: () => void; count?: number; title?: string }) {
  return (
    <button type="button" class="filter" aria-pressed={props.on} title={props.title} onClick={props.onClick}>
      {props.label} {props.count !== undefined && <b>{count(props.count)}</b>}
    </button>
  );
}

/** Edits the q of the address. The slash key leads to it. */
export function SearchBox({ label }: { label: string }) {
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => {
    const focus = (event: KeyboardEvent) => {
      if (event.key !== "/" || (event.target instanceof Element && event.target.closest("input, textarea, dialog"))) return;
      event.preventDefault();
      input.current?.select();
    };
    addEventListener("keydown", focus);
    return () => removeEventListener("keydown", focus);
  }, []);
  return (
    <div class="search">
      <Search />
      <input
        ref={input}
        type="search"
        aria-label={label}
        placeholder={label}
        spellcheck={false}
        value={useRoute().query("q")}
        onInput={(event) => setQuery({ q: event.currentTarget.value })}
      />
      <kbd aria-hidden="true">/</kbd>
    </div>
  );
}

/** The bridge that the address names, or the first. */
export function useBridge(): string {
  const { bridges } = useSession();
  return useRoute().query("bridge") || (bridges[0] ?? "");
}

export function BridgePicker() {
  const { bridges } = useSession();
  const bridge = useBridge();
  if (bridges.length < 2) return null;
  return (
    <select aria-label="Bridge" value={bridge} onChange={(event) => setQuery({ bridge: event.currentTarget.value, topic: "" })}>
      {bridges.map((name) => (
        <option key={name}>{name}</option>
      ))}
    </select>
  );
}
