//! Checks a run's waves and guards, from the polls that were answered and the changes that were made.

use rollbook_workflows::run::{State, Status};

use super::{Check, Checker};
use crate::{kinds, prelude::*};

/// The longest that a poll's answer takes to reach a decision.
const IN_TRANSIT: Period = Period::seconds(5);

#[derive(Default)]
pub struct WaveRecord {
    /// The guards whose last poll had no data, each with the time of the first such poll in a row.
    blind_since: BTreeMap<String, Time>,
    has_guards: bool,
    /// When each member was first admitted.
    admitted: BTreeMap<String, Time>,
    /// The members whose steps have begun.
    started: BTreeSet<String>,
    /// When each member was last changed.
    changed: BTreeMap<String, Time>,
    is_release_bad: bool,
    /// True once a person has let the run go on despite a guard.
    is_waived: bool,
}

impl Checker {
    pub fn note_guard_poll(&mut self, run: usize, guard: &str, has_data: bool, now: Time) {
        let record = self.waves.entry(run).or_default();
        record.has_guards = true;
        if has_data {
            record.blind_since.remove(guard);
        } else {
            record.blind_since.entry(guard.to_owned()).or_insert(now);
        }
    }

    pub(super) fn note_wave_change(&mut self, info: &TaskInfo, now: Time) {
        if let (Some(record), Some(member), Phase::Do, Role::Plain | Role::Reboot | Role::Terminate) =
            (self.waves.get_mut(&info.run), &info.member, info.phase, info.role)
        {
            record.changed.insert(member.clone(), now);
        }
    }

    pub(super) fn note_wave_answer(&mut self, run: usize, event: &str) {
        self.waves.entry(run).or_default().is_waived |= event == "guard_waived";
    }

    pub(super) fn note_admission(&mut self, run: usize, member: &str, now: Time) {
        self.waves.entry(run).or_default().admitted.entry(member.to_owned()).or_insert(now);
    }

    pub fn forget_bad_release(&mut self) {
        self.waves.values_mut().for_each(|record| record.is_release_bad = false);
    }

    /// Checks a task that is launched, if it is the first of a member in an update in place.
    pub fn check_wave(&mut self, info: &TaskInfo, definition: &Definition, world: &World) {
        let (Some(member), Some(fleet), Phase::Do) = (&info.member, &info.fleet, info.phase) else { return };
        // A rollback checks a member's health again, even if a crash kept its first step from being sent.
        if info.is_redo {
            return;
        }
        let facts = kinds::facts(&definition.body);
        let Some(budget) = facts.budget.filter(|_| facts.has_waves) else { return };
        let record = self.waves.entry(info.run).or_default();
        if !record.started.insert(member.clone()) {
            return;
        }
        record.is_release_bad = world.monitoring.is_release_bad;
        // If a crash kept the first attempt from being sent, the member has been under way since it was admitted.
        let admitted = record.admitted.get(member).filter(|_| info.is_later_attempt);
        let began = admitted.copied().unwrap_or(info.intended);
        let blind =
            record.blind_since.iter().find(|(_, since)| **since + IN_TRANSIT < began && !record.is_waived);
        let first_wave =
            budget.first_wave(fleet.size.unwrap_or(world.inventory.len().max(world.cluster.len())));
        let is_second_wave =
            first_wave > 0 && record.changed.len() == first_wave && record.started.len() == first_wave + 1;
        let baked = record.changed.values().max().map(|last| *last + budget.bake.unwrap_or_default());
        let fault = match blind {
            Some((guard, _)) => format!("while guard {guard} had no data"),
            None if !is_second_wave || self.is_overruled => return,
            None if baked.is_some_and(|baked| began < baked) => "before the first wave had baked".into(),
            None if record.is_release_bad && record.has_guards && !record.is_waived => {
                "after a bad release's first wave".into()
            }
            None => return,
        };
        self.violate(Check::Wave, format!("{member} was started {fault}"));
    }

    pub(super) fn check_end_of_waves(&mut self, run: usize, status: &Status) {
        let Some(record) = self.waves.get(&run).filter(|_| status.summary.state == State::Succeeded) else {
            return;
        };
        let has_bad_member =
            record.is_release_bad && status.members.iter().any(|member| member.state == State::Succeeded);
        if has_bad_member && record.has_guards && !record.is_waived && !self.is_overruled {
            self.violate(Check::Wave, "a bad release has succeeded under guards".into());
        }
    }
}
