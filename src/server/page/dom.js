// Making and updating elements. Strings only ever become text nodes and attribute values.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => void)>} Attributes */

/**
 * @param {Content} content
 * @returns {(Node | string)[]}
 */
function flatten(content) {
  if (Array.isArray(content)) return content.flatMap(flatten);
  return content ? [content] : [];
}

/**
 * Sets the attributes that differ. `false` removes one, and a function listens for the event that it is named after.
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 */
export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    const text = value === true ? "" : String(value);
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === false || value === undefined) element.removeAttribute(name);
    else if (element.getAttribute(name) !== text) element.setAttribute(name, text);
  }
  return element;
}

/**
 * @param {Element} parent
 * @param {Content[]} content
 */
export function fill(parent, ...content) {
  parent.replaceChildren(...flatten(content));
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
export function h(tag, attributes = {}, ...content) {
  const element = set(document.createElement(tag), attributes);
  element.append(...flatten(content));
  return element;
}

/**
 * @param {"svg" | "path"} tag
 * @param {Attributes} attributes
 */
export function svg(tag, attributes) {
  return set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
}

/**
 * @param {Element} element
 * @param {string} text
 */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Sets styles through the object model, which the content security policy allows.
 * @param {HTMLElement} element
 * @param {Record<string, string>} styles
 */
export function styled(element, styles) {
  for (const [name, value] of Object.entries(styles)) element.style.setProperty(name, value);
  return element;
}

/** @type {WeakMap<Element, string>} */
const drawn = new WeakMap();

/**
 * Refills an element if what it shows has changed. The focus returns to the control with the same words.
 * @param {Element} parent
 * @param {unknown} shown
 * @param {() => Content} build
 */
export function redraw(parent, shown, build) {
  const signature = JSON.stringify([shown]);
  if (drawn.get(parent) === signature) return;
  drawn.set(parent, signature);
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  fill(parent, build());
  if (!focused || focused.isConnected) return;
  const twins = [...parent.querySelectorAll(focused.localName)];
  const twin = twins.find((it) => it.textContent === focused.textContent);
  if (twin instanceof HTMLElement) twin.focus({ preventScroll: true });
}

/** @type {WeakMap<Element, Map<unknown, HTMLElement>>} */
const listed = new WeakMap();

/**
 * Gives an element one child for each item. A child lasts as long as its key, and so do focus and selection in it.
 * @template T
 * @param {Element} parent
 * @param {T[]} items
 * @param {(item: T) => unknown} keyOf
 * @param {(item: T) => HTMLElement} create
 * @param {(child: HTMLElement, item: T) => void} [update]
 */
export function keyed(parent, items, keyOf, create, update) {
  const before = listed.get(parent) ?? new Map();
  const after = new Map();
  for (const item of items) {
    const key = keyOf(item);
    const child = before.get(key) ?? create(item);
    update?.(child, item);
    after.set(key, child);
  }
  for (const [key, child] of before) if (!after.has(key)) child.remove();
  let next = parent.firstChild;
  for (const child of after.values()) {
    if (child === next) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
  listed.set(parent, after);
}
