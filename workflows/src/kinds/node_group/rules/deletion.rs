//! Machines that are replaced because of their age, or by chance.

use rollbook_engine::{Period, Time};
use sha2::{Digest, Sha256};

use super::node::NodeState;

const SWEEP: Period = Period::seconds(15 * 60);

/// The oldest tenth of the candidates that have reached `age`. `last` is when a machine was last picked.
pub fn preemptible<'a>(
    nodes: &[NodeState],
    candidates: &[&'a NodeState],
    age: Period,
    last: Option<Time>,
    now: Time,
) -> Vec<&'a NodeState> {
    let ready = nodes.iter().filter(|node| node.is_ready).count();
    if ready * 10 < nodes.len() * 9 || last.is_some_and(|last| now < last + SWEEP) {
        return Vec::new();
    }
    let mut old: Vec<&NodeState> =
        candidates.iter().copied().filter(|node| now >= node.created + age).collect();
    old.sort_by_key(|node| node.created);
    old.truncate((old.len() / 10).max(1));
    old
}

/// The node that chaos deletes in this minute, if any. The same seed and minute always give the same node.
pub fn chaos<'a>(
    seed: &str,
    candidates: &[&'a NodeState],
    period_minutes: u32,
    last: Option<Time>,
    now: Time,
) -> Option<&'a NodeState> {
    let minute = |time: Time| time.timestamp().div_euclid(60);
    let draw = |purpose: &str, sides: usize| {
        let digest = Sha256::digest(format!("{seed} {} {purpose}", minute(now)));
        let number = digest.iter().take(8).fold(0u64, |number, byte| number << 8 | u64::from(*byte));
        number.checked_rem(sides as u64)
    };
    let fires =
        last.is_none_or(|last| minute(last) < minute(now)) && draw("fire", period_minutes as usize)? == 0;
    if fires { candidates.get(draw("victim", candidates.len())? as usize).copied() } else { None }
}
