// The token, and who the server says that it belongs to.

const KEY = "rollbook.token";
const ROLES = ["read", "run", "operate", "submit"];

/** @type {{ name: string, role: Role } | null} */
export let me = null;

/** Fires `end` when the token is given up, with the reason as its detail. */
export const session = new EventTarget();

export const token = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

/**
 * @param {string} value
 * @param {boolean} outlivesTab
 */
export function keepToken(value, outlivesTab) {
  me = null;
  sessionStorage.setItem(KEY, value);
  if (outlivesTab) localStorage.setItem(KEY, value);
}

/** @param {NonNullable<typeof me>} who */
export function signedIn(who) {
  me = who;
}

export function signOut(reason = "") {
  me = null;
  if (localStorage.getItem(KEY) === token()) localStorage.removeItem(KEY);
  sessionStorage.removeItem(KEY);
  session.dispatchEvent(new CustomEvent("end", { detail: reason }));
}

/** @param {Role} role */
export const may = (role) => me !== null && ROLES.indexOf(me.role) >= ROLES.indexOf(role);
