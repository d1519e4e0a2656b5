// The history, oldest first: its latest events, or those that a search of all of it finds.

import { complaint } from "../api.js";
import { h, keyed, write } from "../dom.js";
import { arrowKeys } from "../keys.js";
import { PAGE } from "../limits.js";
import { paced } from "../pace.js";
import { alertBox, button, card } from "../parts.js";
import { clock } from "../words.js";
import { Search } from "./search.js";

/** @type {[RegExp, State][]} */
const TONES = [
  [/_(failed|failing|rejected|refused|expired)$/, "failed"],
  [/_(unknown|waiting|paused|blocked|busy)$/, "waiting"],
  [/^(run|member)_succeeded$|_approved$/, "succeeded"],
];

/**
 * Who asked for an event and why, if a person did.
 * @param {Line} line
 */
export const byline = ({ by, reason }) => by && h("em", {}, ` by ${by}${reason ? `: ${reason}` : ""}`);

/**
 * @param {import("./scene.js").Scene} scene
 * @param {AbortSignal} signal
 * @returns {import("./scene.js").Part}
 */
export function history(scene, signal) {
  const { feed } = scene;
  /** Null while the latest events are shown. @type {Search | null} */
  let search = null;
  /** @type {Line[]} */
  let shown = [];

  const problem = alertBox();
  const read = async () => {
    if (!search || !feed.status) return;
    const { after, isReady } = search;
    await search.advance(feed.head, signal);
    write(problem, "");
    if (search?.after !== after || !isReady) scene.changed();
  };
  const reading = paced(signal, read, { failed: (error) => write(problem, complaint(error)) });
  /** @param {Search | null} next */
  const begin = (next) => {
    search = next;
    reading.hurry();
    scene.changed();
  };

  const words = h("input", {
    type: "search",
    placeholder: "Search the history",
    "aria-label": "Search the history",
    "aria-keyshortcuts": "/",
    value: scene.filters.search,
    input: () => searchFor(words.value.trim()),
  });
  /** @param {string} text */
  const searchFor = (text) => {
    scene.filters.search = text;
    begin(text ? new Search(feed.run, { search: text }, 0, PAGE) : null);
  };
  searchFor(scene.filters.search);
  const showEarlier = () => begin(new Search(feed.run, {}, Math.max(0, shown[0].seq - 1 - PAGE), shown.length + PAGE));
  const showLater = () => {
    if (search) search.wanted += PAGE;
    reading.hurry();
  };
  const [earlier, later] = [
    button("Show earlier events", showEarlier, "link"),
    button("Show later events", showLater, "link"),
  ];
  const [list, none] = [h("ol"), h("p", { class: "quiet" })];
  const box = arrowKeys(h("div", { class: "log" }, list), "Events");

  /** @param {Line} line */
  const row = (line) =>
    h(
      "li",
      {
        "data-state":
          line.question && line.type.endsWith("_started") ? "waiting" : TONES.find(([it]) => it.test(line.type))?.[1],
      },
      h(
        "button",
        {
          type: "button",
          class: "link",
          tabindex: -1,
          title: "Show the run as it stood then",
          click: () => feed.goTo(line.seq),
        },
        String(line.seq),
      ),
      h("time", { datetime: line.time }, clock(line.time)),
      h(
        "span",
        {},
        line.member && [h("b", {}, line.member), " "],
        line.step && [h("b", {}, line.step), " "],
        line.message,
        byline(line),
      ),
    );

  return {
    element: card("History", words, problem, earlier, box, none, later),
    update(status) {
      if (search) reading.poke();
      if (search && !search.isReady) return;
      const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 8;
      const isFiltered = Boolean(search?.filter.search);
      // Someone who has scrolled up is reading, so no line is taken from under them.
      const kept = isAtEnd ? -PAGE : feed.lines.findIndex((line) => line.seq === shown[0]?.seq);
      shown = search
        ? search.lines.filter((line) => isFiltered || line.seq <= status.seq)
        : feed.lines.slice(kept === -1 ? -PAGE : kept);
      keyed(list, shown, (line) => line.seq, row);
      if (isAtEnd && !search) box.scrollTop = box.scrollHeight;
      earlier.hidden = isFiltered || !(shown[0]?.seq > feed.first);
      later.hidden = !search?.isShortOf(isFiltered ? feed.head : status.seq);
      write(none, isFiltered && shown.length === 0 ? "No event matches." : "");
    },
  };
}
