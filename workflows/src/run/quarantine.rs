//! Quarantine: a run whose history breaks off, because a damaged store has lost the rest.
//!
//! The lost events may already have done whatever the run would do next. So its machine stays as the remaining events
//! left it, and nothing is started for it again: no step, no release and no undo.
//!
//! | State | [`Signal`] | Becomes |
//! |---|---|---|
//! | any | `SetAside` | quarantined; also ended, if the run is known to have ended |
//! | quarantined | `Cancel` | ended (`WrittenOff`), with its locks and claims given back |
//! | ended | `Redefine` | a fresh machine, with new keys |

use super::{Quarantine, Run, Signal};
use crate::{
    kinds::{budget::StandingBudget, sync::is_claim_of},
    permits::{budget_notes, is_note_of},
    prelude::*,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Quarantined {
    quarantine: Quarantine,
    since: Stamp,
    pub ended: Option<State>,
}

fn write_off(quarantine: &Quarantine, state: State) -> impl Iterator<Item = Decision> {
    let free = |lock: &String| Decision::record(RunEvent::Freed { lock: lock.clone() }).unlocking(lock);
    quarantine.locks.iter().map(free).chain([Decision::record(RunEvent::WrittenOff { state })])
}

/// The decisions that quarantine a run and abandon the work that is `open`.
pub fn quarantine(quarantine: &Quarantine, open: &[Address], ended: Option<State>) -> Vec<Decision> {
    let dropped = open.iter().map(|at| Decision::abandon(RunEvent::Dropped {}).at(at.clone()));
    let end = ended.into_iter().flat_map(|state| write_off(quarantine, state));
    let first = Decision::record(RunEvent::SetAside(quarantine.clone().into()));
    std::iter::once(first).chain(dropped).chain(end).collect()
}

impl Quarantined {
    pub fn validate(&self, id: &str, signal: &Signal) -> Result<Vec<Decision>, Refusal> {
        let cause = &self.quarantine.cause;
        match (signal, self.ended) {
            (Signal::Move { folder }, _) => {
                Ok(vec![Decision::record(RunEvent::Moved { folder: folder.clone() })])
            }
            // Only a person may end the run. A gentle cancel comes from another run that supersedes this one.
            (Signal::Cancel { gently: false }, None) => {
                Ok(write_off(&self.quarantine, State::Cancelled).collect())
            }
            // The lost events' numbers are used again, so the new submission's uid must keep the keys apart.
            (Signal::Redefine(next), Some(_)) => {
                let next = Submission { id: id.to_owned(), ..(**next).clone() };
                Ok([RunEvent::Redefined(next.into()), RunEvent::Renewed {}].map(Decision::record).into())
            }
            (_, None) => Err(Refusal(format!(
                "run {id} {cause}, so it cannot continue; `rollbook status {id}` says what \
                 you must do by hand"
            ))),
            (_, Some(state)) => Err(Refusal(format!("run {id} has ended ({state}), and {cause}"))),
        }
    }

    /// Replaces the questions in the machine's report, since none can be answered, with what a person must do by
    /// hand.
    pub fn amend(&self, id: &str, report: &mut Report) {
        report.questions.clear();
        if self.ended.is_some() {
            return report.holds.clear();
        }
        report.holds.iter_mut().for_each(|held| held.hold.fix = "release it by hand".into());
        let reason = format!(
            "it {} and may have done more than it shows; finish or undo its work and release its holds by hand first",
            self.quarantine.cause
        );
        report.add_wait(self.since, reason, vec![format!("rollbook cancel {id}")]);
    }
}

impl Run {
    /// Whether the note with this key is a claim of this run on a member of a sync, one of its permits, or its budget.
    pub fn has_claim(&self, key: &str) -> bool {
        let budget = StandingBudget::of(self.definition()).map(|budget| budget_notes(&budget.name).all());
        is_claim_of(key, &self.submission.uid)
            || is_note_of(key, &self.submission.uid)
            || budget.is_some_and(|keys| keys.iter().any(|it| it == key))
    }

    /// Applies an event if it concerns the quarantine. Returns false if the run must apply it as usual.
    pub(super) fn apply_quarantine(&mut self, event: &Event, since: Stamp, notes: &mut Notes) -> bool {
        match (event, &mut self.quarantined) {
            (Event::Run(RunEvent::SetAside(quarantine)), _) => {
                self.quarantined =
                    Some(Quarantined { quarantine: (**quarantine).clone(), since, ended: None }.into());
                self.next = None;
                self.paused = None;
                self.imported = None;
                self.notifications = Default::default();
            }
            (Event::Run(RunEvent::WrittenOff { state }), Some(quarantined)) => {
                notes.extend(quarantined.quarantine.claims.drain(..).map(|key| Note { key, text: None }));
                quarantined.ended = Some(*state);
            }
            (Event::Run(RunEvent::Dropped {} | RunEvent::Freed { .. }), Some(_)) => {}
            (Event::Run(RunEvent::Renewed {}), Some(_)) if self.next.is_some() => {
                self.quarantined = None;
                return false;
            }
            _ => return false,
        }
        true
    }
}
