//! The step graph: runs steps as their dependencies pass, releases their holds, and undoes them in a rollback.
//!
//! [`Graph::decide`] takes the first row that applies. A step that has failed pauses the graph until a person
//! answers.
//!
//! | When | Decision |
//! |---|---|
//! | a hold with a lease must end, or be taken again (see `leases.rs`) | `Requested` of its release, or `Retaking` |
//! | a step's job or child has something to decide | that decision |
//! | no release is running, and one is queued or due under the [`HoldPolicy`] | start `Release`, of the hold taken last |
//! | the stop mode is not `Continue` | none |
//! | there is a script, and its first job or a release is under way | none |
//! | the script's first job is an `Undo`, and a hold was lost | `Retaking` the holds that the undos depend on |
//! | there is a script | start its first job: `Redo` or `Undo` |
//! | the graph is undoing, no step is ready, or `max_parallel` jobs are active | none |
//! | the next ready step's own hold is being released | none |
//! | a hold was lost | `Retaking` the holds that unfinished steps depend on |
//! | the next step relies on steps that must [`Repeat`] | `Retaking` those steps |
//! | otherwise | start `Do` of the next ready step |
//!
//! The script is a list of jobs that run one at a time, before any other step. Two events write it:
//!
//! | [`GraphEvent`] | The script becomes |
//! |---|---|
//! | `Retaking` | a `Redo` of each step in `redo`, and then the rest of the script |
//! | `Undoing` | a `Redo` of each in `redo`, an `Undo` of each in `undo`, and a `Redo` of `verify` |

use std::collections::VecDeque;

use super::{
    dag::{Scheduler, StepIndex},
    step::{Impact, StepState},
};
use crate::{
    prelude::*,
    run::{FlagCounts, Outputs, set_membership},
};

/// The state of one pass through a graph of steps. Each member of a rollout has its own.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Graph {
    pub(super) steps: Vec<StepState>,
    pub(super) schedule: Scheduler,
    #[serde(default, skip_serializing_if = "FlagCounts::is_blank")]
    pub(super) flag_counts: FlagCounts,
    /// The number of jobs that count against `max_parallel`.
    #[serde(default, skip_serializing_if = "is_default")]
    active: usize,
    /// The jobs that run next, one at a time.
    #[serde(default, skip_serializing_if = "is_default")]
    script: VecDeque<(StepIndex, JobKind)>,
    /// True if a job of the script was cancelled, so that it has left the script without being done.
    #[serde(default, skip_serializing_if = "is_default")]
    is_script_cut_short: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    is_undoing: bool,
    /// True if a hold was released while a step that depends on it had yet to pass, or during a rollback.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) has_lost_hold: bool,
    /// The last event of a step with [`Repeat::BeforeEachDisruption`], unless another step has started since.
    #[serde(default, skip_serializing_if = "is_default")]
    before_disruption_seq: Option<u64>,
    /// The last event of each step with [`Repeat::AfterRestart`] that has begun.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) after_restart_seqs: BTreeMap<StepIndex, u64>,
    /// The instance that one of the steps has created. Steps with [`Step::is_about_created`] act on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created: Option<Box<Member>>,
    /// Absent while there are none, which is true of most members of a fleet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    holds: Option<Box<Holds>>,
}

/// The steps that have a hold, by how far its release is. Each set sorts by the event that took the hold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Holds {
    /// The holds whose release has not begun.
    held: BTreeSet<(u64, StepIndex)>,
    /// The holds in `held` whose dependent steps have all passed.
    releasable: BTreeSet<(u64, StepIndex)>,
    /// Holds whose release waits for its next attempt.
    queued: BTreeSet<(u64, StepIndex)>,
    /// Holds whose release is under way.
    releasing: BTreeSet<(u64, StepIndex)>,
}

/// A graph with its definition.
#[derive(Clone, Copy)]
pub struct GraphView<'a>(pub &'a Graph, pub &'a Steps);

impl Outputs for GraphView<'_> {
    fn stdout(&self, step: &str) -> Option<&str> {
        self.0.steps[self.1.find(step)?].stdout.as_deref()
    }
}

impl Graph {
    pub fn new(def: &Steps) -> Self {
        let steps = vec![StepState::default(); def.len()];
        Self { steps, schedule: Scheduler::new(def.dag()), ..Self::default() }
    }

    pub fn apply(
        &mut self,
        def: &Steps,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        let find =
            |name: &String| def.find(name).ok_or_else(|| illegal(&format!("a graph with no step {name}")));
        let script =
            |names: &[String], kind| names.iter().map(|name| Ok((find(name)?, kind))).collect::<Vec<_>>();
        match (at, event) {
            ([Segment::Step(name), rest @ ..], _) => {
                let node = find(name)?;
                self.change(def, node, |step| step.apply(&def[node], rest, event, stamp, notes))?;
                let repeat = def[node].traits().repeat;
                let job_event = if rest.is_empty() { event.as_job() } else { None };
                match job_event {
                    Some((_, JobEvent::Found { instance })) => self.created = Some(instance.clone().into()),
                    Some(_) if repeat == Repeat::BeforeEachDisruption => {
                        self.before_disruption_seq = Some(stamp.seq)
                    }
                    Some((_, JobEvent::Started { .. })) => self.before_disruption_seq = None,
                    _ => {}
                }
                // A stored history may have gone on past a cancelled retake, which is then no longer due.
                if !self.is_undoing && matches!(job_event, Some((JobKind::Do, JobEvent::Started { .. }))) {
                    self.script.clear();
                }
                if repeat == Repeat::AfterRestart {
                    self.after_restart_seqs.insert(node, stamp.seq);
                }
                let is_next_in_script =
                    job_event.is_some_and(|(kind, _)| self.script.front() == Some(&(node, kind)));
                let is_cancelled = matches!(job_event, Some((_, JobEvent::Cancelled { .. })));
                // A retake stays due, in case the graph is reopened. A rollback that begins again has a new script.
                let stays_due = is_cancelled && !self.is_undoing;
                if is_next_in_script && self.steps[node].job.is_none() && !stays_due {
                    self.script.pop_front();
                    self.is_script_cut_short |= is_cancelled;
                }
            }
            ([], Event::Steps(GraphEvent::Retaking { redo })) => {
                self.script.retain(|&(node, _)| self.is_undoing || !redo.contains(&def[node].name));
                let redo = script(redo, JobKind::Redo).into_iter();
                self.script = redo.chain(self.script.iter().copied().map(Ok)).collect::<Result<_, _>>()?;
                self.has_lost_hold = false;
            }
            ([], Event::Steps(GraphEvent::Undoing { redo, undo, verify })) => {
                let parts =
                    [(&redo[..], JobKind::Redo), (undo, JobKind::Undo), (verify.as_slice(), JobKind::Redo)];
                let entries = parts.into_iter().flat_map(|(names, kind)| script(names, kind));
                self.script = entries.collect::<Result<_, _>>()?;
                (self.is_undoing, self.is_script_cut_short) = (true, false);
                self.has_lost_hold = false;
                for node in 0..def.len() {
                    self.change(def, node, |step| step.job.take_if(|job| !job.is_active()));
                }
            }
            _ => return Err(illegal("a graph")),
        }
        Ok(())
    }

    /// Changes a step, and updates the counts, the schedule and the sets of holds to match.
    fn change<T>(&mut self, def: &Steps, node: StepIndex, change: impl FnOnce(&mut StepState) -> T) -> T {
        let is_active = |step: &StepState| usize::from(step.job.as_deref().is_some_and(Job::is_active));
        self.index_hold(node, false);
        let step = &mut self.steps[node];
        let (flags, was_active, was_held) =
            (step.status_flags(&def[node]), is_active(step), step.hold.is_some());
        let result = change(step);
        self.active = self.active + is_active(step) - was_active;
        self.flag_counts.update(node, flags, step.status_flags(&def[node]));
        self.has_lost_hold |= was_held
            && step.is_hold_released(&def[node])
            && (self.is_undoing || !self.schedule.is_clear(node));
        match step.state {
            State::Pending => self.schedule.put_back(node),
            State::Succeeded | State::Skipped => {
                for cleared in self.schedule.pass(def.dag(), node) {
                    self.index_hold(cleared, true);
                }
            }
            _ => self.schedule.take(node),
        }
        self.index_hold(node, true);
        result
    }

    /// Puts a step's hold into the sets that it belongs to. If `is_kept` is false, takes it out of all of them.
    fn index_hold(&mut self, node: StepIndex, is_kept: bool) {
        let Some(hold) = &self.steps[node].hold else { return };
        let key = (hold.since.seq, node);
        let is_held = is_kept && hold.release.is_none();
        let release = if is_kept { hold.pending_release() } else { None };
        let holds = self.holds.get_or_insert_default();
        set_membership(&mut holds.held, key, is_held);
        set_membership(&mut holds.releasable, key, is_held && self.schedule.is_clear(node));
        set_membership(&mut holds.queued, key, release.is_some_and(|job| !job.is_active()));
        set_membership(&mut holds.releasing, key, release.is_some_and(Job::is_active));
        self.holds.take_if(|holds| is_default(holds));
    }

    /// Lets every step that failed or was cancelled start again.
    pub fn reopen(&mut self, def: &Steps) {
        for node in 0..def.len() {
            self.change(def, node, |step| step.reopen(&def[node]));
        }
    }

    /// Lets every release that failed start again.
    pub fn reopen_releases(&mut self, def: &Steps) {
        for node in 0..def.len() {
            self.change(def, node, |step| step.hold.as_mut()?.release.as_mut().map(Job::reopen_release));
        }
    }

    pub fn status_flags(&self) -> StatusFlags {
        self.flag_counts.status_flags()
    }

    /// True if the graph has run all that it was to run: every step, or in a rollback the whole script.
    pub fn is_complete(&self) -> bool {
        self.script.is_empty() && (self.is_undoing || self.schedule.unpassed() == 0)
    }

    /// True if the graph is complete, and no undo or repeated step was cancelled on the way.
    pub fn has_passed(&self) -> bool {
        self.is_complete() && !self.is_script_cut_short
    }

    /// True if nothing is running, and the only holds left are those whose release failed.
    pub fn is_clean(&self) -> bool {
        self.status_flags().is_idle() && !self.status_flags().must_release
    }

    pub fn is_undoing(&self) -> bool {
        self.is_undoing
    }

    /// The step that is being redone or undone, or is next to be.
    pub fn next_in_script(&self) -> Option<StepIndex> {
        self.script.front().map(|&(node, _)| node)
    }

    /// True if it is certain that no step has done anything, and none is running.
    pub fn is_untouched(&self) -> bool {
        self.status_flags() == StatusFlags::default()
            && self.steps.iter().all(|step| step.impact == Impact::None)
    }

    pub fn passed(&self) -> usize {
        self.steps.len() - self.schedule.unpassed()
    }

    pub fn has_changed(&self, def: &Steps) -> bool {
        self.any_step(def, StepState::has_changed)
    }

    /// True if this step's own condition has skipped it.
    pub fn is_needless(&self, def: &Steps, name: &str) -> bool {
        def.find(name).is_some_and(|node| self.steps[node].is_needless)
    }

    /// True if a condition has skipped a step that changes something, and no step has changed anything. With
    /// `may_be_checks`, a step whose output another reads counts as changing nothing.
    pub fn was_passed_over(&self, def: &Steps, may_be_checks: bool) -> bool {
        let has_conditions = |child: &Child| child.definition.has_conditions();
        self.any_step(def, |step, def| {
            step.is_needless && def.traits().leaves_change || def.child().is_some_and(has_conditions)
        }) && !self.any_step(def, |step, def| step.has_changed(def) && !(may_be_checks && def.exports))
    }

    fn any_step(&self, def: &Steps, test: impl Fn(&StepState, &Step) -> bool) -> bool {
        self.steps.iter().zip(def.iter()).any(|(step, def)| test(step, def))
    }

    /// True if a step that takes its member out of service is still to run, to be repeated or to be undone.
    pub fn has_disruption_left(&self, def: &Steps) -> bool {
        let is_due =
            |step: &StepState| !self.is_undoing && !matches!(step.state, State::Succeeded | State::Skipped);
        self.any_step(def, |step, def| is_due(step) && def.traits().is_disruptive)
            || self.script.iter().any(|&(node, _)| def[node].traits().is_disruptive)
    }

    /// True if a step may have taken its member out of service.
    pub fn may_have_disrupted(&self, def: &Steps) -> bool {
        self.any_step(def, |step, def| {
            step.hold.is_some() && !step.has_lease() || step.began > 0 && def.traits().is_disruptive
        })
    }

    /// True if a hold is known to be in force: its step succeeded, and no release has been tried. A lease does not
    /// count, since it keeps nothing out of service.
    pub fn has_certain_hold(&self) -> bool {
        let is_untried = |step: &StepState| step.hold.as_ref().is_some_and(|hold| hold.release.is_none());
        self.steps.iter().any(|step| {
            step.impact == Impact::Done
                && step.retake() == Impact::None
                && is_untried(step)
                && !step.has_lease()
        })
    }

    pub fn has_lock(&self) -> bool {
        self.flag_counts.live().any(|node| self.steps[node].has_lock())
    }

    pub fn has_destroyed(&self, def: &Steps) -> bool {
        self.any_step(def, |step, def| step.impact == Impact::Done && def.traits().destroys_member)
    }

    pub fn may_still_be_running(&self, def: &Steps) -> bool {
        self.any_step(def, StepState::may_still_be_running)
    }

    pub fn is_undoable(&self, def: &Steps) -> bool {
        self.any_step(def, StepState::is_undoable)
    }

    /// The next event to record. The module's documentation has the order of the checks.
    pub fn decide(
        &self,
        def: &Steps,
        scope: Scope,
        directive: Directive,
        max_parallel: usize,
    ) -> Option<Decision> {
        let view = GraphView(self, def);
        let scope = scope.within(&view);
        let under =
            |node: StepIndex, decision: Decision| decision.under(Segment::Step(def[node].name.clone()));
        let start =
            |node: StepIndex, kind| Some(under(node, self.steps[node].start(&def[node], kind, scope)));
        let flags = self.status_flags();
        let directive = if flags.failing { directive.at_most(StopMode::Pause) } else { directive };

        let directive = directive.ending_leases_if(flags.troubled);
        let has_leases = self.leases(def).next().is_some();
        if has_leases && let Some(decision) = self.decide_leases(def, scope, directive) {
            return Some(decision);
        }

        let is_undone = self.is_undoing && self.script.is_empty();
        let asked_under = if is_undone { directive.at_most(StopMode::Abort) } else { directive };
        let decision = self.flag_counts.next(asked_under, scope.run.epoch, |node| {
            let step = &self.steps[node];
            let is_halted = self.is_undoing && step.job.as_ref().is_some_and(|job| job.kind == JobKind::Do);
            // A child that a rollback has halted keeps its holds and its lock only if the script will undo it.
            let directive = if !is_halted || directive.is_winding_up() {
                directive
            } else if self.script.contains(&(node, JobKind::Undo)) {
                Directive::new(StopMode::FinishCommands, HoldPolicy::Keep)
            } else if scope.member.is_some() {
                directive.at_most(StopMode::Abort)
            } else {
                Directive::new(StopMode::Abort, HoldPolicy::Release)
            };
            Some(under(node, step.decide(&def[node], scope, directive)?))
        });
        if decision.is_some() {
            return decision;
        }
        if let Some(node) = self.next_release(directive) {
            return start(node, JobKind::Release);
        }
        // A step that started now would need the leases that have just been ended.
        if directive.stop_mode != StopMode::Continue || has_leases && directive.leases != LeasePolicy::Keep {
            return None;
        }
        if let Some(&(node, kind)) = self.script.front() {
            let step = &self.steps[node];
            let is_started = step.job.as_ref().is_some_and(|job| job.kind == kind && job.is_active());
            return match kind {
                _ if is_started || flags.releasing => None,
                JobKind::Undo if self.has_lost_hold => {
                    let undone = self.script.iter().filter(|(_, kind)| *kind == JobKind::Undo);
                    let relied_on = def.dag().ancestors(undone.map(|&(node, _)| node));
                    let redo = self.retakes(def, |node| relied_on.contains(&node));
                    Some(Decision::record(GraphEvent::Retaking { redo }))
                }
                JobKind::Redo if self.has_lost_hold && self.lacks_hold(def, node) => {
                    let relied_on = def.dag().ancestors(self.script.iter().map(|&(node, _)| node));
                    let is_needed =
                        |node| relied_on.contains(&node) || !self.is_undoing && !self.schedule.is_clear(node);
                    let is_due = |node| self.script.contains(&(node, JobKind::Redo));
                    let redo = self.retakes(def, |node| is_needed(node) && !is_due(node));
                    Some(Decision::record(GraphEvent::Retaking { redo }))
                }
                _ => start(node, kind),
            };
        }
        let node = self.schedule.next()?;
        if self.is_undoing || self.active >= max_parallel || self.steps[node].is_releasing() {
            return None;
        }
        if self.has_lost_hold {
            let redo = self.retakes(def, |node| !self.schedule.is_clear(node));
            return Some(Decision::record(GraphEvent::Retaking { redo }));
        }
        let mut redo = self.repeats_after_restart(def, node, scope);
        if redo.is_empty() {
            redo = self.repeats_before_disruption(def, node, scope);
        }
        if !redo.is_empty() {
            return Some(Decision::record(GraphEvent::Retaking { redo }));
        }
        start(node, JobKind::Do)
    }

    /// True if an earlier step's hold has been released, and this step needs it. In a rollback, only a step that may
    /// disrupt its member does.
    fn lacks_hold(&self, def: &Steps, step: StepIndex) -> bool {
        let is_released = |&node: &StepIndex| node != step && self.steps[node].is_hold_released(&def[node]);
        (!self.is_undoing || def[step].traits().is_disruptive)
            && def.dag().ancestors([step]).iter().any(is_released)
    }

    /// The steps with [`Repeat::AfterRestart`] that `next` relies on, if they last ran before a restart or an answer.
    ///
    /// `next` relies on such a step if it follows that step directly, if it comes later and may disrupt the member, or
    /// if it destroys the member.
    fn repeats_after_restart(&self, def: &Steps, next: StepIndex, scope: Scope) -> Vec<String> {
        let last_attempt =
            self.steps[next].job.as_ref().filter(|job| job.attempt > 0).map(|job| job.since.seq);
        let is_stale = |(node, seq): &(&StepIndex, &u64)| {
            **seq < scope.run.epoch
                || last_attempt.is_some_and(|last| **seq < last && def[**node].traits().repeats_before_retry)
        };
        let mut stale =
            Vec::from_iter(self.after_restart_seqs.iter().filter(is_stale).map(|(node, _)| *node));
        stale.retain(|&node| self.steps[node].impact == Impact::Done && !self.steps[node].is_waived);
        if stale.is_empty() {
            return Vec::new();
        }
        let (traits, earlier) = (def[next].traits(), def.dag().ancestors([next]));
        stale.retain(|&node| {
            let follows_directly = def.dag().parents(next).any(|parent| parent == node);
            follows_directly
                || traits.destroys_member
                || traits.is_lasting_disruption() && earlier.contains(&node)
        });
        stale.into_iter().map(|node| def[node].name.clone()).collect()
    }

    /// The holds with [`Repeat::BeforeEachDisruption`], if `next` is disruptive and they have not just been checked.
    fn repeats_before_disruption(&self, def: &Steps, next: StepIndex, scope: Scope) -> Vec<String> {
        let is_confirmed = self.before_disruption_seq.is_some_and(|seq| seq >= scope.run.epoch);
        if scope.member.is_none() || is_confirmed || !def[next].traits().is_disruptive {
            return Vec::new();
        }
        let held = self
            .holds
            .iter()
            .flat_map(|holds| &holds.held)
            .map(|&(_, node)| node)
            .filter(|&node| !self.steps[node].is_waived);
        let repeated = held.filter(|&node| def[node].traits().repeat == Repeat::BeforeEachDisruption);
        repeated.map(|node| def[node].name.clone()).collect()
    }

    /// The step whose hold is to be released now. Holds are released one at a time, the last taken first.
    fn next_release(&self, directive: Directive) -> Option<StepIndex> {
        let is_over = directive.is_winding_up() || self.is_complete();
        let holds = self.holds.as_deref().filter(|holds| holds.releasing.is_empty())?;
        let due = match directive.holds {
            HoldPolicy::Release if !is_over && self.is_undoing => None,
            HoldPolicy::Release if !is_over => holds.releasable.last(),
            HoldPolicy::Release | HoldPolicy::Suspend if self.status_flags().is_idle() => holds.held.last(),
            _ => None,
        };
        // A lease may still be being taken again when the last step that needs it passes.
        let is_being_taken = |node: &StepIndex| self.steps[*node].job.as_deref().is_some_and(Job::is_active);
        holds.queued.last().or(due.filter(|(_, node)| !is_being_taken(node))).map(|&(_, node)| node)
    }

    /// The steps to redo: each `wanted` hold that was taken and may no longer be in force, with the steps after it
    /// that must [`Repeat`] with it.
    pub fn retakes(&self, def: &Steps, wanted: impl Fn(StepIndex) -> bool) -> Vec<String> {
        let mut retaken = BTreeSet::new();
        let is_retaken = |&node: &StepIndex| {
            let step = &self.steps[node];
            let is_gate = step.impact == Impact::Done
                && matches!(def[node].traits().repeat, Repeat::WithHold | Repeat::AfterRestart)
                && def.dag().parents(node).any(|parent| retaken.contains(&parent));
            let is_lacking = step.is_hold_released(&def[node]) || step.retake() != Impact::None;
            (is_lacking || is_gate) && wanted(node) && retaken.insert(node)
        };
        def.dag().order().into_iter().filter(is_retaken).map(|node| def[node].name.clone()).collect()
    }

    /// True if a hold that was taken has since been released, or is being released.
    pub fn has_released_hold(&self, def: &Steps) -> bool {
        self.any_step(def, StepState::is_hold_released)
    }

    /// The steps that a rollback undoes, the last begun first.
    fn undoable(&self, def: &Steps) -> Vec<StepIndex> {
        let mut nodes: Vec<StepIndex> =
            (0..def.len()).filter(|&node| self.steps[node].is_undoable(&def[node])).collect();
        // A child that holds a fleet's lock goes first, since an earlier child may need the same lock.
        nodes.sort_by_key(|&node| std::cmp::Reverse((self.steps[node].has_lock(), self.steps[node].began)));
        nodes
    }

    /// Plans the rollback. With `all_holds`, a hold is taken again even if no undone step depends on it. The step
    /// `verify` runs again at the end.
    pub fn plan_undo(&self, def: &Steps, all_holds: bool, verify: Option<&str>) -> Decision {
        let undoable = self.undoable(def);
        let relied_on = def.dag().ancestors(undoable.iter().copied());
        let all_holds = all_holds && !undoable.is_empty();
        let redo =
            self.retakes(def, |node| relied_on.contains(&node) || all_holds && def[node].release.is_some());
        let undo = undoable.iter().map(|&node| def[node].name.clone()).collect();
        Decision::record(GraphEvent::Undoing { redo, undo, verify: verify.map(str::to_owned) })
    }

    pub fn consult(&self, def: &Steps, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        let [Segment::Step(name), rest @ ..] = at else { return None };
        let node = def.find(name)?;
        let created = if def[node].is_about_created { self.created.as_deref() } else { None };
        let scope = Scope { member: created.or(scope.member), ..scope };
        self.steps[node].consult(&def[node], scope.within(&GraphView(self, def)), rest, query)
    }
}
