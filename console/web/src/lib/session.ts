import { ask, credential, ended, Refused } from "./api";
import { stored } from "./signal";

const retryEvery = 3000;
const maxUnended = 20;

/** Sessions that were signed out of here, and that the server has yet to hear of. */
export const unended = stored<string[]>("sluice.signouts", []);

async function end(session: string) {
  try {
    await ask("DELETE", "/session", undefined, session);
  } catch (error) {
    if (!(error instanceof Refused && error.status === 401)) return;
  }
  unended.set(unended.value.filter((other) => other !== session));
}

const endAll = () => unended.value.forEach((session) => void end(session));
endAll();
setInterval(endAll, retryEvery);

export async function signOut() {
  const session = credential.value;
  if (!session) return;
  unended.set([...unended.value, session].slice(-maxUnended));
  ended.set("");
  credential.set("");
  await end(session);
}

/** Leaves the session that is open as it is, unless the sign-in succeeds. */
export async function signIn(login: object) {
  const { session } = await ask<{ session: string }>("POST", "/session", login, "");
  void signOut();
  credential.set(session);
}
