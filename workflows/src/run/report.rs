//! One walk over a run, which gathers what it waits for, what it holds and how each can be answered.

use std::borrow::Cow;

use super::{BudgetStatus, Hold, MemberStatus, Reversal, StepStatus, Wait, WaveStatus};
use crate::{guards::GuardStatus, kinds::KindStatuses, permits::Freeze, prelude::*};

/// How much of the run is walked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Only down to the first wait, which costs the same for any size of fleet.
    FirstWait,
    /// Only the parts that wait.
    Waits,
    #[default]
    All,
}

pub type GeneratedSteps = BTreeMap<Option<String>, Vec<Steps>>;

/// A wait, with the decision that each answer to it would record.
pub struct Question {
    pub wait: Wait,
    pub answers: Vec<(Verb, Decision)>,
    /// True if the wait can be answered but holds nothing up, like a failure that the budget tolerates.
    pub is_optional: bool,
    pub is_failure: bool,
    /// If only the step's whole member can be skipped, the reason.
    pub unskippable: Option<&'static str>,
    /// The part of the run that asks.
    pub at: Address,
}

impl Question {
    pub fn takes(&self, verb: Verb) -> bool {
        self.answers.iter().any(|(offered, _)| *offered == verb)
    }
    /// Says what an approval does, and to which members or instances.
    pub fn approves(&mut self, effect: &str, members: Vec<String>) {
        (self.wait.on_approval, self.wait.members) = (Some(effect.to_owned()), members);
    }

    pub fn into_wait(self) -> Wait {
        let mut answers: Vec<Verb> = self.answers.iter().map(|(verb, _)| *verb).collect();
        answers.dedup();
        Wait { answers, ..self.wait }
    }
}

/// A hold, with what `release` needs to know about it.
pub struct AddressedHold {
    pub hold: Hold,
    pub at: Address,
    /// Whether steps that rely on it are running.
    pub is_in_use: bool,
    pub is_releasing: bool,
}

/// What one walk over a run gathers.
#[derive(Default)]
pub struct Report<'a> {
    /// The run's id.
    pub(super) run: &'a str,
    pub detail: Detail,
    /// The address that the walk has reached.
    pub at: Address,
    /// True within parts that are winding up or have ended, whose questions no longer matter.
    pub is_muted: bool,
    /// True within a member whose failure is tolerated, and whose questions therefore hold nothing up.
    is_tolerated: bool,
    pub questions: Vec<Question>,
    pub holds: Vec<AddressedHold>,
    pub steps: Vec<StepStatus>,
    /// The member whose own steps are gathered in `focused_steps`.
    pub focus: Option<&'a str>,
    pub focused_steps: Vec<StepStatus>,
    pub members: Vec<MemberStatus>,
    pub budgets: Vec<BudgetStatus>,
    /// The wave of the rollout that is under way, or else of the last that has begun.
    pub wave: Option<WaveStatus>,
    pub guards: Vec<GuardStatus>,
    /// The members that a person may give up.
    pub skippable: Vec<Address>,
    pub reversals: Vec<Reversal>,
    pub changed_fleets: Vec<String>,
    pub unaccounted: Vec<String>,
    pub kinds: KindStatuses,
    /// The step graphs that machines have generated as they ran, by the step that each machine runs as.
    pub generated_steps: GeneratedSteps,
    /// The children that release a hold and wait for an answer, in parts of the run that are otherwise muted.
    pub asking_releases: Vec<Address>,
    /// The decisions that would enter the members that are out in the ledger, where it lacks them.
    pub unregistered: Vec<Decision>,
}

impl<'a> Report<'a> {
    pub fn new(run: &'a str, detail: Detail) -> Self {
        Self { run, detail, ..Self::default() }
    }

    /// True if the walk has found all that it was asked for.
    pub fn is_full(&self) -> bool {
        self.detail == Detail::FirstWait && self.questions.iter().any(|question| !question.is_optional)
    }

    pub fn within(&mut self, segment: Segment, walk: impl FnOnce(&mut Self)) {
        self.at.0.push(segment);
        walk(self);
        self.at.0.pop();
    }

    /// Walks a child that releases a hold. Its questions count even where the rest of the run is muted.
    pub fn within_release(&mut self, walk: impl FnOnce(&mut Self)) {
        let was_muted = std::mem::take(&mut self.is_muted);
        let first = self.questions.len();
        self.with_tolerated(false, walk);
        self.is_muted = was_muted;
        if was_muted && self.questions[first..].iter().any(|question| !question.answers.is_empty()) {
            self.asking_releases.push(self.at.clone());
            for question in &mut self.questions[first..] {
                question.wait.alternatives.push(format!("rollbook cancel {}", self.run));
            }
        }
    }

    /// Walks a member whose questions are optional if the run can do without it.
    pub fn tolerated_if(&mut self, condition: bool, walk: impl FnOnce(&mut Self)) {
        self.with_tolerated(self.is_tolerated || condition, walk);
    }

    /// Walks a part whose questions are not optional if it is releasing a hold, since the run cannot end before that.
    pub fn releasing_if(&mut self, condition: bool, walk: impl FnOnce(&mut Self)) {
        self.with_tolerated(self.is_tolerated && !condition, walk);
    }

    fn with_tolerated(&mut self, is_tolerated: bool, walk: impl FnOnce(&mut Self)) {
        let before = std::mem::replace(&mut self.is_tolerated, is_tolerated);
        walk(self);
        self.is_tolerated = before;
    }

    pub fn muted_if(&mut self, condition: bool, walk: impl FnOnce(&mut Self)) {
        let before = self.is_muted;
        self.is_muted |= condition;
        walk(self);
        self.is_muted = before;
    }

    /// Adds a wait that a person can answer, unless the report is muted. The answers' addresses are relative to `at`.
    pub fn ask(
        &mut self,
        since: Stamp,
        reason: String,
        answers: impl IntoIterator<Item = (Verb, Decision)>,
    ) -> Option<&mut Question> {
        if self.is_muted {
            return None;
        }
        let answers =
            Vec::from_iter(answers.into_iter().map(|(verb, decision)| (verb, self.address(decision))));
        let id = wait_id(since);
        let commands = answers.iter().map(|(verb, _)| match verb {
            Verb::Approve | Verb::Reject => format!("rollbook {} {} {id}", verb.command(), self.run),
            Verb::Retry | Verb::Skip => self.command(verb.command()),
        });
        self.add_wait(since, reason, commands.collect());
        let question = self.questions.last_mut()?;
        question.answers = answers;
        Some(question)
    }

    /// Adds a wait that takes no answer. It ends while a process drives the run, or once its cause is fixed.
    pub fn tell(&mut self, since: Stamp, reason: String) {
        self.add_wait(since, reason, self.run_commands(&["resume", "cancel"]));
    }

    /// The commands with these names, for the run as a whole.
    pub fn run_commands(&self, names: &[&str]) -> Vec<String> {
        names.iter().map(|name| format!("rollbook {name} {}", self.run)).collect()
    }

    /// Addresses a decision to the part that the walk has reached.
    pub fn address(&self, decision: Decision) -> Decision {
        self.at.0.iter().rev().cloned().fold(decision, Decision::under)
    }

    /// Adds an error that the run keeps retrying. No command makes it retry sooner.
    pub fn degrade(&mut self, since: Stamp, fault: &str) {
        self.add_wait(since, format!("degraded: {fault}"), self.run_commands(&["wait", "cancel"]));
    }

    /// Adds a wait for the end of a freeze.
    pub fn frozen(&mut self, since: Stamp, freeze: &Freeze) {
        let go_past = format!("rollbook resume {} --break-freeze --reason TEXT", self.run);
        self.add_wait(since, freeze.describe(), vec![freeze.fix(), go_past]);
    }

    /// A command for this member, that can be pasted into a shell.
    pub fn member_command(&self, name: &str, member: &str) -> String {
        format!("rollbook {name} {}{}", self.run, flag("member", member))
    }

    /// Adds the wait of a run that only a server drives, so that `resume` would not help.
    pub fn await_server(&mut self, since: Stamp) {
        let commands = vec!["rollbook serve".into(), format!("rollbook cancel {}", self.run)];
        self.add_wait(since, "no rollbook server is running it".into(), commands);
    }

    /// Adds a wait for holds that could not be released before `what` can start. The holds must be in the report
    /// already.
    pub fn await_holds(&mut self, since: Stamp, what: &str) {
        let commands = ["", " --forget"].map(|flag| format!("rollbook release {} --all{flag}", self.run));
        let mut reason = format!("{what} cannot start until the run's holds are released");
        reason.extend(self.holds.iter().find_map(|AddressedHold { hold, .. }| {
            Some(format!("; the release of {} failed: {}", hold.step, hold.error.as_ref()?))
        }));
        self.add_wait(since, reason, commands.into());
    }

    /// Adds a wait with the commands that end it, the likeliest first.
    pub fn add_wait(&mut self, since: Stamp, reason: String, commands: Vec<String>) {
        let mut commands = commands.into_iter();
        let (fix, alternatives) = (commands.next().unwrap_or_default(), commands.collect());
        let (step, member) = (self.at.step(), self.at.member().map(str::to_owned));
        let (id, since) = (wait_id(since), since.time);
        let wait = Wait { id, reason, fix, alternatives, since, step, member, ..Wait::default() };
        self.questions.push(Question {
            wait,
            answers: Vec::new(),
            is_optional: self.is_tolerated,
            is_failure: false,
            unskippable: None,
            at: self.at.clone(),
        });
    }

    /// A command for the member here, or else for the step here, that can be pasted into a shell.
    pub fn command(&self, name: &str) -> String {
        let flag = match (self.at.member(), self.at.step()) {
            (Some(member), _) => flag("member", member),
            (None, Some(step)) => flag("step", &step),
            (None, None) => String::new(),
        };
        format!("rollbook {name} {}{flag}", self.run)
    }

    /// The step here, and its member, as the subject of a sentence.
    pub fn subject(&self) -> String {
        let step = self.at.step().unwrap_or_default();
        self.at.member().map_or(format!("step {step}"), |member| format!("step {step} on {member}"))
    }

    /// The first failure that holds the run up, in words.
    pub fn failure(&self) -> Option<String> {
        let mut binding = self.questions.iter().filter(|question| !question.is_optional);
        Some(binding.find(|question| question.is_failure)?.wait.reason.clone())
    }
}

pub fn wait_id(since: Stamp) -> String {
    format!("w{}", since.seq)
}

/// A value as one word for a shell.
pub fn shell_word(value: &str) -> Cow<'_, str> {
    shlex::try_quote(value).unwrap_or(Cow::Borrowed(value))
}

/// An option with its value, after a space, that can be pasted into a shell.
pub fn flag(name: &str, value: &str) -> String {
    format!(" --{name}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell_word(value))
}

/// How many names a sentence has room for.
pub(super) const NAMES_SHOWN: usize = 8;

/// Joins the first few names, and says how many more there are.
pub fn some_of<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = (names.len() > NAMES_SHOWN).then(|| format!("and {} more", names.len() - NAMES_SHOWN));
    names.take(NAMES_SHOWN).cloned().chain(more).collect::<Vec<_>>().join(", ")
}
