import { Gauge, ListTree, LogOut, Monitor, Moon, Plug, Route, Sun } from "lucide-preact";
import { useLayoutEffect } from "preact/hooks";
import { ClientsScreen } from "./clients/screen";
import { credential, SessionContext, useLast, usePoll, useSession } from "./lib/api";
import { useRoute } from "./lib/route";
import { signOut } from "./lib/session";
import { stored, useSignal } from "./lib/signal";
import type { Overview, Session } from "./lib/types";
import { OverviewScreen } from "./overview/screen";
import { verdictOf } from "./overview/verdict";
import { PoliciesScreen } from "./policies/screen";
import { linkedToken, SignIn, useLink } from "./signin";
import { TopicsScreen } from "./topics/screen";
import { IconButton, Notice, Toaster } from "./ui/parts";

const themes = {
  system: { icon: Monitor, next: "dark" },
  dark: { icon: Moon, next: "light" },
  light: { icon: Sun, next: "system" },
} as const;
const chosenTheme = stored<keyof typeof themes>("sluice.theme", "system");

const places = [
  { path: "/", label: "Overview", icon: Gauge, at: /^\/$/ },
  { path: "/topics", label: "Topics", icon: ListTree, at: /^\/topics/ },
  { path: "/policies", label: "Policies", icon: Route, at: /^\/(policies|rewrites|access|history|try)/ },
  { path: "/clients", label: "Clients", icon: Plug, at: /^\/clients/ },
];

export function App() {
  const theme = useSignal(chosenTheme);
  const signedIn = useSignal(credential);
  const following = useLink(linkedToken(useRoute().hash));
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme;
  }, [theme]);
  if (following) return null;
  return signedIn ? <SignedIn key={signedIn} /> : <SignIn />;
}

function SignedIn() {
  const polled = usePoll<Session>("/session", 5000);
  const session = useLast(polled.data);
  if (!session)
    return polled.error ? (
      <main class="sign-in">
        <Notice tone="bad">{polled.error}</Notice>
      </main>
    ) : null;
  return (
    <SessionContext.Provider value={session}>
      <Shell />
      <Toaster />
    </SessionContext.Provider>
  );
}

function Shell() {
  const { path } = useRoute();
  const session = useSession();
  const theme = useSignal(chosenTheme);
  const overview = usePoll<Overview>("/overview");
  const { status, policies } = overview.data ?? {};
  const verdict = verdictOf(overview);
  return (
    <div class="shell">
      <a class="brand" href="/">
        <img src="/assets/icon.svg" alt="" /> Sluice
      </a>
      <nav aria-label="Screens">
        {places.map((place) => (
          <a key={place.path} href={place.path} aria-current={place.at.test(path) ? "page" : undefined}>
            <place.icon /> {place.label}
            {place.path === "/policies" && Boolean(policies?.counts.error) && (
              <b class="badge" title="Policies in error">
                {policies?.counts.error}
              </b>
            )}
          </a>
        ))}
      </nav>
      <div class="account">
        <a class={`pulse ${verdict.tone}`} href="/">
          {verdict.word}
        </a>
        <div class="who" title={`Org ${session.org_id}`}>
          <b>{session.user === "token" ? "Token" : session.user}</b>
          <span>
            {session.admin ? "Admin" : "Read only"} · {session.version}
          </span>
        </div>
        <IconButton icon={themes[theme].icon} label={`Theme: ${theme}`} onClick={() => chosenTheme.set(themes[theme].next)} />
        <IconButton icon={LogOut} label="Sign out" onClick={() => void signOut()} />
      </div>
      <main>
        {path === "/" ? (
          <OverviewScreen status={status} verdict={verdict} />
        ) : path === "/topics" ? (
          <TopicsScreen status={status} policies={policies} />
        ) : path === "/clients" ? (
          <ClientsScreen />
        ) : (
          <PoliciesScreen summary={policies} />
        )}
      </main>
    </div>
  );
}
