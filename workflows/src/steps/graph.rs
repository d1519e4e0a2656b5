//! The step graph: runs steps as their dependencies pass, releases holds, and undoes.
//!
//! Steps start from the schedule, unless there is a script: a list of steps to redo or undo, one at a time.
//! Holds are released one at a time, the last taken first.

use std::collections::VecDeque;

use super::{
    GraphEvent, JobKind,
    actions::traits::Repeat,
    dag::{Scheduler, StepIndex},
    step::{Impact, StepState},
};
use crate::{
    prelude::*,
    run::{FlagCounts, Outputs, is_default, set_membership},
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Graph {
    pub(super) steps: Vec<StepState>,
    schedule: Scheduler,
    #[serde(default, skip_serializing_if = "FlagCounts::is_blank")]
    pub(super) flag_counts: FlagCounts,
    /// Jobs that take up a place.
    #[serde(default, skip_serializing_if = "is_default")]
    active: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    script: VecDeque<(StepIndex, JobKind)>,
    #[serde(default, skip_serializing_if = "is_default")]
    is_undoing: bool,
    /// Whether a hold went while a step that depends on it had yet to pass, or during a rollback.
    #[serde(default, skip_serializing_if = "is_default")]
    is_exposed: bool,
    /// The entry with which a withdrawal was last seen to hold, if no other step has started since.
    #[serde(default, skip_serializing_if = "is_default")]
    confirmed: Option<u64>,
    /// The last entry of a step that drains a node.
    #[serde(default, skip_serializing_if = "is_default")]
    drained: u64,
    /// The instance that its create made, which its health gate is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created: Option<Box<Member>>,
    /// Holds whose release has not begun, by the entry that took them.
    #[serde(default, skip_serializing_if = "is_default")]
    held: BTreeSet<(u64, StepIndex)>,
    /// Those of them that nothing depends on any more.
    #[serde(default, skip_serializing_if = "is_default")]
    spent: BTreeSet<(u64, StepIndex)>,
    /// Holds whose release waits for its next attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    queued: BTreeSet<(u64, StepIndex)>,
    /// Holds whose release is under way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) releasing: BTreeSet<(u64, StepIndex)>,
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
        Self {
            steps: vec![StepState::default(); def.len()],
            schedule: Scheduler::new(def.dag()),
            flag_counts: FlagCounts::default(),
            active: 0,
            script: VecDeque::new(),
            is_undoing: false,
            is_exposed: false,
            confirmed: None,
            drained: 0,
            created: None,
            held: BTreeSet::new(),
            spent: BTreeSet::new(),
            queued: BTreeSet::new(),
            releasing: BTreeSet::new(),
        }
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
            |names: &[String], phase| names.iter().map(|name| Ok((find(name)?, phase))).collect::<Vec<_>>();
        match (at, event) {
            ([Segment::Step(name), rest @ ..], _) => {
                let node = find(name)?;
                self.change(def, node, |step| step.apply(&def[node], rest, event, stamp, notes))?;
                let repeat = def[node].traits().repeat;
                let job_event = event.as_job().filter(|_| rest.is_empty());
                match job_event {
                    Some((_, JobEvent::Found { instance })) => self.created = Some(instance.clone().into()),
                    Some(_) if repeat == Repeat::BeforeEachDisruption => self.confirmed = Some(stamp.seq),
                    Some((_, JobEvent::Started { .. })) => self.confirmed = None,
                    _ => {}
                }
                if repeat == Repeat::AfterRestart {
                    self.drained = stamp.seq;
                }
                let phase = job_event.map(|(phase, _)| phase);
                if self.steps[node].job.is_none()
                    && phase.is_some_and(|phase| self.script.front() == Some(&(node, phase)))
                {
                    self.script.pop_front();
                }
            }
            ([], Event::Steps(GraphEvent::Retaking { redo })) => {
                let redo = script(redo, JobKind::Redo).into_iter();
                self.script = redo.chain(self.script.iter().copied().map(Ok)).collect::<Result<_, _>>()?;
                self.is_exposed = false;
            }
            ([], Event::Steps(GraphEvent::Undoing { redo, undo, verify })) => {
                let parts =
                    [(&redo[..], JobKind::Redo), (undo, JobKind::Undo), (verify.as_slice(), JobKind::Redo)];
                let entries = parts.into_iter().flat_map(|(names, phase)| script(names, phase));
                self.script = entries.collect::<Result<_, _>>()?;
                (self.is_undoing, self.is_exposed) = (true, false);
                for node in 0..def.len() {
                    self.change(def, node, |step| step.job.take_if(|job| !job.is_active()));
                }
            }
            _ => return Err(illegal("a graph")),
        }
        Ok(())
    }

    /// Changes a step, and keeps every index in line with it.
    fn change<T>(&mut self, def: &Steps, node: StepIndex, change: impl FnOnce(&mut StepState) -> T) -> T {
        let is_active = |step: &StepState| usize::from(step.job.as_deref().is_some_and(Job::is_active));
        self.file_hold(node, false);
        let step = &mut self.steps[node];
        let (flags, was_active, was_held) =
            (step.status_flags(&def[node]), is_active(step), step.hold.is_some());
        let result = change(step);
        self.active = self.active + is_active(step) - was_active;
        self.flag_counts.update(node, flags, step.status_flags(&def[node]));
        self.is_exposed |=
            was_held && step.is_lifted(&def[node]) && (self.is_undoing || !self.schedule.is_clear(node));
        match step.state {
            State::Pending => self.schedule.put_back(node),
            State::Succeeded | State::Skipped => {
                for cleared in self.schedule.pass(def.dag(), node) {
                    self.file_hold(cleared, true);
                }
            }
            _ => self.schedule.take(node),
        }
        self.file_hold(node, true);
        result
    }

    fn file_hold(&mut self, node: StepIndex, is_kept: bool) {
        let Some(hold) = &self.steps[node].hold else { return };
        let key = (hold.since.seq, node);
        let is_held = is_kept && hold.release.is_none();
        let release = hold.release.as_ref().filter(|_| is_kept && hold.error().is_none());
        set_membership(&mut self.held, key, is_held);
        set_membership(&mut self.spent, key, is_held && self.schedule.is_clear(node));
        set_membership(&mut self.queued, key, release.is_some_and(|job| !job.is_active()));
        set_membership(&mut self.releasing, key, release.is_some_and(Job::is_active));
    }

    /// Offers every step that failed or was cancelled once more.
    pub fn reopen(&mut self, def: &Steps) {
        for node in 0..def.len() {
            self.change(def, node, |step| step.reopen(&def[node]));
        }
    }

    /// Offers every release that failed once more.
    pub fn reopen_releases(&mut self, def: &Steps) {
        for node in 0..def.len() {
            self.change(def, node, |step| step.hold.as_mut()?.release.as_mut().map(Job::reopen_release));
        }
    }

    pub fn status_flags(&self) -> StatusFlags {
        self.flag_counts.status_flags()
    }

    /// Whether every step that it was to run has passed.
    pub fn is_through(&self) -> bool {
        self.script.is_empty() && (self.is_undoing || self.schedule.unpassed() == 0)
    }

    /// Whether nothing runs, and every hold is gone but those whose release failed.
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

    /// Whether it is certain that no step has done anything, or is doing so.
    pub fn is_untouched(&self) -> bool {
        self.status_flags() == StatusFlags::default()
            && self.steps.iter().all(|step| step.impact == Impact::None)
    }

    pub fn passed(&self) -> usize {
        self.steps.len() - self.schedule.unpassed()
    }

    pub fn has_changed(&self, def: &Steps) -> bool {
        self.steps.iter().zip(def.iter()).any(|(step, def)| step.has_changed(def))
    }

    pub fn has_lock(&self) -> bool {
        self.flag_counts.live().any(|node| self.steps[node].has_lock())
    }

    pub fn has_destroyed(&self, def: &Steps) -> bool {
        self.steps
            .iter()
            .zip(def.iter())
            .any(|(step, def)| step.impact == Impact::Done && def.traits().destroys_member)
    }

    pub fn may_still_be_running(&self, def: &Steps) -> bool {
        self.steps.iter().zip(def.iter()).any(|(step, def)| step.may_still_be_running(def))
    }

    pub fn is_undoable(&self, def: &Steps) -> bool {
        self.steps.iter().zip(def.iter()).any(|(step, def)| step.is_undoable(def))
    }

    pub fn decide(
        &self,
        def: &Steps,
        scope: Scope,
        directive: Directive,
        max_parallel: usize,
    ) -> Option<Decision> {
        let bound = GraphView(self, def);
        let scope = scope.within(&bound);
        let under = |node: StepIndex, found: Decision| found.under(Segment::Step(def[node].name.clone()));
        let start =
            |node: StepIndex, phase| Some(under(node, self.steps[node].start(&def[node], phase, scope)));
        let flags = self.status_flags();
        let directive = if flags.failing { directive.at_most(StopMode::Pause) } else { directive };

        let asked_under = if self.is_undoing && self.script.is_empty() {
            directive.at_most(StopMode::Abort)
        } else {
            directive
        };
        let found = self.flag_counts.next(asked_under, scope.run.epoch, |node| {
            let step = &self.steps[node];
            let is_halted = self.is_undoing && step.job.as_ref().is_some_and(|job| job.phase == JobKind::Do);
            // A child that a rollback has halted keeps its holds and its lock only if its turn is to come.
            let directive = match is_halted && !directive.is_winding_up() {
                true if self.script.contains(&(node, JobKind::Undo)) => {
                    Directive::new(StopMode::FinishCommands, HoldPolicy::Keep)
                }
                true if scope.member.is_some() => directive.at_most(StopMode::Abort),
                true => Directive::new(StopMode::Abort, HoldPolicy::Release),
                false => directive,
            };
            Some(under(node, step.decide(&def[node], scope, directive)?))
        });
        if found.is_some() {
            return found;
        }
        if let Some(node) = self.next_release(directive) {
            return start(node, JobKind::Release);
        }
        if directive.stop_mode != StopMode::Continue {
            return None;
        }
        if let Some(&(node, phase)) = self.script.front() {
            let step = &self.steps[node];
            let is_started = step.job.as_ref().is_some_and(|job| job.phase == phase && job.is_active());
            return match phase {
                _ if is_started || flags.releasing => None,
                JobKind::Undo if self.is_exposed => {
                    let undone = self.script.iter().filter(|(_, phase)| *phase == JobKind::Undo);
                    let relied_on = def.dag().ancestors(undone.map(|&(node, _)| node));
                    let redo = self.retakes(def, |node| relied_on.contains(&node));
                    Some(Decision::record(GraphEvent::Retaking { redo }))
                }
                _ => start(node, phase),
            };
        }
        let node = self.schedule.next().filter(|_| !self.is_undoing && self.active < max_parallel)?;
        if self.steps[node].is_releasing() {
            return None;
        }
        if self.is_exposed {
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

    /// The steps with [`Repeat::AfterRestart`] that `next` relies on, if they last ran before a restart or an answer.
    ///
    /// It relies on one if it destroys the member, or if it is the first lasting change since.
    fn repeats_after_restart(&self, def: &Steps, next: StepIndex, scope: Scope) -> Vec<String> {
        if self.drained == 0 || self.drained >= scope.run.epoch || !def[next].traits().is_lasting_disruption()
        {
            return Vec::new();
        }
        let earlier = def.dag().ancestors([next]);
        let earlier = || (0..def.len()).filter(|node| *node != next && earlier.contains(node));
        let changes = earlier().filter(|&node| {
            self.steps[node].impact > Impact::None && def[node].traits().is_lasting_disruption()
        });
        let last_change = changes.map(|node| self.steps[node].began).max().unwrap_or(0);
        let is_relied_on = |&node: &StepIndex| {
            let step = &self.steps[node];
            def[node].traits().repeat == Repeat::AfterRestart
                && step.impact == Impact::Done
                && !step.is_waived
                && (def[next].traits().destroys_member || step.began > last_change)
        };
        earlier().filter(is_relied_on).map(|node| def[node].name.clone()).collect()
    }

    /// The holds with [`Repeat::BeforeEachDisruption`], if `next` is disruptive and they have not just been checked.
    fn repeats_before_disruption(&self, def: &Steps, next: StepIndex, scope: Scope) -> Vec<String> {
        let is_confirmed = self.confirmed.is_some_and(|seq| seq >= scope.run.epoch);
        if scope.member.is_none() || is_confirmed || !def[next].traits().is_disruptive {
            return Vec::new();
        }
        let held =
            self.held.iter().filter(|&&(_, node)| !self.steps[node].is_waived).map(|&(_, node)| &def[node]);
        held.filter(|step| step.traits().repeat == Repeat::BeforeEachDisruption)
            .map(|step| step.name.clone())
            .collect()
    }

    fn next_release(&self, directive: Directive) -> Option<StepIndex> {
        let flags = self.status_flags();
        let is_over = directive.is_winding_up() || self.is_through();
        let due = match directive.holds {
            HoldPolicy::Keep | HoldPolicy::Leave => None,
            HoldPolicy::Release if !is_over => self.spent.last().filter(|_| !self.is_undoing),
            HoldPolicy::Release | HoldPolicy::Suspend => self.held.last().filter(|_| flags.is_idle()),
        };
        self.queued.last().or(due).filter(|_| self.releasing.is_empty()).map(|&(_, node)| node)
    }

    /// The `wanted` holds that were taken and are not sure to be in force, each with the gates that follow it.
    pub fn retakes(&self, def: &Steps, wanted: impl Fn(StepIndex) -> bool) -> Vec<String> {
        let mut retaken = BTreeSet::new();
        let is_retaken = |&node: &StepIndex| {
            let step = &self.steps[node];
            let is_gate = step.impact == Impact::Done
                && matches!(def[node].traits().repeat, Repeat::WithHold | Repeat::AfterRestart)
                && def.dag().parents(node).any(|parent| retaken.contains(&parent));
            let is_lacking = step.is_lifted(&def[node]) || step.retake() != Impact::None;
            (is_lacking || is_gate) && wanted(node) && retaken.insert(node)
        };
        def.dag().order().into_iter().filter(is_retaken).map(|node| def[node].name.clone()).collect()
    }

    pub fn has_lifted(&self, def: &Steps) -> bool {
        self.steps.iter().zip(def.iter()).any(|(step, def)| step.is_lifted(def))
    }

    /// The steps that a rollback undoes, the last begun first.
    fn undoable(&self, def: &Steps) -> Vec<StepIndex> {
        let mut nodes: Vec<StepIndex> =
            (0..def.len()).filter(|&node| self.steps[node].is_undoable(&def[node])).collect();
        // A child that has its fleet goes first, since an earlier one may need the same.
        nodes.sort_by_key(|&node| std::cmp::Reverse((self.steps[node].has_lock(), self.steps[node].began)));
        nodes
    }

    /// Plans the rollback. With `all_holds`, a hold is taken again even if no undone step depends on it.
    pub fn plan_undo(&self, def: &Steps, all_holds: bool, verify: Option<&str>) -> Decision {
        let undoable = self.undoable(def);
        let relied_on = def.dag().ancestors(undoable.iter().copied());
        let all_holds = all_holds && !undoable.is_empty();
        Decision::record(GraphEvent::Undoing {
            redo: self
                .retakes(def, |node| relied_on.contains(&node) || all_holds && def[node].release.is_some()),
            undo: undoable.iter().map(|&node| def[node].name.clone()).collect(),
            verify: verify.map(str::to_owned),
        })
    }

    pub fn consult(&self, def: &Steps, scope: Scope, at: &[Segment], query: WorkQuery) -> Option<WorkReply> {
        let [Segment::Step(name), rest @ ..] = at else { return None };
        let node = def.find(name)?;
        let member =
            if def[node].is_about_created { self.created.as_deref().or(scope.member) } else { scope.member };
        self.steps[node].consult(
            &def[node],
            Scope { member, ..scope }.within(&GraphView(self, def)),
            rest,
            query,
        )
    }
}
