// The token, and who the server says that it belongs to.

const KEY = "rollbook.token";
/** Every tab shares this mark, and a tab's token counts only while it lasts. So to sign out ends them all. */
const MARK = "rollbook.session";
const UNANSWERED = "rollbook.unanswered.";
const ROLES = ["read", "run", "operate", "submit"];

/** @type {{ name: string, role: Role } | null} */
export let me = null;

/** Fires `end` when the token is given up or replaced, with the reason as its detail. */
export const session = new EventTarget();

export function token() {
  if (sessionStorage.getItem(MARK) !== localStorage.getItem(MARK)) sessionStorage.clear();
  return sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
}

/**
 * @param {string} value
 * @param {boolean} outlivesTab
 */
export function keepToken(value, outlivesTab) {
  const mark = localStorage.getItem(MARK) ?? String(Math.random());
  for (const storage of [localStorage, sessionStorage]) storage.setItem(MARK, mark);
  sessionStorage.setItem(KEY, value);
  if (outlivesTab) localStorage.setItem(KEY, value);
  end("");
}

/** @param {NonNullable<typeof me>} who */
export function signedIn(who) {
  me = who;
}

/** @param {string} reason */
function end(reason) {
  me = null;
  session.dispatchEvent(new CustomEvent("end", { detail: reason }));
}

/** Gives up every token that this browser has for the server. */
export function signOut() {
  const unanswered = Object.keys(localStorage).filter((key) => key.startsWith(UNANSWERED));
  for (const key of [KEY, MARK, ...unanswered]) localStorage.removeItem(key);
  sessionStorage.clear();
  end("");
}

/**
 * Gives up a token that the server has refused. Other tabs may have good ones.
 * @param {string} reason
 */
export function dropToken(reason) {
  if (localStorage.getItem(KEY) === token()) localStorage.removeItem(KEY);
  sessionStorage.clear();
  end(reason);
}

for (const event of ["storage", "pageshow"]) {
  addEventListener(event, () => me && !token() && end(""));
}

/**
 * The key in `localStorage` for the id of a submission whose answer this person has not seen.
 * @param {string} name The name of its definition.
 */
export const unansweredKey = (name) => `${UNANSWERED}${me?.name} ${name}`;

/** @param {Role} role */
export const may = (role) => me !== null && ROLES.indexOf(me.role) >= ROLES.indexOf(role);
