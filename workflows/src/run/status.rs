//! A run as people and programs see it. The JSON of these types is part of the interface.

use std::fmt;

use super::{PlannedStep, report::NAMES_SHOWN};
use crate::{
    definition::ApprovalRule,
    guards::GuardStatus,
    kinds::{KindStatuses, instance_group::rules::InstanceGroupState},
    prelude::*,
};

/// The state of a run, a step or a member.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// It has not started.
    #[default]
    Pending,
    /// It is under way.
    Running,
    /// It is unfinished, and no engine has it.
    Interrupted,
    /// Only a person can move it on.
    Waiting,
    /// A person has paused it.
    Paused,
    /// It is a standing budget, a freeze or a permit taken by hand, and applies without any engine.
    InForce,
    /// It has done its work.
    Succeeded,
    /// It has failed.
    Failed,
    /// It was stopped before its end.
    Cancelled,
    /// It was undone.
    RolledBack,
    /// It was passed over. Only steps and members are.
    Skipped,
    /// It needed nothing. Only members do.
    Unchanged,
}

impl State {
    /// Whether a run in this state has ended.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled | Self::RolledBack)
    }

    /// The state to show for this recorded state, given whether a process is running the run.
    pub fn given(self, is_driven: bool) -> Self {
        if self == Self::Running && !is_driven { Self::Interrupted } else { self }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

/// How an unfinished run is coming to an end, short of its goal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "Course")]
pub enum WindDown {
    /// It will end as failed.
    Failing,
    /// It will end as cancelled.
    Cancelling,
    /// It is undoing its work.
    RollingBack,
}

/// How many of a rollout's members, or of a workflow's steps, have had their turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// Those that have.
    pub done: usize,
    /// All of them.
    pub total: usize,
}

/// A run's line in a list. It is stored with each commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// The word after `kind:`.
    pub kind: String,
    /// What it does, in a line, if its submitter has said. `exec` gives its command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// Whether it is the one run of a name that loops.
    pub loops: bool,
    /// Its state.
    pub state: State,
    /// How far it is.
    pub progress: Progress,
    /// How many of its members have failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: usize,
    /// How many were skipped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: usize,
    /// When it was submitted.
    pub created: Time,
    /// The time of its last event.
    pub updated: Time,
    /// The first thing that it waits for.
    pub waits_for: Option<String>,
    /// Whether a hold is in force.
    pub holding: bool,
    /// The state that instance-manager would give it, if it is an `InstanceGroup`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provisioning: Option<InstanceGroupState>,
}

/// All that there is to say of a run.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// Its id.
    pub id: String,
    /// Its definition's name.
    pub name: String,
    /// Its line in a list.
    #[serde(flatten)]
    pub summary: Summary,
    /// The sequence number of its last event.
    pub seq: u64,
    /// How many of its oldest events a prune has dropped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trimmed: u64,
    /// The process that drives it.
    pub driver: Option<String>,
    /// Why it failed, or is being rolled back.
    pub cause: Option<String>,
    /// Whether it is failing, cancelling or rolling back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub course: Option<WindDown>,
    /// The members of its rollouts.
    pub members: Vec<MemberStatus>,
    /// The budget of each rollout that has listed its members.
    pub budgets: Vec<BudgetStatus>,
    /// The wave that it is in, if it has waves, a bake or guards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wave: Option<WaveStatus>,
    /// Its guards, once they have been polled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<GuardStatus>,
    /// Its steps. One that each member goes through is listed once.
    pub steps: Vec<StepStatus>,
    /// The steps of the member that was asked for, each with the state that it has for that member.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member_steps: Option<Vec<StepStatus>>,
    /// Whether a cancel would remove all that the run owns, as `destroy_on_terminate` asks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub destroys_on_cancel: bool,
    /// What it waits for.
    pub waits: Vec<Wait>,
    /// The holds in force.
    pub holds: Vec<Hold>,
    /// What its rollback could not undo.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub still_changed: Vec<Reversal>,
    /// The requests, such as a cancel, that the process which drives it has not read yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<String>,
    /// Instances with its group's tag that no run had accounted for, and entries in its target that are not its own.
    pub unaccounted: Vec<String>,
    /// What its kinds add.
    #[serde(flatten)]
    pub kinds: KindStatuses,
    /// The effects and timers that are open.
    pub activity: Vec<Activity>,
}

impl Status {
    /// True if a member failed or was skipped, or a hold is still in force.
    pub fn needs_attention(&self) -> bool {
        !self.holds.is_empty()
            || self.members.iter().any(|member| matches!(member.state, State::Failed | State::Skipped))
    }
}

/// One member.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct MemberStatus {
    /// Its id.
    pub id: String,
    /// Its state.
    pub state: State,
    /// Since when it has had that state.
    pub since: Time,
    /// The `use` step whose rollout it is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<String>,
    /// Its value of the field that the rollout takes one at a time, or else of `zone`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The step that it is at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,

    /// True if it is changed, and a rollback has yet to take it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits_undo: bool,
    /// Why it failed, was skipped or counts as down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// One rollout's budget.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Budget")]
pub struct BudgetStatus {
    /// The `use` step that the rollout runs as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<String>,
    /// The budget, in numbers of members.
    #[serde(flatten)]
    pub limits: Limits,
}

/// How far a rollout is through its waves.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Wave")]
pub struct WaveStatus {
    /// The wave's number, from 1.
    pub number: usize,
    /// How many waves there are.
    pub of: usize,
    /// The earliest end of its bake, while the bake's clock runs or its members are warming up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bake_until: Option<Time>,
    /// True once the rollout is done.
    #[serde(skip)]
    pub(crate) is_over: bool,
}

/// A budget resolved for a fleet of some size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    /// Members that may be down at once.
    pub max_unavailable: usize,
    /// Instances that may exist beyond a group's size.
    pub max_surge: usize,
    /// Members that go first, alone.
    pub canary: usize,
    /// Failed members that the run tolerates.
    pub max_failures: usize,
    /// Members that may be under way at once.
    #[serde(skip)]
    pub(crate) at_once: usize,
}

/// One step.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct StepStatus {
    /// Its name, after those of the steps that it is in.
    pub name: String,
    /// Its state.
    pub state: State,
    /// For a step of each member, how many have passed it, of those whose conditions have not skipped it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Something that a run waits for.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Wait {
    /// Names it for as long as it asks the same thing.
    pub id: String,
    /// What it is.
    pub reason: String,
    /// The command that moves the run on.
    pub fix: String,
    /// Other commands that do.
    pub alternatives: Vec<String>,
    /// The answers that it takes.
    pub answers: Vec<Verb>,
    /// Since when.
    pub since: Time,
    /// The step that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// The member that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// The guard that it concerns. To skip or approve it waives that guard.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guard: Option<String>,
    /// What an approver needs to know, if it is the question of an `approve` step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Box<Approval>>,
    /// What an approval does to `members`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_approval: Option<String>,
    /// All the members that an approval is for, of which `reason` names the first few.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<String>,
}

impl Wait {
    /// What an approver needs to know beyond the reason, a line each.
    pub fn facts(&self) -> Vec<String> {
        let effect = self.on_approval.as_ref().filter(|_| self.members.len() > NAMES_SHOWN);
        let all = effect.map(|effect| format!("if you approve, {effect}: {}", self.members.join(", ")));
        self.approval.iter().flat_map(|approval| approval.lines()).chain(all).collect()
    }
}

/// What an approver needs to know.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// The question.
    pub question: String,
    /// Who must approve, if the step says.
    pub rule: Option<ApprovalRule>,
    /// Those who have approved so far.
    pub approved_by: Vec<String>,
    /// Who submitted the run or its schedule, and who has moved it to another folder since.
    pub submitted_by: Vec<String>,
    /// The run's params.
    pub params: BTreeMap<String, String>,
    /// The members that the run was limited to, if it was.
    pub only: Vec<String>,
    /// The members that it leaves out.
    pub exclude: Vec<String>,
    /// The folder in which its commands run, where scripts can still be edited. It is null if the run has `files`.
    pub folder: Option<String>,
    /// The first 20 of the steps that wait for the approval.
    pub next: Vec<PlannedStep>,
}

impl Approval {
    /// The facts in words, a line each.
    pub(super) fn lines(&self) -> Vec<String> {
        let list = |label: &str, items: Vec<String>| {
            (!items.is_empty()).then(|| format!("{label}: {}", items.join(", ")))
        };
        // A value is quoted unless it is one plain word, so that it cannot pass for another param or another line.
        let param = |(name, value): (&String, &String)| match shlex::try_quote(value) {
            Ok(quoted) if quoted == **value => format!("{name}={value}"),
            _ => format!("{name}={value:?}"),
        };
        let step = |step: &PlannedStep| format!("{} ({})", step.name, step.action);
        let editable = self.folder.as_ref().filter(|_| self.rule.is_some());
        let lines = [
            list("submitted by", self.submitted_by.clone()),
            list("params", self.params.iter().map(param).collect()),
            list("only these members", self.only.clone()),
            list("without these members", self.exclude.clone()),
            list("next steps", self.next.iter().map(step).collect()),
            editable.map(|folder| {
                format!("scripts: those in {folder}, which can still be edited, since the run has no `files`")
            }),
            self.rule.as_ref().map(|rule| format!("needs: {rule}")),
            list("approved so far by", self.approved_by.clone()),
        ];
        lines.into_iter().flatten().collect()
    }
}

/// An answer to a wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Answer")]
pub enum Verb {
    /// Let it go on.
    Approve,
    /// Do not let it go on.
    Reject,
    /// Try again.
    Retry,
    /// Go on without it.
    Skip,
}

impl Verb {
    /// The name of the command that gives it.
    pub fn command(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Reject => "reject",
            Self::Retry => "retry",
            Self::Skip => "skip",
        }
    }
}

/// A temporary change that is in force.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    /// The step that took it.
    pub step: String,
    /// The member that it is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// Since when.
    pub since: Time,
    /// Why its release failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The command that releases it.
    pub fix: String,
}

/// An open effect or timer.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    /// What it is, in words.
    pub what: String,
    /// The step that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// The member that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// When a timer ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    /// The last line that it has printed. Of a gate or a drain, why it has not ended yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_line: Option<String>,
}

/// One line of what a rollback would do.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "RollbackStep")]
pub struct Reversal {
    /// The step.
    pub step: String,
    /// The member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// Why it stays as it is. Without this it is undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stays: Option<String>,
}

/// What a rollback would do.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RollbackPlan {
    /// Names this list. A rollback that gives it as `plan` is refused if the list has changed.
    #[serde(default)]
    pub id: String,
    /// Each step that has changed something, in the order of the rollback.
    pub steps: Vec<Reversal>,
    /// The fleets that the run has changed and since unlocked, which another run may have changed too.
    pub fleets: Vec<String>,
}
