//! The machine of permits that are taken by hand.
//!
//! | Stage | The permits | Next |
//! |---|---|---|
//! | asking | are asked for, all at once | held; after a wait, granted; the run fails if it cannot wait |
//! | granted, offered | wait for the command line, which may have died meanwhile | running or held, or they go back after a minute |
//! | running | cover the command | they go back if it succeeds, and are otherwise held |
//! | held | stay until they are released | the run ends with the last |

use super::{HandEvent, HandPermit, PermitOrder};
use crate::{
    permits::{ChangeState, Holder, MemberList, Need, PermitEvent, PermitState, Permits, Want},
    prelude::*,
    run::{MemberStatus, Signal},
};

const TIME_TO_START: Period = Period::seconds(60);

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum HandStage {
    #[default]
    Asking,
    Granted,
    Offered,
    Running,
    Held,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HandPermitMachine {
    permits: Permits,
    stage: HandStage,
    /// The event with which it entered that stage.
    since: Stamp,
    /// Why the run is to end as failed.
    failure: Option<String>,
}

impl HandPermit {
    fn want(&self) -> Want {
        Want { need: Need::Take, members: self.members.clone(), ..Want::default() }
    }
}

impl HandPermitMachine {
    fn held(&self) -> Vec<String> {
        self.permits.held().keys().cloned().collect()
    }

    fn set(&mut self, members: &[String], state: Option<PermitState>, stamp: Stamp, notes: &mut Notes) {
        members.iter().for_each(|id| self.permits.set(id, id, state.clone(), stamp, notes));
    }

    fn give_back(&mut self, members: &[String], stamp: Stamp, notes: &mut Notes) {
        let state = if self.failure.is_some() { State::Failed } else { State::Succeeded };
        for id in members.iter().filter(|_| matches!(self.stage, HandStage::Running | HandStage::Held)) {
            self.permits.note_change(id, ChangeState::Ended(state), stamp, notes);
        }
        self.set(members, None, stamp, notes);
    }

    /// The decision for an event that may end the wait for the command to start.
    fn record(&self, event: HandEvent) -> Decision {
        if self.stage == HandStage::Offered { Decision::abandon(event) } else { Decision::record(event) }
    }
}

impl Kind for HandPermitMachine {
    type Spec = HandPermit;

    fn new(_: &HandPermit) -> Self {
        Self::default()
    }

    fn apply(
        &mut self,
        def: &HandPermit,
        _: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        let held = self.held();
        let stage = match event {
            Event::Permit(event) => {
                let list = || MemberList::encode(def.members.iter().map(|id| (id.into(), Vec::new())));
                self.permits.apply(event, stamp, notes, list);
                let PermitEvent::Taken { members } = event else { return Ok(()) };
                let is_offered = def.program.is_some() || def.must_confirm;
                self.set(
                    members,
                    Some(if is_offered { PermitState::Working } else { PermitState::Waiting }),
                    stamp,
                    notes,
                );
                if is_offered { HandStage::Granted } else { HandStage::Held }
            }
            Event::Hand(HandEvent::Confirmed {}) => {
                self.set(&held, Some(PermitState::Waiting), stamp, notes);
                HandStage::Held
            }
            Event::Hand(HandEvent::Offered {}) => HandStage::Offered,
            Event::Hand(HandEvent::Lapsed {}) => {
                self.give_back(&held, stamp, notes);
                self.failure =
                    Some("the process that asked for the permits had gone when they were granted".into());
                HandStage::Held
            }
            Event::Hand(HandEvent::Running { processes }) => {
                self.set(&held, Some(PermitState::Command(processes.clone())), stamp, notes);
                HandStage::Running
            }
            Event::Hand(HandEvent::Exited { status: 0 }) => {
                self.give_back(&held, stamp, notes);
                HandStage::Held
            }
            Event::Hand(HandEvent::Exited { status }) => {
                self.set(&held, Some(PermitState::Waiting), stamp, notes);
                self.failure = Some(format!("its command ended with exit status {status}"));
                HandStage::Held
            }
            Event::Hand(HandEvent::Released { members }) => {
                if self.stage == HandStage::Running {
                    self.failure = Some("it is not known whether its command finished".into());
                }
                self.give_back(members, stamp, notes);
                self.set(&self.held(), Some(PermitState::Waiting), stamp, notes);
                HandStage::Held
            }
            _ => return Err(illegal("a permit")),
        };
        if std::mem::replace(&mut self.stage, stage) != stage {
            self.since = stamp;
        }
        Ok(())
    }

    /// It is never a child.
    fn reopen(&mut self, _: &HandPermit) {}

    fn decide(&self, def: &HandPermit, scope: Scope, directive: Directive) -> Option<Decision> {
        let (held, fail) = (self.held(), |cause: String| Decision::record(RunEvent::Failing { cause }));
        if directive.is_winding_up() {
            return if held.is_empty() {
                self.permits.close()
            } else {
                Some(self.record(HandEvent::Released { members: held }))
            };
        }
        match self.stage {
            HandStage::Asking if directive.stop_mode != StopMode::Continue => self.permits.drop_request(),
            HandStage::Asking if !self.permits.is_open() => {
                Some(self.permits.register(Holder { scope: def.scope.clone(), ..Holder::default() }, scope))
            }
            HandStage::Asking => {
                match (
                    self.permits.obstacle().filter(|it| !def.waits && !it.is_brief),
                    self.permits.deadlock(),
                ) {
                    (Some(obstacle), _) => {
                        let fix = match &obstacle.freeze {
                            Some(_) => {
                                Some("the same command with --break-freeze, if the work cannot wait".into())
                            }
                            None if obstacle.is_work_by_hand() => Some("rollbook members --out".into()),
                            None => obstacle.fixes.first().cloned(),
                        };
                        Some(fail(
                            obstacle.explain() + &fix.map(|fix| format!("; try: {fix}")).unwrap_or_default(),
                        ))
                    }
                    (_, Some(cause)) => Some(fail(cause.into())),
                    _ => self.permits.take(&def.want(), def.members.clone(), scope),
                }
            }
            HandStage::Granted => {
                let timer = Intent::Timer(scope.run.now + TIME_TO_START);
                Some(Decision::open(HandEvent::Offered {}, timer, Presence::Background))
            }
            HandStage::Held if held.is_empty() => {
                self.permits.close().or_else(|| self.failure.clone().map(fail))
            }
            HandStage::Offered | HandStage::Running | HandStage::Held => None,
        }
    }

    fn consult(&self, def: &HandPermit, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        match (at, query) {
            ([], WorkQuery::Conclusion(_)) => {
                Some(WorkReply::Conclusion(Conclusion::Event(HandEvent::Lapsed {}.into())))
            }
            _ => self.permits.consult(|| def.want(), scope, query),
        }
    }

    fn admit(&self, _: &HandPermit, signal: &Signal) -> Option<Result<Vec<Decision>, Refusal>> {
        let event = match (signal, self.stage) {
            (Signal::Pause, _) => Err("a permit cannot be paused; `rollbook cancel` ends it".into()),
            (Signal::Permit(PermitOrder::Running(processes)), HandStage::Granted | HandStage::Offered | HandStage::Running) => {
                Ok(HandEvent::Running { processes: processes.clone() })
            }
            (Signal::Permit(PermitOrder::Confirm), HandStage::Granted | HandStage::Offered) => Ok(HandEvent::Confirmed {}),
            (Signal::Permit(PermitOrder::Exited(status)), HandStage::Running) => Ok(HandEvent::Exited { status: *status }),
            (Signal::Cancel { .. } | Signal::Permit(PermitOrder::Release { has_command_ended: false, .. }), HandStage::Running) => {
                Err("a command has been started under these permits; once it has ended, `rollbook permit release` gives them back".into())
            }
            (Signal::Permit(PermitOrder::Release { members, .. }), _) => {
                match members.iter().find(|id| !self.permits.held().contains_key(*id)) {
                    Some(id) => Err(format!("this run has no permit for {id}")),
                    None => Ok(HandEvent::Released { members: members.clone() }),
                }
            }
            (Signal::Permit(_), _) => Err("this run's permits are not waiting for a command, and none is running under them".into()),
            _ => return None,
        };
        Some(event.map(|event| vec![self.record(event)]).map_err(Refusal))
    }

    /// Whoever waits by hand is the person that a wait could need, so the run never stalls.
    fn status_flags(&self) -> StatusFlags {
        let StatusFlags { busy, queued, .. } = self.permits.status_flags();
        StatusFlags { busy: busy || self.stage == HandStage::Offered, queued, ..StatusFlags::default() }
    }

    fn is_in_force(&self) -> bool {
        !self.permits.held().is_empty()
    }

    fn wants_lock(&self, _: &HandPermit, _: Scope) -> bool {
        true
    }

    fn is_done(&self, _: &HandPermit, _: Scope, _: HoldPolicy) -> bool {
        self.stage == HandStage::Held && !self.permits.is_registered()
    }

    fn convergence(&self) -> Convergence {
        Convergence::Working
    }

    fn has_changed(&self, _: &HandPermit) -> bool {
        false
    }

    fn rollback(&self) -> Option<&dyn Rollback<HandPermit>> {
        None
    }
}

impl Inspect for HandPermitMachine {
    fn summary(&self, def: &HandPermit) -> KindSummary {
        let given_back = def.members.len() - self.permits.held().len();
        KindSummary::of(if self.stage == HandStage::Asking { 0 } else { given_back }, def.members.len())
    }

    fn report(&self, def: &HandPermit, _: Scope, report: &mut Report) {
        if report.is_muted {
            return;
        }
        self.permits.report(None, report);
        let held = self.held();
        for id in &held {
            let (id, since) = (id.clone(), self.since.time);
            report.members.push(MemberStatus { id, state: State::InForce, since, ..MemberStatus::default() });
        }
        let (members, program) = (some_of(held.iter()), def.program.as_deref().unwrap_or_default());
        let reason = match (self.stage, &self.failure) {
            _ if held.is_empty() => return,
            (HandStage::Held, Some(failure)) => {
                format!("the permits for {members} stay in force, because {failure}")
            }
            (HandStage::Held, None) => {
                format!("the permits for {members} stay in force until they are released")
            }
            _ if def.must_confirm => {
                format!(
                    "the permits for {members} are granted, but the process that asked for \
                     them has not used them yet"
                )
            }
            _ => format!("the permits for {members} are released if {program} succeeds"),
        };
        let scope_flag = ["--scope", &def.scope].into_iter().filter(|_| !def.scope.is_empty());
        let words = ["rollbook", "permit", "release"]
            .into_iter()
            .chain(held.iter().map(String::as_str))
            .chain(scope_flag);
        report.add_wait(self.since, reason, Vec::from_iter(shlex::try_join(words)));
    }
}
