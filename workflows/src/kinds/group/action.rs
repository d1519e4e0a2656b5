//! The action that creates, destroys or labels an instance. The provider's listing confirms what each call did.
//!
//! | Action | The call | Then the listing | Result |
//! |---|---|---|---|
//! | create | any outcome | shows its key | found |
//! | create | failed | lacks it until `settle` ends | failed, and may be tried again |
//! | create | succeeded, or unknown | lacks it until `settle` ends | unknown |
//! | destroy | succeeded | | succeeded |
//! | destroy | failed | lacks it until `settle` ends | succeeded, else failed |
//! | destroy | unknown | lacks it before `settle` ends | succeeded, else failed |
//!
//! Every attempt at a create but the first begins by searching the listing for its key. A provider that deduplicates
//! is simply called again after a failed or unknown call.

use std::sync::Arc;

use super::{Goal, Group};
use crate::{
    effect::{Creation, ProviderOperation},
    prelude::*,
    provider::KEY_TAG,
    steps::AttemptPhase,
};

const SHORTEST_PAUSE: Period = Period::millis(100);
const LONGEST_PAUSE: Period = Period::seconds(5);

/// What a group has its provider do to one instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provision {
    /// Create it.
    Create,
    /// Destroy it, for another to take its place.
    Replace,
    /// Destroy it.
    Remove,
    /// Give it the group's hash.
    Label,
}

/// The action of the steps that a group makes up for its members.
#[derive(Debug, Clone, PartialEq)]
pub struct Provide {
    pub(super) provision: Provision,
    pub(super) group: Arc<Group>,
}

impl Perform for Provide {
    fn traits(&self) -> ActionTraits<'_> {
        let destroys = matches!(self.provision, Provision::Replace | Provision::Remove);
        ActionTraits {
            is_disruptive: self.provision != Provision::Create,
            leaves_change: destroys,
            destroys_member: destroys,
            is_undone_by_kind: true,
            is_essential: self.provision == Provision::Create,
            ..ActionTraits::change("provider")
        }
    }

    fn start(&self, attempt: Attempt) -> Result<Start, String> {
        let key = (self.provision == Provision::Create).then(|| attempt.job.key_in(attempt.scope));
        Ok(Start { key, ..Start::effect(Presence::Urgent) })
    }

    fn effect(&self, attempt: Attempt, renderer: Renderer) -> Option<EffectRequest> {
        let (job, scope) = (attempt.job, attempt.scope);
        let (group, goal, member) = (&*self.group, scope.extension::<Goal>()?, scope.member?);
        let is_listing = self.is_listing(job);
        if is_listing && renderer.context.lacking.is_some() {
            // A cancel goes on without the run's secrets. The listing must then fail, or it would be started for ever.
            return attempt.work(renderer, |_| Ok(Work::Settled(Outcome::NotStarted)));
        }
        let operation = match self.provision {
            Provision::Create if is_listing => {
                ProviderOperation::Search { tags: group.tags(), key: job.key_in(scope) }
            }
            _ if is_listing => ProviderOperation::List(group.tags()),
            Provision::Create => ProviderOperation::Create(creation(group, goal, member, &job.key_in(scope))),
            Provision::Label => {
                ProviderOperation::Label { id: member.id.clone(), tags: group.tags_for(goal) }
            }
            Provision::Replace => ProviderOperation::Destroy { member: member.clone(), is_replaced: true },
            Provision::Remove => ProviderOperation::Destroy { member: member.clone(), is_replaced: false },
        };
        // A create gets no member, because `MEMBER_ID` would name the instance that it replaces.
        let member = if is_listing || self.provision == Provision::Create { None } else { Some(member) };
        let scope = Scope { member, ..renderer.scope };
        Some(Renderer { scope, ..renderer }.provide(&group.provider, Ok(operation)))
    }

    fn conclude(&self, attempt: Attempt, ending: &Ending<Outcome>) -> Option<Conclusion<JobEvent>> {
        let Ending::Outcome(outcome) = ending else { return None };
        let Attempt { job, scope, .. } = attempt;
        let (goal, member) = (scope.extension::<Goal>()?, scope.member?);
        let event = if !self.is_listing(job) {
            Some(self.conclude_call(attempt, outcome))
        } else if self.provision == Provision::Create {
            self.confirm_create(attempt, &creation(&self.group, goal, member, &job.key_in(scope)), outcome)
        } else {
            confirm_destroy(attempt, member, outcome)
        };
        // The longer the wait has lasted, the less often the provider is asked.
        let waited = Period::between(job.since.time, scope.run.now);
        let pause = Period::millis(waited.as_millis() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        Some(event.map_or(Conclusion::Again(pause), Conclusion::Event))
    }

    fn recover(&self, job: &Job) -> Option<Channel> {
        (!self.is_listing(job)).then(|| self.group.provider.capabilities().channel)
    }
}

impl Provide {
    /// True if the open effect only lists the instances: before a create, or to confirm a change.
    fn is_listing(&self, job: &Job) -> bool {
        job.attempt_phase == AttemptPhase::Confirm
            || job.attempt_phase == AttemptPhase::Prepare && self.provision == Provision::Create
    }

    /// The event for the outcome of the provider's call.
    fn conclude_call(&self, Attempt { job, task, scope }: Attempt, outcome: &Outcome) -> JobEvent {
        let (provision, group, now) = (self.provision, &self.group, scope.run.now);
        let until = Some(now + group.provider.settle);
        let sent = |witness, error, refused, output: &Output| {
            let output = output.clone();
            JobEvent::Sent { witness, error, refused, until, output }
        };
        let is_repeatable =
            provision == Provision::Label || provision == Provision::Create && group.provider.deduplicates;
        match outcome {
            Outcome::Done(output) if provision == Provision::Create => {
                let printed_id = output.stdout.lines().map(str::trim).rfind(|line| !line.is_empty());
                sent(printed_id.map(str::to_owned), None, false, output)
            }
            Outcome::Done(output) => JobEvent::Succeeded { output: output.clone() },
            Outcome::Failed { output, .. } if is_repeatable => {
                job.failure(Some(task), outcome.error_message(), output.clone(), now)
            }
            Outcome::Failed { output, .. } => sent(None, Some(outcome.error_message()), true, output),
            Outcome::Unknown { reason, interrupted, output } if is_repeatable => {
                JobEvent::Unknown { cause: reason.clone(), interrupted: *interrupted, output: output.clone() }
            }
            Outcome::Unknown { reason, output, .. } => sent(None, Some(reason.clone()), false, output),
            Outcome::Stopped(output) => JobEvent::Cancelled { cut_short: true, output: output.clone() },
            _ => JobEvent::Cancelled { cut_short: true, output: Output::default() },
        }
    }

    /// What a listing says of a create, or `None` if it is too early to say.
    fn confirm_create(&self, attempt: Attempt, sent: &Creation, listing: &Outcome) -> Option<JobEvent> {
        let (group, job, now) = (&self.group, attempt.job, attempt.scope.run.now);
        let (key, hash_tag) = (sent.key.as_str(), group.dialect.hash_tag());
        let is_unsent = job.attempt_phase == AttemptPhase::Prepare;
        let fail = |error| job.failure(Some(attempt.task), error, Output::default(), now);
        let unknown = |cause| JobEvent::Unknown { cause, interrupted: false, output: Output::default() };
        let Outcome::Listed(instances) = listing else {
            let cause = format!("the instances could not be listed: {}", listing.error_message());
            if is_unsent {
                return Some(fail(cause));
            }
            return if may_lag(job, now) { None } else { Some(unknown(cause)) };
        };
        let is_printed = |instance: &&Member| job.witness.as_ref() == Some(&instance.id);
        let own = || instances.iter().filter(|instance| group.owns(instance));
        let by_key = own().find(|instance| instance.tag(KEY_TAG) == Some(key));
        let found = by_key.or_else(|| own().filter(is_printed).find(|it| it.tag(KEY_TAG).is_none()));
        // Without its hash and logical id, the next observation would not recognize the instance and would make
        // another.
        let is_tagged = |instance: &Member| {
            instance.tag(hash_tag) == sent.tags.get(hash_tag).map(String::as_str)
                && sent.logical_id.as_deref().is_none_or(|id| group.logical_id(instance) == Some(id))
        };
        Some(match (found, instances.iter().find(is_printed), &job.send_error) {
            (Some(instance), ..) if is_tagged(instance) => JobEvent::Found { instance: instance.clone() },
            (None, None, _) if is_unsent => JobEvent::Looked { witness: None },
            _ if may_lag(job, now) => return None,
            (Some(instance), ..) => unknown(format!(
                "{} is listed without the hash or the logical id that it was given; `create` must set the \
                 tags, and `list` must print them",
                instance.id
            )),
            (None, Some(other), _) => unknown(format!(
                "`create` printed {}, which is listed without this group's tag and this create's key; \
                 `create` must set the tags, and `list` must print them",
                other.id
            )),
            (None, None, Some((error, true))) => fail(error.clone()),
            (None, None, _) if group.provider.deduplicates => {
                fail("the new instance is not listed; it may have ended at once".into())
            }
            (None, None, send_error) => {
                let said = send_error.as_ref().map_or("the create reported success", |(error, _)| error);
                let settle = group.provider.settle;
                unknown(format!("{said}, and no instance with the key {key} was listed within {settle}"))
            }
        })
    }
}

/// What a listing says of a destroy, or `None` if it is too early to say.
fn confirm_destroy(attempt: Attempt, member: &Member, listing: &Outcome) -> Option<JobEvent> {
    let (job, now) = (attempt.job, attempt.scope.run.now);
    let (error, was_refused) = job.send_error.clone().unwrap_or_default();
    let is_listed = match listing {
        Outcome::Listed(listed) => Some(listed.iter().any(|it| it.id == member.id)),
        _ => None,
    };
    // A listing that agrees with the call's outcome is believed at once, and any other only after `settle`.
    if may_lag(job, now) && is_listed != Some(was_refused) {
        return None;
    }
    Some(match is_listed {
        Some(false) => JobEvent::Succeeded { output: Output::default() },
        _ => job.failure(Some(attempt.task), error, Output::default(), now),
    })
}

/// True while the listing may not show the job's call yet.
fn may_lag(job: &Job, now: Time) -> bool {
    job.deadline.is_some_and(|until| now < until)
}

fn creation(group: &Group, goal: &Goal, member: &Member, key: &str) -> Creation {
    let logical_id = group.logical_id(member).filter(|id| goal.allocation.has(id)).map(str::to_owned);
    let mut tags = group.tags_for(goal);
    tags.insert(KEY_TAG.into(), key.into());
    tags.extend(logical_id.clone().map(|id| (group.dialect.logical_id_tag().into(), id)));
    let flavor = goal.flavor.clone().map(|flavor| (flavor, group.name.clone(), goal.allocation.clone()));
    Creation { key: key.into(), spec: goal.spec.clone(), tags, logical_id, member: None, flavor }
}
