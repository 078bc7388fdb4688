import { useEffect, useState } from "preact/hooks";
import { credential, ended, messageOf, useAction, usePoll } from "./lib/api";
import { setQuery } from "./lib/route";
import { signIn, unended } from "./lib/session";
import { useSignal } from "./lib/signal";
import { binder, submitting, TextField } from "./ui/inputs";
import { Notice, Refusal, toast } from "./ui/parts";

/** The token of a sign-in link. It is in the fragment, which no server or proxy logs. */
export function linkedToken(hash: string): string {
  return new URLSearchParams(hash.slice(1).replaceAll("+", "%2B")).get("token") ?? "";
}

/** Signs in with a link's token, and reports whether that is still under way. */
export function useLink(token: string): boolean {
  useEffect(() => {
    if (!token) return;
    signIn({ token })
      .catch((failure: unknown) => {
        if (credential.value) toast(`The link was not used, and you are still signed in: ${messageOf(failure)}`, "warn");
        else ended.set(messageOf(failure));
      })
      .finally(() => setQuery({})); // takes the token out of the address bar
  }, [token]);
  return Boolean(token);
}

export function SignIn() {
  const methods = usePoll<{ token: boolean; supabase: boolean }>("/login", 10_000);
  const [draft, setDraft] = useState({ token: "", email: "", password: "", code: "" });
  const [preferToken, setPreferToken] = useState(false);
  const reason = useSignal(ended);
  const owed = useSignal(unended).length > 0;
  const { run, busy, error } = useAction();
  const bind = binder(draft, setDraft);

  useEffect(() => {
    document.title = "Sign in · Sluice";
  }, []);

  if (!methods.path) return null;
  const byEmail = methods.data?.supabase && !preferToken;
  const submit = () =>
    run(async () => {
      if (!byEmail && !draft.token.trim()) throw new Error("the token is required");
      await signIn(byEmail ? { email: draft.email, password: draft.password, code: draft.code } : { token: draft.token });
    });
  return (
    <main class="sign-in">
      <form class="card stack" onSubmit={submitting(submit)}>
        <img src="/assets/icon.svg" alt="" />
        <h1>Sign in to Sluice</h1>
        {owed && (
          <Notice tone="warn">
            Sluice has not confirmed the sign-out, so that session still holds there. This page keeps trying while it is open.
          </Notice>
        )}
        {byEmail ? (
          <>
            <TextField label="Email" autocomplete="username" autofocus {...bind("email")} />
            <TextField label="Password" autocomplete="current-password" secret {...bind("password")} />
            <TextField
              label="Code"
              autocomplete="one-time-code"
              hint="From your authenticator app, if your account has one."
              {...bind("code")}
            />
          </>
        ) : (
          <TextField
            label="Token"
            autocomplete="current-password"
            secret
            autofocus
            hint="The http.token setting, or the one that Sluice showed at its start."
            {...bind("token")}
          />
        )}
        <Refusal error={error ?? (reason || methods.error)} />
        <button class="primary" aria-busy={busy}>
          Sign in
        </button>
        {methods.data?.supabase && methods.data.token && (
          <button type="button" class="plain" onClick={() => setPreferToken(!preferToken)}>
            {byEmail ? "Use a token instead" : "Use your email instead"}
          </button>
        )}
      </form>
    </main>
  );
}
