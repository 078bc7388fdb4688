import { useEffect, useState } from "preact/hooks";
import { ask, credential, messageOf, useAction, usePoll } from "./lib/api";
import { setQuery } from "./lib/route";
import { binder, submitting, TextField } from "./ui/inputs";
import { Refusal } from "./ui/parts";

/** The token of a sign-in link. It is in the fragment, which no server or proxy logs. */
export function linkedToken(hash: string): string {
  return new URLSearchParams(hash.slice(1).replaceAll("+", "%2B")).get("token") ?? "";
}

async function signIn(login: object) {
  credential.set((await ask<{ session: string }>("POST", "/session", login)).session);
}

export function SignIn({ token }: { token: string }) {
  const methods = usePoll<{ token: boolean; supabase: boolean }>("/login", 10_000);
  const [draft, setDraft] = useState({ token: "", email: "", password: "" });
  const [preferToken, setPreferToken] = useState(false);
  const [linkError, setLinkError] = useState<string>();
  const { run, busy, error } = useAction();
  const bind = binder(draft, setDraft);

  useEffect(() => {
    document.title = "Sign in · Sluice";
    if (!token) return;
    credential.set("");
    setQuery({}); // takes the token out of the address bar
    signIn({ token }).catch((failure: unknown) => setLinkError(messageOf(failure)));
  }, [token]);

  if (!methods.path) return null;
  const byEmail = methods.data?.supabase && !preferToken;
  const submit = () =>
    run(async () => {
      if (!byEmail && !draft.token.trim()) throw new Error("the token is required");
      await signIn(byEmail ? { email: draft.email, password: draft.password } : { token: draft.token });
    });
  return (
    <main class="sign-in">
      <form class="card stack" onSubmit={submitting(submit)}>
        <img src="/assets/icon.svg" alt="" />
        <h1>Sign in to Sluice</h1>
        {byEmail ? (
          <>
            <TextField label="Email" autocomplete="username" autofocus {...bind("email")} />
            <TextField label="Password" autocomplete="current-password" secret {...bind("password")} />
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
        <Refusal error={error ?? linkError ?? methods.error} />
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
