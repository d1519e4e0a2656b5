// The slider that shows the run as it stood at any event.

import { h, set, write } from "../dom.js";
import { button } from "../parts.js";
import { clock, number, sentence } from "../words.js";

/**
 * @param {import("./scene.js").Scene} scene
 * @returns {import("./scene.js").Part}
 */
export function slider({ feed }) {
  const position = () => feed.at ?? feed.head;
  /** @param {number | null} seq */
  const move = (seq) => {
    feed.goTo(seq !== null && seq < feed.head ? seq : null);
    update();
  };
  const range = h("input", { type: "range", "aria-label": "Event", input: () => move(range.valueAsNumber) });
  const back = button("‹", () => move(position() - 1));
  const forth = button("›", () => move(position() + 1));
  const now = set(
    button("Back to now", () => move(null), "primary"),
    { "aria-keyshortcuts": "l" },
  );
  set(back, { "aria-label": "Event before", "aria-keyshortcuts": "[" });
  set(forth, { "aria-label": "Event after", "aria-keyshortcuts": "]" });
  const [where, what] = [h("strong"), h("span", { class: "quiet" })];
  const element = h(
    "section",
    { class: "slider", "aria-label": "Time" },
    h("div", { class: "row" }, back, range, forth),
    h("p", {}, where, " ", what),
    now,
  );

  function update() {
    const isPast = feed.at !== null;
    const line = feed.line(position());
    const words = isPast ? `At event ${number(position())} of ${number(feed.head)}` : `Now, event ${number(feed.head)}`;
    set(range, { min: feed.first, max: feed.head, "aria-valuetext": words });
    range.valueAsNumber = position();
    set(element, { "data-past": isPast, "aria-busy": String(isPast && feed.status?.seq !== feed.at) });
    now.hidden = !isPast;
    write(where, words);
    write(what, line ? `${clock(line.time)} ${sentence(line)}` : "");
  }

  return { element, update };
}
