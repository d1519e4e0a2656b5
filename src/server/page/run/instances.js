// Joins a run's members with the instances of its groups, which have versions, and are no members while they are new.

/** How much of a spec's hash is shown. */
const VERSION_LENGTH = 7;

/** @param {string | null} hash */
export const shortVersion = (hash) => hash?.slice(0, VERSION_LENGTH) ?? "unknown";

/**
 * @param {Status} status
 * @returns {Member[]}
 */
export function withInstances({ members, groups = [], updated }) {
  if (groups.length === 0) return members;
  const keyOf = (/** @type {string | undefined} */ rollout, /** @type {string} */ id) => `${rollout}\n${id}`;
  const all = new Map(members.map((member) => [keyOf(member.rollout, member.id), member]));
  for (const { rollout, instances } of groups) {
    for (const instance of instances) {
      const { id, zone, origin, is_serving } = instance;
      const maker = origin && !origin.until ? all.get(keyOf(rollout, origin.member)) : undefined;
      /** @type {State} */
      const state = is_serving ? "succeeded" : (maker?.state ?? "pending");
      const note = maker && `new, for ${maker.id}`;
      const member = all.get(keyOf(rollout, id)) ?? { id, state, since: updated, rollout, zone, note, isNew: true };
      all.set(keyOf(rollout, id), { ...member, instance });
    }
  }
  return [...all.values()];
}
