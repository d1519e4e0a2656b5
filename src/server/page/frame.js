// What surrounds every view: the navigation, who is signed in, the theme, and the banner for a lost server.

import { viewLink } from "./address.js";
import { link, lostAt } from "./api.js";
import { notices } from "./dialog.js";
import { fill, h, set, write } from "./dom.js";
import { freezeBanner } from "./freezes.js";
import { showKeys } from "./keys.js";
import { button } from "./parts.js";
import { may, me, signOut } from "./session.js";
import { clock } from "./words.js";

const THEME = "rollbook.theme";

export const main = h("main", { tabindex: -1 });
const navigation = h("nav", { "aria-label": "Views" });
const account = h("span", { class: "account" });
const banner = h("p", { class: "banner", role: "alert" });

function switchTheme() {
  const ofSystem = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(THEME) ?? ofSystem) === "dark" ? "light" : "dark";
  if (next === ofSystem) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, next);
  applyTheme();
}

function applyTheme() {
  set(document.documentElement, { "data-theme": localStorage.getItem(THEME) ?? false });
}

export function mountFrame() {
  applyTheme();
  const brand = h("a", { class: "brand", href: "#/" }, h("img", { src: "page/icon.svg", alt: "" }), "rollbook");
  const theme = set(button("Theme", switchTheme, "plain"), { "aria-keyshortcuts": "t" });
  const keys = set(button("Keys", showKeys, "plain wide-only"), { "aria-keyshortcuts": "?" });
  const top = h("header", { class: "top" }, brand, navigation, account, theme, keys);
  fill(document.body, top, freezeBanner, banner, main, notices);
  link.addEventListener("change", () => {
    const since = lostAt && `The server has not answered since ${clock(lostAt)}.`;
    write(banner, since ? `${since} What you see may be out of date. Trying again…` : "");
  });
}

/** @param {string} path */
export function updateFrame(path) {
  const views = [
    ["/", "Runs", "r"],
    ["/members", "Members", "f"],
    ["/runbooks", "Runbooks", "b"],
    ...(may("submit") ? [["/new", "New run", "n"]] : []),
  ];
  const links = views.map(([to, label, key]) =>
    h("a", { href: viewLink(to), "aria-keyshortcuts": key, "aria-current": to === path && "page" }, label),
  );
  fill(navigation, me && links);
  fill(
    account,
    me && h("span", { class: "quiet wide-only" }, `${me.name} · may ${me.role}`),
    me && button("Sign out", signOut, "plain"),
  );
}
