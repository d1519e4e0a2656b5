//! Steps as a run stores them. These types are part of the stored format.

use serde::Serializer;

use super::{Cycle, Dag, actions::only_if::OnlyIf, dag::StepIndex};
use crate::{prelude::*, syntax::template::Condition};

/// Steps with unique names, whose needs exist and form no cycle.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "Vec<Step>")]
pub struct Steps {
    list: Vec<Step>,
    by_name: HashMap<String, StepIndex>,
    dag: Dag,
}

/// Why a list of steps does not form a graph.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StepsError {
    /// This step has the name of an earlier one.
    #[error("two steps have the same name")]
    Duplicate(StepIndex),
    /// A step needs one that is not there.
    #[error("a step needs one that does not exist")]
    Missing {
        /// The step.
        step: StepIndex,
        /// The position in its `needs`.
        need: usize,
    },
    /// Steps need each other.
    #[error(transparent)]
    Cycle(#[from] Cycle),
}

impl TryFrom<Vec<Step>> for Steps {
    type Error = StepsError;

    fn try_from(list: Vec<Step>) -> Result<Self, StepsError> {
        let mut by_name = HashMap::with_capacity(list.len());
        for (node, step) in list.iter().enumerate() {
            if by_name.insert(step.name.clone(), node).is_some() {
                return Err(StepsError::Duplicate(node));
            }
        }
        let needs_of = |(step, Step { needs, .. }): (StepIndex, &Step)| {
            let find = |(need, name)| by_name.get(name).copied().ok_or(StepsError::Missing { step, need });
            needs.iter().enumerate().map(find).collect()
        };
        let needs: Vec<Vec<StepIndex>> = list.iter().enumerate().map(needs_of).collect::<Result<_, _>>()?;
        Ok(Self { dag: Dag::new(&needs)?, list, by_name })
    }
}

impl Steps {
    /// Steps that run one after another.
    pub(crate) fn in_order(steps: impl IntoIterator<Item = Step>) -> Result<Self, StepsError> {
        let mut before = None;
        let chain = |step: Step| Step { needs: Vec::from_iter(before.replace(step.name.clone())), ..step };
        Self::try_from(Vec::from_iter(steps.into_iter().map(chain)))
    }

    /// The position of the step with this name.
    pub fn find(&self, name: &str) -> Option<StepIndex> {
        self.by_name.get(name).copied()
    }

    /// Notes that a template reads this step's output.
    pub(crate) fn export(&mut self, step: StepIndex) {
        self.list[step].exports = true;
    }

    /// What depends on what.
    pub fn dag(&self) -> &Dag {
        &self.dag
    }
}

impl std::ops::Deref for Steps {
    type Target = [Step];

    fn deref(&self) -> &[Step] {
        &self.list
    }
}

impl PartialEq for Steps {
    fn eq(&self, other: &Self) -> bool {
        self.list == other.list
    }
}

impl Serialize for Steps {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.list.serialize(serializer)
    }
}

/// One node of a step graph.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// Unique in its graph, and without `/`.
    pub name: String,
    /// The steps that it waits for. In a list, that is the one before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    /// When this is false the step is skipped, and its dependents still run.
    #[serde(default, rename = "if", skip_serializing_if = "Option::is_none")]
    pub condition: Option<Condition>,
    /// A read before its first attempt, which skips the step if that is not needed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_if: Option<Box<OnlyIf>>,
    /// Variables for all of its commands, and for a child's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Template>,
    /// What it does.
    pub task: Task,
    /// What takes the task back in a rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Box<Undo>>,
    /// What ends the hold that this step takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<Box<Task>>,
    /// Who must approve, if it is an `approve` step with a rule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Box<crate::definition::ApprovalRule>>,
    /// Whether a template reads its output. Only then does a run's state keep that in memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exports: bool,
    /// True if the step acts on the instance that an earlier step has created, and not on the member itself. Only
    /// steps that a kind generates as it runs do that, so this is never stored.
    #[serde(skip)]
    pub(crate) is_about_created: bool,
}

impl Step {
    /// A step without any of the options.
    pub(crate) fn plain(name: &str, task: Task) -> Self {
        let (needs, condition, only_if, env, undo, release, approval, exports, is_about_created) =
            Default::default();
        Self {
            approval,
            name: name.to_owned(),
            needs,
            condition,
            only_if,
            env,
            task,
            undo,
            release,
            exports,
            is_about_created,
        }
    }

    pub(crate) fn traits(&self) -> ActionTraits<'_> {
        self.task.action.performer().traits()
    }

    /// The definition that it runs, if it runs one.
    pub fn child(&self) -> Option<&Child> {
        if let Action::Use(child) = &self.task.action { Some(child) } else { None }
    }
}

impl Task {
    /// A task that is safe to send again when its outcome is unknown.
    pub(crate) fn idempotent(action: Action, timeout: Option<Period>, retry: Retry) -> Self {
        Self { action, timeout, retry, on_unknown: OnUnknown::Repeat }
    }
}

/// How a step is taken back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    /// The task that undoes the step.
    pub task: Task,
    /// True if the undo also runs after the step failed or was cut short.
    pub after_failure: bool,
}

/// An action, with what to do when it is slow, fails or leaves no result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// The action.
    pub action: Action,
    /// The time that one attempt has. `sleep` has none, and `approve` and `use` only when given one.
    pub timeout: Option<Period>,
    /// What follows a failure.
    pub retry: Retry,
    /// What follows an unknown outcome.
    pub on_unknown: OnUnknown,
}

/// What follows when nobody knows whether an action happened.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnUnknown {
    /// Wait for a person.
    Ask,
    /// Do it again.
    Repeat,
    /// Run a probe. Success means done, exit status 1 or HTTP 404 means not done, and anything else asks a person.
    Probe(Call),
}
