//! A schedule: the looping run that starts another at each of its times.
//!
//! | Stage | Open work | Next stage |
//! |---|---|---|
//! | idle | | planned |
//! | planned | a timer | due |
//! | due | | idle, if the time is missed; else looking |
//! | looking | a read of the freezes and the unfinished runs | clear; idle, if the time is skipped or missed; due, to queue |
//! | clear | | starting; idle, if the time is missed by now |
//! | starting | the creation of the run, which its id makes safe to repeat | idle |

use super::{Overlap, ScheduleEvent, Scheduled, definition::Missed};
use crate::{
    permits::FreezeScope,
    prelude::*,
    run::{KindCheckpoint, Submission},
};

/// How often a queued time checks whether the earlier run has finished, and a store that failed is tried again.
const POLL_INTERVAL: Period = Period::seconds(2);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum ScheduleStage {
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
    stage: ScheduleStage,
    /// The time at hand, or else the last one.
    due: Time,
    /// True if the time that is due has waited for an earlier run, which excuses it for being late.
    is_queued: bool,
    /// The moment after which the run that is starting must not be created.
    deadline: Option<Time>,
    /// How many runs the schedule has started.
    started: usize,
}

/// When a schedule starts runs.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleStatus {
    /// Its times, as cron writes them.
    pub cron: String,
    /// The time zone of those times.
    pub time_zone: String,
    /// The time that it waits for.
    pub next: Option<Time>,
    /// The name of the runs that it starts.
    pub starts: String,
}

impl ScheduleStage {
    /// The part of the address at which the stage's work is open. The names are stored.
    fn part(self) -> Segment {
        let name = match self {
            Self::Looking => "looking",
            Self::Starting => "starting",
            _ => "waiting",
        };
        Segment::Part(name.into())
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

    fn is_done(&self, _: &Scheduled, _: Scope, _: HoldPolicy) -> bool {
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
            ScheduleEvent::Planned { due } | ScheduleEvent::Missed { kept: Some(due), .. } => {
                self.due = due;
                self.is_queued = false;
                if matches!(event, ScheduleEvent::Planned { .. }) {
                    ScheduleStage::Planned
                } else {
                    ScheduleStage::Due
                }
            }
            ScheduleEvent::Reached {} => ScheduleStage::Due,
            ScheduleEvent::Queued { .. } => {
                self.is_queued = true;
                ScheduleStage::Due
            }
            ScheduleEvent::Looking {} => ScheduleStage::Looking,
            ScheduleEvent::Cleared {} => ScheduleStage::Clear,
            ScheduleEvent::Starting { deadline } => {
                self.deadline = deadline;
                ScheduleStage::Starting
            }
            ScheduleEvent::Started { .. } => {
                self.started += 1;
                ScheduleStage::Idle
            }
            ScheduleEvent::Missed { .. } | ScheduleEvent::Skipped { .. } | ScheduleEvent::Dropped {} => {
                ScheduleStage::Idle
            }
        };
        Ok(())
    }

    fn checkpoint(&self, _: u64) -> Option<KindCheckpoint> {
        let Self { stage, due, started, .. } = *self;
        (stage == ScheduleStage::Idle).then_some(KindCheckpoint::Schedule { due, started })
    }

    fn restore(&mut self, checkpoint: &KindCheckpoint) {
        if let KindCheckpoint::Schedule { due, started } = *checkpoint {
            (self.due, self.started) = (due, started);
        }
    }

    fn status_flags(&self) -> StatusFlags {
        let busy =
            matches!(self.stage, ScheduleStage::Planned | ScheduleStage::Looking | ScheduleStage::Starting);
        StatusFlags { busy, ..StatusFlags::default() }
    }

    fn decide(&self, def: &Scheduled, scope: Scope, directive: Directive) -> Option<Decision> {
        let now = scope.run.wall_clock();
        let open = |stage: ScheduleStage, event, intent, presence| {
            Some(Decision::open(event, intent, presence).under(stage.part()))
        };
        match self.stage {
            ScheduleStage::Planned | ScheduleStage::Looking if directive.is_winding_up() => {
                Some(Decision::abandon(ScheduleEvent::Dropped {}).under(self.stage.part()))
            }
            ScheduleStage::Planned | ScheduleStage::Looking | ScheduleStage::Starting => None,
            _ if directive.stop_mode != StopMode::Continue => None,
            ScheduleStage::Idle => {
                // Counting from the last time, and not from now, shows the times that passed meanwhile as missed.
                let last = if self.due == Time::default() { now } else { self.due };
                let due = def.schedule.next_after(last)?;
                open(
                    ScheduleStage::Planned,
                    ScheduleEvent::Planned { due },
                    Intent::Alarm(due),
                    Presence::Patient,
                )
            }
            ScheduleStage::Due | ScheduleStage::Clear => {
                let (due, rules) = (self.due, &def.schedule);
                let has_deadline = rules.missed == Missed::Skip && !self.is_queued;
                let deadline = if has_deadline { Some(due + rules.grace) } else { None };
                let kept = rules.last_until(now).filter(|latest| *latest > due && !self.is_queued);
                if kept.is_some() || deadline.is_some_and(|deadline| now > deadline) {
                    Some(Decision::record(ScheduleEvent::Missed { due, kept }))
                } else if self.stage == ScheduleStage::Due {
                    open(ScheduleStage::Looking, ScheduleEvent::Looking {}, Intent::Effect, Presence::Patient)
                } else {
                    let event = ScheduleEvent::Starting { deadline };
                    open(ScheduleStage::Starting, event, Intent::Effect, Presence::Urgent)
                }
            }
        }
    }

    fn consult(&self, def: &Scheduled, scope: Scope, _: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        let (due, facts) = (self.due, scope.run);
        let run = Scheduled::run_id(facts.id, due);
        let effect_request = |_: Renderer| {
            if self.stage == ScheduleStage::Looking {
                let freezes = FreezeScope { fleet: def.definition.body.spec().lock(), broken: None };
                let unfinished = EffectRequest::Unfinished(def.definition.name.clone());
                return EffectRequest::Many(vec![EffectRequest::Freezes(freezes), unfinished]);
            }
            let uid = format!("{}{:x}", facts.uid, due.timestamp());
            let plain = Submission::new(run.clone(), uid, def.definition.clone(), facts.folder.to_owned());
            let submission = Submission {
                selection: facts.selection.clone(),
                on_behalf_of: facts.submitters.to_vec(),
                ..plain
            };
            EffectRequest::Start {
                submission: submission.into(),
                by: facts.id.into(),
                deadline: self.deadline,
            }
        };
        query.reply_with(scope, effect_request, |ending| {
            let again = Some(Conclusion::Again(POLL_INTERVAL));
            let event = match (self.stage, ending) {
                (ScheduleStage::Planned, Ending::Elapsed) => ScheduleEvent::Reached {},
                (ScheduleStage::Looking, Ending::Outcome(Outcome::Many(outcomes))) => {
                    let [Outcome::Frozen(freeze), Outcome::Listed(runs)] = &outcomes[..] else {
                        return again;
                    };
                    let is_frozen = freeze.is_some() && !def.definition.body.traits().starts_in_freeze;
                    match runs
                        .first()
                        .map(|it| it.id.clone())
                        .filter(|_| def.schedule.overlap != Overlap::Allow)
                    {
                        // With `missed: run`, one run starts for all the times once the freeze is over.
                        _ if is_frozen && def.schedule.missed == Missed::Run => return again,
                        _ if is_frozen => ScheduleEvent::Missed { due, kept: None },
                        None => ScheduleEvent::Cleared {},
                        Some(_) if self.is_queued => return again,
                        Some(unfinished) if def.schedule.overlap == Overlap::Queue => {
                            ScheduleEvent::Queued { unfinished }
                        }
                        Some(unfinished) => ScheduleEvent::Skipped { due, unfinished },
                    }
                }
                (ScheduleStage::Starting, Ending::Outcome(Outcome::Done(_))) => {
                    ScheduleEvent::Started { due, run: run.clone() }
                }
                (ScheduleStage::Starting, Ending::Outcome(Outcome::NotStarted)) => {
                    ScheduleEvent::Missed { due, kept: None }
                }
                _ => return again,
            };
            Some(Conclusion::Event(event.into()))
        })
    }
}

impl Inspect for ScheduleMachine {
    fn summary(&self, _: &Scheduled) -> KindSummary {
        KindSummary::of(self.started, self.started)
    }

    fn report(&self, def: &Scheduled, _: Scope, report: &mut Report) {
        if report.detail == Detail::All {
            report.kinds.schedule = Some(ScheduleStatus {
                cron: def.schedule.cron.clone(),
                time_zone: def.schedule.time_zone.to_string(),
                next: (self.stage == ScheduleStage::Planned).then_some(self.due),
                starts: def.definition.name.clone(),
            });
        }
    }
}
