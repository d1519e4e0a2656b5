//! A run whose history breaks off, because a damaged store has lost the rest.
//!
//! Whatever it would do next, the lost events may have done already. So its machine is frozen as the
//! kept events left it, and nothing is started for it again: no step, no release and no undo.
//!
//! | State | Signal | Becomes |
//! |---|---|---|
//! | any | set aside | waiting, or written off if it is known to have ended |
//! | waiting | cancel | written off, with its locks and claims given back |
//! | written off | redefine | a fresh machine, with new keys |

use rollbook_engine::{Note, Refusal};

use super::{Quarantine, Run, RunEvent, Signal, Submission};
use crate::{kinds::sync::is_claim_of, prelude::*};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Quarantined {
    aside: Quarantine,
    since: Stamp,
    pub ended: Option<State>,
}

fn write_off(aside: &Quarantine, state: State) -> impl Iterator<Item = Decision> {
    let free = |lock: &String| Decision::record(RunEvent::Freed { lock: lock.clone() }).unlocking(lock);
    aside.locks.iter().map(free).chain([Decision::record(RunEvent::WrittenOff { state })])
}

/// The moves that set a run aside and drop the work that is `open`.
pub fn quarantine(aside: &Quarantine, open: &[Address], ended: Option<State>) -> Vec<Decision> {
    let dropped = open.iter().map(|at| Decision::abandon(RunEvent::Dropped {}).at(at.clone()));
    let end = ended.into_iter().flat_map(|state| write_off(aside, state));
    [Decision::record(RunEvent::SetAside(aside.clone().into()))]
        .into_iter()
        .chain(dropped)
        .chain(end)
        .collect()
}

impl Quarantined {
    pub fn validate(&self, id: &str, signal: &Signal) -> Result<Vec<Decision>, Refusal> {
        match (signal, self.ended) {
            (Signal::Move { folder }, _) => {
                Ok(vec![Decision::record(RunEvent::Moved { folder: folder.clone() })])
            }
            // A gentle cancel is another run's, which supersedes this one. No person has looked.
            (Signal::Cancel { gently: false }, None) => {
                Ok(write_off(&self.aside, State::Cancelled).collect())
            }
            // Its event numbers are used a second time, so it needs the new submission's uid to keep its keys apart.
            (Signal::Redefine(next), Some(_)) => {
                let next = Submission { id: id.to_owned(), ..(**next).clone() };
                Ok([RunEvent::Redefined(next.into()), RunEvent::Renewed {}].map(Decision::record).into())
            }
            (_, None) => Err(Refusal(format!(
                "run {id} {}, so it does nothing more; `rollbook status {id}` says what is left to you",
                self.aside.cause
            ))),
            (_, Some(state)) => {
                Err(Refusal(format!("run {id} has ended ({state}), and {}", self.aside.cause)))
            }
        }
    }

    /// Corrects the machine's report.
    pub fn amend(&self, id: &str, report: &mut Report) {
        report.questions.clear();
        if self.ended.is_some() {
            return report.holds.clear();
        }
        report.holds.iter_mut().for_each(|held| held.hold.fix = "release it by hand".into());
        let reason = format!(
            "it {} and may have done more than it shows; finish or undo its work and release its holds by hand first",
            self.aside.cause
        );
        report.add_wait(self.since, reason, vec![format!("rollbook cancel {id}")]);
    }
}

impl Run {
    /// Whether the note with this key is a claim of this run on a member of a sync.
    pub fn has_claim(&self, key: &str) -> bool {
        is_claim_of(key, &self.submission.uid)
    }

    /// Applies an event if it is about being set aside, and says whether it was.
    pub(super) fn freeze(&mut self, event: &Event, since: Stamp, notes: &mut Notes) -> bool {
        match (event, &mut self.quarantined) {
            (Event::Run(RunEvent::SetAside(aside)), _) => {
                self.quarantined = Some(Quarantined { aside: (**aside).clone(), since, ended: None }.into());
                (self.next, self.paused, self.imported, self.notifications) = Default::default();
            }
            (Event::Run(RunEvent::WrittenOff { state }), Some(quarantined)) => {
                notes.extend(quarantined.aside.claims.drain(..).map(|key| Note { key, text: None }));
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
