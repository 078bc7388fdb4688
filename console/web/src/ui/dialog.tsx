import { X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { useAction } from "../lib/api";
import { IconButton, Refusal } from "./parts";
import { Unsaved, useUnsaved } from "./unsaved";

export function Dialog(props: {
  title: string;
  wide?: boolean;
  /** It holds edits, so Escape, Back and the cross ask first. */
  dirty?: boolean;
  onClose: () => void;
  badge?: ComponentChildren;
  children: ComponentChildren;
}) {
  const element = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const dialog = element.current;
    const opener = document.activeElement;
    dialog?.showModal();
    return () => {
      dialog?.close();
      if (opener instanceof HTMLElement) opener.focus();
    };
  }, []);
  const [asking, setAsking] = useUnsaved(Boolean(props.dirty));
  const leave = () => (props.dirty ? setAsking(!asking) : props.onClose());
  // A browser lets a page refuse only the first of two cancels, but every key.
  useLayoutEffect(() => {
    const onKeyDown = (event: KeyboardEvent) => {
      if (event.key !== "Escape") return;
      event.preventDefault();
      leave();
    };
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  });
  return (
    <dialog ref={element} class={props.wide ? "wide" : undefined} aria-label={props.title} onCancel={props.onClose}>
      <header>
        <h2>{props.title}</h2>
        {props.badge}
        <IconButton icon={X} label="Close" onClick={leave} />
      </header>
      {asking && <Unsaved onKeep={() => setAsking(false)} onDiscard={props.onClose} />}
      {props.children}
    </dialog>
  );
}

/** Asks before an action, and stays open if it fails. Where the server allows that, a second press forces it. */
export function Confirm(props: {
  title: string;
  verb: string;
  action: (force: boolean) => Promise<unknown>;
  onClose: () => void;
  children: ComponentChildren;
}) {
  const { run, busy, error, refused } = useAction();
  const force = Boolean(refused?.forcible);
  return (
    <Dialog title={props.title} onClose={props.onClose}>
      <div class="dialog-body stack">{props.children}</div>
      <footer>
        <Refusal error={error} />
        <button type="button" autofocus onClick={props.onClose}>
          Cancel
        </button>
        <button type="button" class="danger" aria-busy={busy} onClick={() => run(() => props.action(force).then(props.onClose))}>
          {force ? `${props.verb} anyway` : props.verb}
        </button>
      </footer>
    </Dialog>
  );
}

/** The foot of a dialog that edits the form with an id. Its children come first. */
export function FormFooter(props: {
  form: string;
  verb: string;
  editable: boolean;
  busy: boolean;
  error?: string;
  onForce?: () => void;
  onClose: () => void;
  children: ComponentChildren;
}) {
  return (
    <footer>
      {props.children}
      <Refusal error={props.error} />
      <ForceButton onForce={props.onForce} />
      <button type="button" onClick={props.onClose}>
        {props.editable ? "Cancel" : "Close"}
      </button>
      {props.editable && (
        <button class="primary" form={props.form} aria-busy={props.busy}>
          {props.verb}
        </button>
      )}
    </footer>
  );
}

/** Shows only after a refusal that may be overruled. */
export function ForceButton({ onForce }: { onForce?: () => void }) {
  return onForce ? (
    <button type="button" onClick={onForce}>
      Save anyway
    </button>
  ) : null;
}
