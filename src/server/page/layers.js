// Lays steps out in columns, each to the right of all that it needs.

/**
 * A place in a column: a step, or a lane in which the edges from one step pass a column.
 * @typedef {object} Slot
 * @property {PlannedStep | null} step
 * @property {string} source The name of the step, or of the one whose edges pass.
 * @property {number} column
 * @property {number} y Its middle.
 * @property {Slot[]} before The slots in the column before that lead to it.
 */

const STEP_HEIGHT = 66;
const LANE_HEIGHT = 16;
/** Steps with no edge between any of them are set in rows. */
const STEPS_IN_ROW = 5;

/**
 * The `use` step that a step is in.
 * @param {string} name
 * @param {Set<string>} known
 */
function parentOf(name, known) {
  for (let end = name.lastIndexOf("/"); end > 0; end = name.lastIndexOf("/", end - 1)) {
    if (known.has(name.slice(0, end))) return name.slice(0, end);
  }
  return undefined;
}

/**
 * The steps that are drawn right before each.
 * A child's steps follow their `use` step, and what needs that follows them.
 * @param {PlannedStep[]} steps
 */
function predecessors(steps) {
  const known = new Set(steps.map((step) => step.name));
  const needed = new Set(steps.flatMap((step) => step.needs));
  const lastIn = Map.groupBy(
    [...known].filter((name) => !needed.has(name)),
    (name) => parentOf(name, known),
  );
  /** @type {(name: string) => string[]} */
  const ends = (name) => lastIn.get(name)?.flatMap(ends) ?? [name];
  const direct = new Map(
    steps.map(({ name, needs }) => [name, needs.length ? needs.flatMap(ends) : [parentOf(name, known) ?? ""]]),
  );

  // An edge that a longer path implies would only clutter the picture.
  /** @type {Map<string, Set<string>>} */
  const ancestors = new Map();
  for (const [name, all] of direct) {
    const placed = [...new Set(all)].filter((it) => ancestors.has(it));
    const implied = new Set(placed.flatMap((it) => [...(ancestors.get(it) ?? [])]));
    direct.set(
      name,
      placed.filter((it) => !implied.has(it)),
    );
    ancestors.set(name, new Set([...implied, ...placed]));
  }
  return direct;
}

/** @param {number[]} values */
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / (values.length || 1);

/** @param {Slot} slot */
const heightOf = (slot) => (slot.step ? STEP_HEIGHT : LANE_HEIGHT);

/**
 * Puts each slot as near as it can be to those that lead to it.
 * @param {Slot[]} column
 * @param {boolean} isCentred
 */
function settle(column, isCentred) {
  for (const slot of column) slot.y = mean(slot.before.map((it) => it.y));
  const middle = mean(column.map((slot) => slot.y));
  let free = -Infinity;
  for (const slot of column.sort((a, b) => a.y - b.y)) {
    slot.y = Math.max(slot.y, free + heightOf(slot) / 2);
    free = slot.y + heightOf(slot) / 2;
  }
  const shift = isCentred ? middle - mean(column.map((slot) => slot.y)) : 0;
  for (const slot of column) slot.y += shift;
}

/** @param {PlannedStep[]} steps In an order in which they could run. */
export function layOut(steps) {
  const before = predecessors(steps);
  /** @type {Slot[][]} */
  const columns = [];
  /** Each step's own slot, and then its lanes. @type {Map<string, Slot[]>} */
  const trails = new Map();
  /** @param {Slot} slot */
  const add = (slot) => {
    columns[slot.column] ??= [];
    columns[slot.column].push(slot);
    return slot;
  };
  /** @type {(trail: Slot[], column: number) => Slot} */
  const reach = (trail, column) => {
    const [{ source, column: first }] = trail;
    while (first + trail.length <= column) {
      trail.push(add({ step: null, source, column: first + trail.length, y: 0, before: trail.slice(-1) }));
    }
    return trail[column - first];
  };
  const hasEdges = [...before.values()].some((names) => names.length > 0);
  for (const [index, step] of steps.entries()) {
    const from = (before.get(step.name) ?? []).map((name) => trails.get(name) ?? []);
    const column = hasEdges ? Math.max(0, ...from.map(([slot]) => slot.column + 1)) : index % STEPS_IN_ROW;
    const slot = { step, source: step.name, column, y: 0, before: from.map((trail) => reach(trail, column - 1)) };
    trails.set(step.name, [add(slot)]);
  }
  for (const column of columns) settle(column, hasEdges);

  const slots = columns.flat();
  const top = slots.reduce((least, slot) => Math.min(least, slot.y - heightOf(slot) / 2), 0);
  for (const slot of slots) slot.y -= top;
  const height = slots.reduce((most, slot) => Math.max(most, slot.y + heightOf(slot) / 2), 0);
  return { columns, height };
}
