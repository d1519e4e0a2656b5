//! A schedule: the looping run that starts another at each of its times.
//!
//! | Stage | Open | Next |
//! |---|---|---|
//! | idle | | planned |
//! | planned | a timer | due |
//! | due | | idle, if the time is missed; else looking, or clear if overlap is allowed |
//! | looking | a read of the unfinished runs | clear; idle, if the time is skipped; due, to queue |
//! | clear | | starting; idle, if the time is missed by now |
//! | starting | the creation of the run, which its id makes safe to repeat | idle |

use rollbook_engine::{Conclusion, Ending, Intent, Period, Presence, Segment, Time};
use serde::{Deserialize, Serialize};

use super::{Overlap, ScheduleEvent, Scheduled, definition::Missed};
use crate::{
    effect::{Errand, Outcome},
    kinds::contract::{Convergence, Inspect, Kind, KindSummary, Rollback},
    run::{
        Applied, Ask, Drive, Event, Holds, Move, Notes, Pace, Pulse, Purpose, Reply, Report, Scope, Stamp,
        Submission, illegal,
    },
};

/// How often a queued time looks whether the earlier run has finished, and a store that failed is tried again.
const LOOK_INTERVAL: Period = Period::seconds(2);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Stage {
    #[default]
    Idle,
    Planned,
    Due,
    Looking,
    Clear,
    Starting,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ScheduleMachine {
    stage: Stage,
    due: Time,
    /// Whether the time that is due has waited for an earlier run, which excuses it for being late.
    is_queued: bool,
    deadline: Option<Time>,
    started: usize,
}

impl Stage {
    fn part(self) -> Segment {
        Segment::Part(
            match self {
                Self::Looking => "looking",
                Self::Starting => "starting",
                _ => "waiting",
            }
            .into(),
        )
    }
}

impl Kind for ScheduleMachine {
    type Spec = Scheduled;

    fn new(_: &Scheduled) -> Self {
        Self::default()
    }

    /// A schedule is never a child.
    fn reopen(&mut self, _: &Scheduled) {}

    fn wants_lock(&self, _: &Scheduled, _: Scope) -> bool {
        true
    }

    fn is_done(&self, _: &Scheduled, _: Scope, _: Holds) -> bool {
        false
    }

    fn convergence(&self) -> Convergence {
        Convergence::Working
    }

    fn has_changed(&self, _: &Scheduled) -> bool {
        false
    }

    fn rollback(&self) -> Option<&dyn Rollback<Scheduled>> {
        None
    }

    fn apply(&mut self, _: &Scheduled, _: &[Segment], event: &Event, _: Stamp, _: &mut Notes) -> Applied {
        let Event::Schedule(event) = event else { return Err(illegal("a schedule")) };
        self.stage = match *event {
            ScheduleEvent::Planned { due } => {
                (self.due, self.is_queued) = (due, false);
                Stage::Planned
            }
            ScheduleEvent::Missed { kept: Some(kept), .. } => {
                (self.due, self.is_queued) = (kept, false);
                Stage::Due
            }
            ScheduleEvent::Reached {} => Stage::Due,
            ScheduleEvent::Queued { .. } => {
                self.is_queued = true;
                Stage::Due
            }
            ScheduleEvent::Looking {} => Stage::Looking,
            ScheduleEvent::Cleared {} => Stage::Clear,
            ScheduleEvent::Starting { deadline } => {
                self.deadline = deadline;
                Stage::Starting
            }
            ScheduleEvent::Started { .. } => {
                self.started += 1;
                Stage::Idle
            }
            ScheduleEvent::Missed { kept: None, .. }
            | ScheduleEvent::Skipped { .. }
            | ScheduleEvent::Dropped {} => Stage::Idle,
        };
        Ok(())
    }

    fn pulse(&self) -> Pulse {
        Pulse {
            busy: matches!(self.stage, Stage::Planned | Stage::Looking | Stage::Starting),
            ..Pulse::default()
        }
    }

    fn decide(&self, def: &Scheduled, scope: Scope, drive: Drive) -> Option<Move> {
        let now = scope.run.wall_clock();
        let open = |stage: Stage, event, intent, presence| {
            Some(Move::open(event, intent, presence).under(stage.part()))
        };
        match self.stage {
            Stage::Planned | Stage::Looking if drive.is_winding_up() => {
                Some(Move::abandon(ScheduleEvent::Dropped {}).under(self.stage.part()))
            }
            Stage::Planned | Stage::Looking | Stage::Starting => None,
            _ if drive.pace != Pace::Go => None,
            Stage::Idle => {
                // Counting from the last time, and not from now, shows the times that passed meanwhile as missed.
                let due =
                    def.schedule.next_after(if self.due == Time::default() { now } else { self.due })?;
                open(Stage::Planned, ScheduleEvent::Planned { due }, Intent::Alarm(due), Presence::Patient)
            }
            Stage::Due | Stage::Clear => {
                let (due, rules) = (self.due, &def.schedule);
                let deadline = (rules.missed == Missed::Skip && !self.is_queued).then(|| due + rules.grace);
                let kept = rules.last_until(now).filter(|latest| *latest > due && !self.is_queued);
                if kept.is_some() || deadline.is_some_and(|deadline| now > deadline) {
                    Some(Move::record(ScheduleEvent::Missed { due, kept }))
                } else if self.stage == Stage::Due && rules.overlap != Overlap::Allow {
                    open(Stage::Looking, ScheduleEvent::Looking {}, Intent::Effect, Presence::Patient)
                } else {
                    open(
                        Stage::Starting,
                        ScheduleEvent::Starting { deadline },
                        Intent::Effect,
                        Presence::Urgent,
                    )
                }
            }
        }
    }

    fn consult(&self, def: &Scheduled, scope: Scope, _: &[Segment], ask: Ask) -> Option<Reply> {
        if let Ask::Lookup = ask {
            return None;
        }
        let (due, whole) = (self.due, scope.run);
        let run = Scheduled::run_id(whole.id, due);
        let Ask::Conclusion(ending) = ask else {
            return Some(Reply::Errand(match self.stage {
                Stage::Looking => Errand::Unfinished(def.definition.name.clone()),
                _ => {
                    let submission = Submission {
                        id: run,
                        uid: format!("{}{:x}", whole.uid, due.timestamp()),
                        definition: def.definition.clone(),
                        folder: whole.folder.to_owned(),
                        selection: whole.selection.clone(),
                        supersede: false,
                        purpose: Purpose::Keep,
                    };
                    Errand::Start {
                        submission: submission.into(),
                        by: whole.id.into(),
                        deadline: self.deadline,
                    }
                }
            }));
        };
        let event = match (self.stage, ending) {
            (Stage::Planned, Ending::Elapsed) => Some(ScheduleEvent::Reached {}),
            (Stage::Looking, Ending::Outcome(Outcome::Listed(runs))) => {
                match runs.first().map(|run| run.id.clone()) {
                    None => Some(ScheduleEvent::Cleared {}),
                    Some(_) if self.is_queued => None,
                    Some(unfinished) if def.schedule.overlap == Overlap::Queue => {
                        Some(ScheduleEvent::Queued { unfinished })
                    }
                    Some(unfinished) => Some(ScheduleEvent::Skipped { due, unfinished }),
                }
            }
            (Stage::Starting, Ending::Outcome(Outcome::Done(_))) => Some(ScheduleEvent::Started { due, run }),
            (Stage::Starting, Ending::Outcome(Outcome::NotStarted)) => {
                Some(ScheduleEvent::Missed { due, kept: None })
            }
            _ => None,
        };
        Some(Reply::Conclusion(
            event.map_or(Conclusion::Again(LOOK_INTERVAL), |event| Conclusion::Event(event.into())),
        ))
    }
}

impl Inspect for ScheduleMachine {
    fn summary(&self, _: &Scheduled) -> KindSummary {
        KindSummary::of(self.started, self.started)
    }

    /// It has no steps, members or questions. Its next time shows among the run's timers.
    fn report(&self, _: &Scheduled, _: Scope, _: &mut Report) {}
}
