// Modal dialogs, and the line that confirms what was done.

import { h } from "./dom.js";

const NOTICE_MS = 5000;

/**
 * Opens a dialog, which Escape closes. The focus then returns to where it was.
 * @param {string} title
 * @param {Content[]} content
 */
export function openDialog(title, ...content) {
  const dialog = h("dialog", { "aria-label": title, close: () => dialog.remove() }, h("h2", {}, title), content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

export const notices = h("div", { class: "notices", role: "status" });

/** @param {string} text */
export function notify(text) {
  const notice = h("p", {}, text);
  notices.replaceChildren(notice);
  setTimeout(() => notice.remove(), NOTICE_MS);
}
