//! `approve`: puts a question to a person.

use crate::{
    definition::{ApprovalRule, person},
    prelude::*,
};

/// The question. Who may answer it is in [`Step::approval`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Approve(pub Template);

/// A question with a rule for who must approve. Such a step cannot be skipped.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Approval", deny_unknown_fields)]
pub struct WrittenApproval {
    /// The question.
    question: Text,
    /// The tokens or local users who may approve. By default, anybody.
    by: Option<Spanned<Several>>,
    /// How many different people must approve. By default, 1.
    count: Option<Text>,
    /// Whether whoever submitted the run is kept from approving it. By default, false.
    not_submitter: Option<Text>,
}

pub fn load(written: &Spanned<Short<WrittenApproval>>, step: &mut StepLoader) -> Result<Action, Problem> {
    step.refuse_retry("a person's answer is final")?;
    let question = match &written.value {
        Short::Text(question) => question,
        Short::Map(approval) => {
            step.approval = Some(rule(step.place, approval)?.into());
            &approval.question
        }
    };
    Ok(Action::Approve(Approve(step.place.stored().used_as(ParamUse::Data).template(question)?)))
}

fn rule(place: Place, written: &WrittenApproval) -> Result<ApprovalRule, Problem> {
    let names = written.by.iter().flat_map(|names| names.as_slice());
    let by = names.map(|name| Ok(place.non_empty(name)?.value)).collect::<Result<Vec<_>, Problem>>()?;
    let count = optional(&written.count, |text| place.positive(text))?.unwrap_or(1) as usize;
    let people = BTreeSet::from_iter(by.iter().map(|name| person(name))).len();
    if let Some(names) = written.by.as_ref().filter(|_| people < count) {
        let problem = names.span.problem(format!("this names {people} of the {count} who must approve"));
        return Err(problem.suggest("name more people, or leave `by` out to let anybody approve"));
    }
    let not_submitter = optional(&written.not_submitter, |text| place.flag(text))?.unwrap_or(false);
    Ok(ApprovalRule { by, count, not_submitter })
}

impl Perform for Approve {
    fn traits(&self) -> ActionTraits<'_> {
        ActionTraits::wait("approve")
    }

    fn start(&self, attempt: Attempt) -> Result<Start, String> {
        Ok(Start { question: Some(attempt.scope.render(&self.0)?), ..Start::expiring(attempt.deadline()) })
    }

    fn effect(&self, _: Attempt, _: Renderer) -> Option<EffectRequest> {
        None
    }

    /// An answer arrives as a signal, so only the deadline can end up here.
    fn conclude(&self, attempt: Attempt, _: &Ending<Outcome>) -> Option<Conclusion<JobEvent>> {
        Some(Conclusion::Event(attempt.failure("nobody approved it in time", &Output::default())))
    }

    fn recover(&self, _: &Job) -> Option<Channel> {
        None
    }
}
