//! A group's creates and destroys, each of which is proven by the provider's listing.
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
//! Every create but the first begins with a look for its key. A provider that deduplicates needs no wait.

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

/// The action of a group's own steps.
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

    fn effect(&self, Attempt { job, scope, .. }: Attempt, renderer: Renderer) -> Option<EffectRequest> {
        let (group, goal, member) = (&*self.group, scope.extension::<Goal>()?, scope.member?);
        let (operation, subject) = match self.provision {
            _ if self.is_listing(job) => (ProviderOperation::List(group.tags()), None),
            // `MEMBER_ID` in a create would name the instance that it replaces.
            Provision::Create => {
                (ProviderOperation::Create(creation(group, goal, member, &job.key_in(scope))), None)
            }
            Provision::Label => {
                (ProviderOperation::Label { id: member.id.clone(), tags: group.tags_for(goal) }, Some(member))
            }
            Provision::Replace | Provision::Remove => {
                let is_replaced = self.provision == Provision::Replace;
                (ProviderOperation::Destroy { member: member.clone(), is_replaced }, Some(member))
            }
        };
        Some(
            Renderer { scope: Scope { member: subject, ..renderer.scope }, ..renderer }
                .provide(&group.provider, Ok(operation)),
        )
    }

    fn conclude(
        &self,
        Attempt { job, task, scope }: Attempt,
        ending: &Ending<Outcome>,
    ) -> Option<Conclusion<JobEvent>> {
        let Ending::Outcome(outcome) = ending else { return None };
        let (group, goal, member, now) =
            (&*self.group, scope.extension::<Goal>()?, scope.member?, scope.run.now);
        let event = if !self.is_listing(job) {
            Some(job.sent(self.provision, task, group, outcome, now))
        } else if self.provision == Provision::Create {
            job.find(task, group, &creation(group, goal, member, &job.key_in(scope)), outcome, now)
        } else {
            job.miss(task, member, outcome, now)
        };
        // The longer the wait has lasted, the less often the provider is asked.
        let pause = Period::millis(Period::between(job.since.time, now).as_millis() / 4)
            .clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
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
}

impl Job {
    fn sent(
        &self,
        provision: Provision,
        task: &Task,
        group: &Group,
        outcome: &Outcome,
        now: Time,
    ) -> JobEvent {
        let until = Some(now + group.provider.settle);
        let sent = |error: String, refused, output: &Output| JobEvent::Sent {
            witness: None,
            error: Some(error),
            refused,
            until,
            output: output.clone(),
        };
        let is_repeatable =
            provision == Provision::Label || provision == Provision::Create && group.provider.deduplicates;
        match outcome {
            Outcome::Done(output) if provision == Provision::Create => {
                let witness =
                    output.stdout.lines().map(str::trim).rfind(|line| !line.is_empty()).map(str::to_owned);
                JobEvent::Sent { witness, error: None, refused: false, until, output: output.clone() }
            }
            Outcome::Done(output) => JobEvent::Succeeded { output: output.clone() },
            Outcome::Failed { output, .. } if is_repeatable => {
                self.failure(Some(task), outcome.error_message(), output.clone(), now)
            }
            Outcome::Failed { output, .. } => sent(outcome.error_message(), true, output),
            Outcome::Unknown { reason, interrupted, output } if is_repeatable => {
                JobEvent::Unknown { cause: reason.clone(), interrupted: *interrupted, output: output.clone() }
            }
            Outcome::Unknown { reason, output, .. } => sent(reason.clone(), false, output),
            Outcome::Stopped(output) => JobEvent::Cancelled { cut_short: true, output: output.clone() },
            _ => JobEvent::Cancelled { cut_short: true, output: Output::default() },
        }
    }

    fn may_lag(&self, now: Time) -> bool {
        self.deadline.is_some_and(|until| now < until)
    }

    /// What a listing says of a create, or `None` if it is too early to say.
    fn find(
        &self,
        task: &Task,
        group: &Group,
        sent: &Creation,
        listing: &Outcome,
        now: Time,
    ) -> Option<JobEvent> {
        let (key, hash_tag) = (sent.key.as_str(), group.dialect.hash_tag());
        let fail = |error| self.failure(Some(task), error, Output::default(), now);
        let unknown = |cause| JobEvent::Unknown { cause, interrupted: false, output: Output::default() };
        let Outcome::Listed(instances) = listing else {
            let cause = format!("the instances could not be listed: {}", listing.error_message());
            return if self.attempt_phase == AttemptPhase::Prepare {
                Some(fail(cause))
            } else {
                (!self.may_lag(now)).then(|| unknown(cause))
            };
        };
        let is_printed = |instance: &&Member| self.witness.as_ref() == Some(&instance.id);
        let own = || instances.iter().filter(|instance| group.owns(instance));
        let found = own().find(|instance| instance.tag(KEY_TAG) == Some(key));
        let found =
            found.or_else(|| own().filter(is_printed).find(|instance| instance.tag(KEY_TAG).is_none()));
        // Without these the next look would not know it for what it is, and would make another.
        let is_whole = |instance: &Member| {
            instance.tag(hash_tag) == sent.tags.get(hash_tag).map(String::as_str)
                && sent.logical_id.as_deref().is_none_or(|id| group.logical_id(instance) == Some(id))
        };
        Some(match (found, instances.iter().find(is_printed), &self.send_error) {
            (Some(instance), ..) if is_whole(instance) => JobEvent::Found { instance: instance.clone() },
            (None, None, _) if self.attempt_phase == AttemptPhase::Prepare => {
                JobEvent::Looked { witness: None }
            }
            _ if self.may_lag(now) => return None,
            (Some(instance), ..) => unknown(format!(
                "{} is listed without the hash or the logical id that it was given; `create` must keep the tags, and `list` print them",
                instance.id
            )),
            (None, Some(other), _) => unknown(format!(
                "it printed {}, which is listed without this group's tag and this create's key; `create` must keep the tags, and `list` print them",
                other.id
            )),
            (None, None, Some((error, true))) => fail(error.clone()),
            (None, None, _) if group.provider.deduplicates => {
                fail("the new instance is not listed; it may have ended at once".into())
            }
            (None, None, send_error) => {
                let said = send_error.as_ref().map_or("it succeeded", |(error, _)| error);
                unknown(format!(
                    "{said}, and no instance with the key {key} was listed within {}",
                    group.provider.settle
                ))
            }
        })
    }

    /// What a listing says of a destroy, or `None` if it is too early to say.
    fn miss(&self, task: &Task, member: &Member, listing: &Outcome, now: Time) -> Option<JobEvent> {
        let (error, was_refused) = self.send_error.clone().unwrap_or_default();
        let is_listed = if let Outcome::Listed(listed) = listing {
            Some(listed.iter().any(|it| it.id == member.id))
        } else {
            None
        };
        // A listing that agrees with what the call said is believed at once, and any other only once it has settled.
        if self.may_lag(now) && is_listed != Some(was_refused) {
            return None;
        }
        Some(match is_listed {
            Some(false) => JobEvent::Succeeded { output: Output::default() },
            _ => self.failure(Some(task), error, Output::default(), now),
        })
    }
}

fn creation(group: &Group, goal: &Goal, member: &Member, key: &str) -> Creation {
    let logical_id = group.logical_id(member).filter(|id| goal.allocation.has(id)).map(str::to_owned);
    let mut tags = group.tags_for(goal);
    tags.insert(KEY_TAG.into(), key.into());
    tags.extend(logical_id.clone().map(|id| (group.dialect.logical_id_tag().into(), id)));
    let flavor = goal.flavor.clone().map(|flavor| (flavor, group.name.clone(), goal.allocation.clone()));
    Creation { key: key.into(), spec: goal.spec.clone(), tags, logical_id, member: None, flavor }
}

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
