//! What happens on all members before the first is taken: `only_if`, and the steps of `prepare`.
//!
//! This is a [`Rollout`] of its own, whose strategy takes no member down and so needs no permit, window or health
//! check. A member that needs nothing, or that has failed here within `max_failures`, is then only counted towards the
//! budget of the real rollout.

use super::{InPlace, InPlaceMachine};
use crate::{
    members::UNFINISHED_FIELD,
    permits::{Change, ChangeState, OutElsewhere},
    prelude::*,
    rollout::{MemberQueue, Precondition, Rollout, RolloutSettings, RolloutSpec, Strategy},
    steps::{FirstCheck, ONLY_IF_STEP},
};

/// The step name under which the preparation is addressed. The name is stored.
pub const PREPARE: &str = "prepare";

/// A preparation as a run stores it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Preparation {
    /// The steps for each member. `only_if` is the first, and all others need it.
    pub steps: Steps,
    /// How many members may be under way at once.
    pub max_parallel: usize,
    /// Has the update's `max_failures`, and none of its other settings.
    pub settings: RolloutSettings,
}

impl Preparation {
    fn spec(&self) -> RolloutSpec<'_> {
        let usual = RolloutSpec::new(&self.settings, &self.steps, None);
        RolloutSpec { strategy: Strategy::Prepare, max_parallel: self.max_parallel, ..usual }
    }
}

/// What can happen to a preparation as a whole. This type is part of the stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PreparationEvent {
    /// The ledger of permits is being read, for members that an earlier run has left out of service or half changed.
    Reading {},
    Dropped {},
    /// The members in `unfinished` are needed, whatever `only_if` would say.
    Started {
        unfinished: Vec<String>,
        /// The scope in which the ledger has the members.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        ledger_scope: String,
    },
    /// Every member has had its turn, and this many go on to their update.
    Ended {
        needed: usize,
    },
}

impl Describe for PreparationEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Reading {} => Description::Routine("reading which members are out of service"),
            Self::Dropped {} => Description::Routine("reading dropped"),
            Self::Started { unfinished, .. } if unfinished.is_empty() => Description::Routine("started"),
            Self::Started { unfinished, .. } => news(format!(
                "left unfinished by an earlier run, and so to be updated: {}",
                some_of(unfinished.iter())
            )),
            Self::Ended { needed } => news(format!("members to update: {needed}")),
        }
    }
}

/// How far a preparation is.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PreparationState {
    is_reading: bool,
    pub rollout: Option<Rollout>,
    pub first_check: Option<FirstCheck>,
    pub has_ended: bool,
}

impl PreparationState {
    pub fn status_flags(&self) -> StatusFlags {
        let own = StatusFlags { busy: self.is_reading, ..StatusFlags::default() };
        self.rollout.as_ref().filter(|_| !self.has_ended).map_or(own, |rollout| own | rollout.status_flags())
    }

    pub fn reopen(&mut self, def: &InPlace) {
        if let Some((rollout, def)) =
            self.rollout.as_mut().filter(|_| !self.has_ended).zip(def.preparation.as_ref())
        {
            rollout.reopen(def.spec());
        }
    }
}

fn at_preparation(decision: Decision) -> Decision {
    decision.under(Segment::Step(PREPARE.into()))
}

impl InPlace {
    /// The rest of an address that leads into the preparation.
    pub(super) fn within_preparation<'a>(&self, at: &'a [Segment]) -> Option<(&Preparation, &'a [Segment])> {
        let [Segment::Step(name), rest @ ..] = at else { return None };
        Some((self.preparation.as_ref().filter(|_| name == PREPARE)?, rest))
    }
}

impl InPlaceMachine {
    /// The preparation, if the members are listed and it has yet to end. Without `each` it never does.
    pub(super) fn preparing<'a>(&self, def: &'a InPlace) -> Option<&'a Preparation> {
        let is_due =
            self.rollout.as_ref().is_some_and(|rollout| !rollout.is_undoing()) && !self.preparation.has_ended;
        def.preparation.as_ref().filter(|_| is_due)
    }

    pub(super) fn apply_preparation(
        &mut self,
        spec: RolloutSpec,
        def: &Preparation,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        let (state, unprepared) = (&mut self.preparation, || illegal("a preparation that has not started"));
        let Event::Preparation(event) = event else {
            return state.rollout.as_mut().ok_or_else(unprepared)?.apply(def.spec(), at, event, stamp, notes);
        };
        let update = self.rollout.as_mut().ok_or_else(unprepared)?;
        state.is_reading = matches!(event, PreparationEvent::Reading {});
        match event {
            PreparationEvent::Reading {} | PreparationEvent::Dropped {} => {}
            PreparationEvent::Started { unfinished, ledger_scope } => {
                state.first_check = Some(FirstCheck {
                    time: stamp.time,
                    ledger_scope: ledger_scope.clone(),
                    are_nodes: spec.are_nodes,
                });
                let unfinished = BTreeSet::from_iter(unfinished);
                let members = Vec::from_iter(update.queue.waiting().map(|queued| {
                    let mut member = queued.member.clone();
                    member.fields.extend(
                        unfinished.contains(&member.id).then(|| (UNFINISHED_FIELD.into(), true.into())),
                    );
                    member
                }));
                let queue =
                    MemberQueue::of_round(Strategy::Prepare, &members, [].iter(), |_| None, false, stamp);
                state.rollout = Some(Rollout::new(def.spec(), queue));
            }
            PreparationEvent::Ended { .. } => {
                let prepared = state.rollout.as_mut().ok_or_else(unprepared)?;
                state.has_ended = true;
                let mut left = prepared.queue.to_vec();
                left.retain(|member| !member.is_prepared());
                for member in &left {
                    // A member that did not answer its check may be down, and without a gate no poll would find out.
                    let is_unanswered =
                        member.graph.as_ref().and_then(|it| it.state_of(&def.steps, ONLY_IF_STEP))
                            == Some(State::Failed);
                    update.leave_out(member, is_unanswered && spec.health.is_none())?;
                }
                prepared.queue = left.into();
            }
        }
        Ok(())
    }

    pub(super) fn decide_preparation(
        &self,
        def: &InPlace,
        scope: Scope,
        directive: Directive,
    ) -> Option<Decision> {
        let (state, preparation) = (&self.preparation, self.preparing(def)?);
        let decision = match &state.rollout {
            None if state.is_reading => {
                directive.is_winding_up().then(|| Decision::abandon(PreparationEvent::Dropped {}))
            }
            None if directive.stop_mode != StopMode::Continue => None,
            None if preparation.steps.find(ONLY_IF_STEP).is_some() => {
                Some(Decision::open(PreparationEvent::Reading {}, Intent::Effect, Presence::Patient))
            }
            None => Some(Decision::record(PreparationEvent::Started {
                unfinished: Vec::new(),
                ledger_scope: String::new(),
            })),
            Some(rollout) => {
                rollout.decide(preparation.spec(), scope, directive, |_| Precondition::Met).or_else(|| {
                    let goes_on = rollout.is_done() && !def.each.is_empty() && !directive.is_winding_up();
                    let needed = || rollout.queue.iter().filter(|member| member.is_prepared()).count();
                    goes_on.then(|| Decision::record(PreparationEvent::Ended { needed: needed() }))
                })
            }
        };
        decision.map(at_preparation)
    }

    pub(super) fn consult_preparation(
        &self,
        def: &InPlace,
        scope: Scope,
        at: &[Segment],
        query: WorkQuery,
    ) -> Option<WorkReply> {
        if let Some(rollout) = &self.preparation.rollout {
            return rollout.consult(def.preparation.as_ref()?.spec(), scope, at, query);
        }
        let update = self.rollout.as_ref()?;
        let (spec, changes) = (def.spec(), EffectRequest::Notes(Change::PREFIX.into()));
        let read = |_: Renderer| EffectRequest::Many(vec![update.read_ledger(spec, scope), changes]);
        query.reply_with(scope, read, |ending| {
            let outcomes =
                if let Ending::Outcome(Outcome::Many(outcomes)) = ending { &outcomes[..] } else { &[] };
            let [Outcome::Answered(answer), Outcome::Notes(changes)] = outcomes else {
                return Some(Conclusion::Event(PreparationEvent::Dropped {}.into()));
            };
            let entry = update.entry(spec, scope);
            let is_unfinished = |member: &&Member| {
                let id = spec.permit_id(member);
                let key = Change::prefix(&entry.scope, &id) + entry.fleet.as_deref().unwrap_or_default();
                let last = changes
                    .get(&key[Change::PREFIX.len()..])
                    .and_then(|text| serde_json::from_str::<Change>(text).ok());
                answer.seen.out.get(&*id) == Some(&OutElsewhere::Left)
                    || last.is_some_and(|it| {
                        matches!(
                            it.state,
                            ChangeState::Ended(State::Failed | State::Cancelled | State::Skipped)
                        )
                    })
            };
            let members = update.queue.waiting().map(|queued| &queued.member);
            let unfinished = members.filter(is_unfinished).map(|member| member.id.clone()).collect();
            Some(Conclusion::Event(
                PreparationEvent::Started { unfinished, ledger_scope: entry.scope }.into(),
            ))
        })
    }

    /// Reports the members that are being prepared, or afterwards those that got no further.
    pub(super) fn report_preparation(&self, def: &InPlace, scope: Scope, report: &mut Report) {
        let Some((rollout, preparation)) = self.preparation.rollout.as_ref().zip(def.preparation.as_ref())
        else {
            return;
        };
        let (members, steps) = (report.members.len(), report.steps.len());
        let (budgets, reversals, skippable) =
            (report.budgets.len(), report.reversals.len(), report.skippable.len());
        let is_over = self.preparing(def).is_none();
        report.within(Segment::Step(PREPARE.into()), |report| {
            report.muted_if(is_over, |report| rollout.report(preparation.spec(), scope, report))
        });
        report.budgets.truncate(budgets);
        report.reversals.truncate(reversals);
        if is_over {
            report.steps.truncate(steps);
            report.skippable.truncate(skippable);
        }
        let own_step = report.at.step();
        for member in &mut report.members[members..] {
            member.rollout.clone_from(&own_step);
            member.step = member.step.take().map(|step| format!("{PREPARE}/{step}"));
            if member.state == State::Succeeded && !def.each.is_empty() {
                member.state = State::Pending;
            }
        }
    }
}
