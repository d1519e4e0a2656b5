//! Builds what people see of a run: its report, its status and its line in a list. Nothing here changes the run.

use rollbook_engine::{Core, Standing};

use super::{PlannedStep, Reversal, RollbackPlan, Run, Status, StepStatus, Summary, WindDown, plan};
use super::{lifecycle::Phase, report::Question, status::Activity};
use crate::prelude::*;

impl Run {
    /// Walks the run, and gathers its waits, holds, steps and members.
    pub(super) fn report(&self, detail: Detail, now: Time) -> Report<'_> {
        let mut report = self.own_report(detail, now);
        if self.is_finished() {
            self.notifications.report(&mut report);
        }
        report
    }

    /// The report without the undelivered notifications.
    pub(super) fn own_report(&self, detail: Detail, now: Time) -> Report<'_> {
        self.fill(Report::new(&self.submission.id, detail), now)
    }

    fn fill<'a>(&self, mut report: Report<'a>, now: Time) -> Report<'a> {
        let id = &self.submission.id;
        if !self.is_finished()
            && let Some((lacking, since)) = self.lacking().zip(self.attached)
        {
            report.tell(since, lacking.to_owned());
        }
        if let Some(since) = self.imported {
            let reason = "it was imported, and the original run may have continued since the export was \
                made; check that before you resume it";
            report.tell(since, reason.into());
        }
        if let Some(since) = self.paused {
            report.tell(since, "it is paused".into());
        }
        self.start.report(&mut report);
        self.in_scope(now, |scope| self.machine.report(self.definition(), scope, &mut report));
        if self.is_blocked_by_holds() {
            report.await_holds(self.last, "the new definition");
        }
        if let Some(quarantined) = &self.quarantined {
            quarantined.amend(id, &mut report);
        }
        self.wait_ages.restore(&mut report.questions);
        report
    }

    /// The state of each step of one member, in every rollout that has it.
    pub fn steps_of(&self, member: &str, is_driven: bool) -> Vec<StepStatus> {
        let mut report = Report::new(&self.submission.id, Detail::All);
        report.focus = Some(member);
        let steps = self.fill(report, self.last.time).focused_steps.into_iter();
        steps.map(|step| StepStatus { state: step.state.given(is_driven), ..step }).collect()
    }

    /// The commands that answer the first thing which the run waits for.
    pub fn commands_to_go_on(&self) -> Vec<String> {
        let mut questions = self.report(Detail::FirstWait, self.last.time).questions.into_iter();
        let first = questions.find(|question| !question.is_optional).map(|question| question.wait);
        first.map(|wait| [vec![wait.fix], wait.alternatives].concat()).unwrap_or_default()
    }

    /// The run's steps, including those that its kinds have generated as it ran.
    pub fn outline(&self) -> Vec<PlannedStep> {
        plan::outline_with(&self.submission, self.report(Detail::All, self.last.time).generated_steps)
    }

    /// What a rollback would do.
    pub fn rollback_plan(&self) -> RollbackPlan {
        let report = self.report(Detail::All, self.last.time);
        let id = format!("{:.16}", crate::definition::hash(json!(report.reversals).to_string()));
        RollbackPlan { id, steps: report.reversals, fleets: report.changed_fleets }
    }

    /// The full status of a run. `is_driven` is true if a process is running it; otherwise it shows as interrupted.
    pub fn status(core: &Core<Self>, driver: Option<String>, is_driven: bool, now: Time) -> Status {
        let run = core.state();
        let id = &run.submission.id;
        let mut summary = run.summarize(core.activity());
        let mut report = run.report(Detail::All, now - core.clock_offset());
        report.questions.retain(|question| !question.is_optional);
        run.explain_approvals(&mut report.questions);
        if !is_driven && core.standing() == Standing::Working {
            if run.definition().body.spec().scheduled().is_some() {
                report.await_server(run.last);
            } else if run.wind_down() == Some(WindDown::Cancelling) {
                let reason =
                    "it has been cancelled, but no rollbook process is running it to finish the cancellation";
                report.add_wait(run.last, reason.into(), vec![format!("rollbook resume {id}")]);
            } else {
                report.tell(run.last, "no rollbook process is running it".into());
            }
        }
        report.members.iter_mut().for_each(|member| member.state = member.state.given(is_driven));
        report.steps.iter_mut().for_each(|step| step.state = step.state.given(is_driven));
        summary.state = summary.state.given(is_driven);
        // A bake under guards only counts while they are polled.
        if !is_driven && !report.guards.is_empty() {
            report.wave.iter_mut().for_each(|wave| wave.bake_until = None);
        }
        Status {
            id: id.clone(),
            name: run.definition().name.clone(),
            summary,
            seq: core.head(),
            trimmed: 0,
            driver,
            cause: run.machine.cause().map(str::to_owned),
            course: run.wind_down(),
            members: report.members,
            budgets: report.budgets,
            wave: report.wave,
            guards: report.guards,
            steps: report.steps,
            member_steps: None,
            destroys_on_cancel: run.ended().is_none() && run.destroys_on_cancel(),
            waits: report.questions.into_iter().map(Question::into_wait).collect(),
            holds: report.holds.into_iter().map(|held| held.hold).collect(),
            still_changed: run.still_changed(report.reversals),
            unread: Vec::new(),
            unaccounted: report.unaccounted,
            kinds: report.kinds,
            activity: Self::activity(core).collect(),
        }
    }

    /// The changes that a finished rollback has not undone.
    pub(super) fn still_changed(&self, mut reversals: Vec<Reversal>) -> Vec<Reversal> {
        let is_over = self.ended().is_some() && matches!(self.machine.phase, Phase::Halting | Phase::Undoing);
        reversals.retain(|line| is_over && line.stays.is_some());
        reversals
    }

    /// How many members have failed, and how many were skipped. Those of children are counted at the end.
    pub(super) fn failed_and_skipped(&self, own: &KindSummary) -> (usize, usize) {
        if own.failed_and_skipped.is_some() || self.ended().is_none() {
            return own.failed_and_skipped.unwrap_or_default();
        }
        let members = self.report(Detail::All, self.last.time).members;
        let count = |state| members.iter().filter(|member| member.state == state).count();
        (count(State::Failed), count(State::Skipped))
    }

    /// The effects and timers that are open, in the order of [`Core::open`].
    pub fn activity(core: &Core<Self>) -> impl Iterator<Item = Activity> {
        core.open().iter().map(|(at, open)| {
            let until = match open.intent {
                Intent::Timer(until) => until.checked_add_signed(core.clock_offset()),
                Intent::Alarm(until) => Some(until),
                _ => None,
            };
            let what = match (at.0.last(), until) {
                _ if open.stopping => "stopping",
                (Some(Segment::Part(part)), _) => part,
                (Some(Segment::Member(_)), _) => "survey",
                (_, Some(_)) => "timer",
                (_, None) => "running",
            };
            let member = at.member().map(str::to_owned);
            Activity { what: what.to_owned(), step: at.step(), member, until, last_line: None }
        })
    }

    fn wind_down(&self) -> Option<WindDown> {
        match self.machine.phase {
            _ if self.machine.ended().is_some() || self.next.is_some() || self.quarantined.is_some() => None,
            Phase::Forward => None,
            Phase::Failing => Some(WindDown::Failing),
            Phase::Cancelling { .. } => Some(WindDown::Cancelling),
            Phase::Halting | Phase::Undoing => Some(WindDown::RollingBack),
        }
    }

    /// Whether members have failed or were skipped, so that `rerun --failed` has something to do.
    pub(super) fn can_rerun_failed(&self) -> bool {
        let def = self.definition();
        def.body.traits().repeats_work && self.failed_and_skipped(&self.machine.summary(def)) != (0, 0)
    }

    /// The line in a list of runs. It is stored with every commit.
    pub(super) fn summarize(&self, activity: rollbook_engine::Activity) -> Summary {
        let state = self.ended().unwrap_or(match self.own_standing(activity) {
            _ if self.is_paused() => State::Paused,
            Standing::Stalled if self.is_in_force() => State::InForce,
            Standing::Stalled => State::Waiting,
            _ if self.attached.is_none() || self.machine.is_queued(self.definition()) => State::Pending,
            _ => State::Running,
        });
        let mut waits = self.report(Detail::FirstWait, self.last.time).questions.into_iter();
        let own = self.machine.summary(self.definition());
        let (failed, skipped) = self.failed_and_skipped(&own);
        Summary {
            failed,
            skipped,
            kind: self.definition().kind().into(),
            title: self.latest().title.clone(),
            loops: self.latest().definition.body.loops(),
            state,
            progress: own.progress,
            created: self.created,
            updated: self.last.time,
            provisioning: own.provisioning,
            waits_for: waits.find(|question| !question.is_optional).map(|question| question.wait.reason),
            holding: self.status_flags().holding
                && self.quarantined.as_ref().is_none_or(|quarantined| quarantined.ended.is_none()),
        }
    }
}
