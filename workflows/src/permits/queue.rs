//! The queue for permits: who goes first, whether a wait needs a person, and whether it would ever end.

use std::time::Duration;

use rollbook_engine::internal::Waiter as LockWaiter;

use super::{
    Ledger, Outside, PermitCache, PermitRequest, PermitState, all_permits_resource,
    ledger::{HeldPermit, Waiter},
};
use crate::{
    prelude::*,
    run::{flag, moment, shell_word},
};

/// How long a holder may go without a process, as in a restart, before only a person can move it on.
const HOLDER_GRACE: Duration = Duration::from_secs(15);

impl Waiter {
    /// Rollbacks go first, and then those who asked first.
    pub(super) fn rank<'a>(&self, key: &'a str) -> (bool, Time, &'a str) {
        (!self.is_rollback, self.since, key)
    }

    /// True if the waiter might be served now. One that cannot be holds up nobody behind it.
    pub(super) fn may_be_served(&self, ledger: &Ledger) -> bool {
        let is_held = |held: &HeldPermit| self.blockers.get(&held.resource()) == Some(&held.permit.since);
        self.is_ready || ledger.permits().filter(is_held).count() < self.blockers.len()
    }
}

impl HeldPermit<'_> {
    /// Who has the member out, and since when.
    pub fn describe(&self) -> String {
        let (id, run, since) = (&self.permit.id, &self.holder.run, moment(&self.permit.since));
        match (&self.permit.state, &self.holder.fleet) {
            (PermitState::Left, _) => {
                format!("run {run} has ended, and left {id} out of service with a hold since {since}")
            }
            (_, None) => format!("run {run} has {id} out of service for work by hand since {since}"),
            _ => format!("run {run} has {id} out of service since {since}"),
        }
    }

    /// What keeps the member out, in words.
    pub fn cause(&self) -> &'static str {
        match (&self.permit.state, &self.holder.fleet) {
            (PermitState::Command(_), _) => "a command has been started on it",
            (_, None) => "taken out of service by hand",
            (PermitState::Working | PermitState::Rechecking, _) => "under way",
            (PermitState::Failed, _) => "it has failed",
            (PermitState::Stranded, _) => "its run has given up on it, with a hold in force",
            (PermitState::Waiting, _) => "it waits for a person",
            (PermitState::HandingBack, _) => "the holds that it inherited are being released",
            (PermitState::Left, _) => "its run has ended, and left a hold in force",
        }
    }

    /// The command that does `verb` to the member in its holder's run.
    pub(super) fn member_command(&self, verb: &str) -> String {
        format!("rollbook {verb} {}{}", self.holder.run, flag("member", self.member))
    }

    /// The command that leads to the permit being given back.
    pub fn fix(&self) -> String {
        let (run, scope, member) = (&self.holder.run, &self.holder.scope, shell_word(self.member));
        match (&self.permit.state, &self.holder.fleet) {
            (PermitState::Left | PermitState::Stranded, _) => self.member_command("release"),
            (PermitState::Failed, _) => self.member_command("retry"),
            (_, None) if scope.is_empty() => format!("rollbook permit release {member}"),
            (_, None) => format!("rollbook permit release {member}{}", flag("scope", scope)),
            _ => format!("rollbook status {run}"),
        }
    }

    /// True if the permit will not be given back until a person acts.
    pub(super) async fn needs_person(&self, outside: &impl Outside, cache: &PermitCache) -> bool {
        let is_working = match &self.permit.state {
            PermitState::Waiting | PermitState::Stranded | PermitState::Left => return true,
            PermitState::Command(processes) => return !processes.iter().any(|it| outside.may_be_alive(it)),
            PermitState::Working | PermitState::HandingBack => true,
            PermitState::Failed | PermitState::Rechecking => false,
        };
        let Some(run) = outside.run(&self.holder.run).await else { return true };
        let undriven = cache.lasted(format!("undriven {}", self.holder.run), !run.is_driven, outside);
        undriven > HOLDER_GRACE || run.state == State::Waiting || run.state == State::Paused && !is_working
    }
}

/// One who waits for any of some locks and permits, and keeps others meanwhile.
struct Node<'a> {
    key: &'a str,
    /// The place in the queue, if it waits for permits and not for a lock.
    waiter: Option<&'a Waiter>,
    wants: Vec<&'a String>,
    keeps: BTreeSet<String>,
}

/// Why waiters keep each other waiting.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cycle {
    /// Each keeps a lock or a permit for the very work that waits, so one of them must fail.
    Deadlock,
    /// They keep the permits of members that have failed, or that must ask again after waiting for a person.
    /// A person can retry or skip those.
    StuckMembers,
}

/// Finds out whether all that the asker waits for is kept by others who wait, in the end, for each other or for the
/// asker. Only the last to ask among them is told so, since that one can free the rest.
pub(super) async fn find_cycle(
    request: &PermitRequest,
    own: &Waiter,
    ledger: &Ledger,
    outside: &impl Outside,
) -> Result<Option<Cycle>, String> {
    let lock_waiters = outside.lock_waiters().await?;
    let exists =
        |cycle: &Cycle| closes_cycle(request, own, ledger, &lock_waiters, *cycle == Cycle::StuckMembers);
    Ok([Cycle::Deadlock, Cycle::StuckMembers].into_iter().find(exists))
}

fn closes_cycle(
    request: &PermitRequest,
    own: &Waiter,
    ledger: &Ledger,
    lock_waiters: &[LockWaiter],
    counts_stuck: bool,
) -> bool {
    let kept_within = |within: &[String]| {
        let under = ledger
            .holders
            .values()
            .map(|it| &*it.run)
            .find(|run| within.contains(&all_permits_resource(run)));
        BTreeSet::from_iter(
            within.iter().cloned().chain(ledger.covering(under).iter().map(HeldPermit::resource)),
        )
    };
    let others = ledger.waiters.iter().filter(|(key, _)| **key != request.key);
    let mut nodes = Vec::new();
    for (key, waiter) in others.chain([(&request.key, own)]) {
        let stuck = ledger
            .permits()
            .filter(|it| counts_stuck && it.key == key && it.permit.state.lasts_while_holder_waits());
        let keeps = kept_within(&waiter.within).into_iter().chain(stuck.map(|it| it.resource())).collect();
        nodes.push(Node { key, waiter: Some(waiter), wants: waiter.blockers.keys().collect(), keeps });
    }
    for waiter in lock_waiters {
        let keeps = kept_within(&waiter.within);
        nodes.push(Node { key: "", waiter: None, wants: vec![&waiter.lock], keeps });
    }
    // Whoever wants something that no waiter keeps may yet be served, and then keeps nothing from the rest.
    loop {
        let (before, kept) = (nodes.len(), BTreeSet::from_iter(nodes.iter().flat_map(|it| it.keeps.clone())));
        nodes.retain(|node| !node.wants.is_empty() && node.wants.iter().all(|want| kept.contains(*want)));
        if nodes.len() == before {
            break;
        }
    }
    let Some(asker) = nodes.iter().position(|node| node.key == request.key) else { return false };
    let in_cycle =
        reachable(&nodes, asker).into_iter().filter(|&node| reachable(&nodes, node).contains(&asker));
    let last = in_cycle.filter_map(|node| Some((nodes[node].waiter?.rank(nodes[node].key), node))).max();
    last.is_some_and(|(_, node)| node == asker)
}

/// The nodes that one waits for, directly or through others.
fn reachable(nodes: &[Node], from: usize) -> BTreeSet<usize> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![from]);
    while let Some(node) = pending.pop() {
        let is_awaited =
            |other: &usize| nodes[node].wants.iter().any(|want| nodes[*other].keeps.contains(*want));
        pending.extend((0..nodes.len()).filter(is_awaited).filter(|&other| found.insert(other)));
    }
    found
}
