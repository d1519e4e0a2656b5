//! Waits for AWS's eventual consistency and for its asynchronous operations.

use futures_util::future::BoxFuture;
use rollbook_engine::Period;
use rollbook_workflows::{kinds::instance_group::resources::Owner, provider::Tags};

use super::AwsTask;
use crate::aws::{ApiCall, AwsError, Delivery, Poller, Result, limits};

/// The limit of a wait that only the step's own timeout ends.
pub const ENDLESS: Period = Period::seconds(u64::MAX);

/// A call to AWS that can be repeated.
pub type Fetch<'a, T> = &'a (dyn Fn() -> BoxFuture<'a, Result<T>> + Sync);

/// A call that reads one resource, and returns `None` if the resource is absent.
pub type Observe<'a, T> = Fetch<'a, Option<Observed<T>>>;

/// A resource as one read found it.
pub struct Observed<T> {
    pub tags: Tags,
    /// Whether AWS is deleting it.
    pub is_deleting: bool,
    pub state: T,
}

/// Polls until `is_done` holds or `limit` has passed. Returns the last value either way.
pub async fn poll_until<T>(limit: Period, fetch: Fetch<'_, T>, is_done: impl Fn(&T) -> bool) -> Result<T> {
    let mut poller = Poller::new(limit);
    loop {
        let seen = fetch().await?;
        if is_done(&seen) || !poller.wait().await {
            return Ok(seen);
        }
    }
}

/// Waits briefly for reads to show a new setting, so that the next run does not mistake the lag for drift.
pub async fn await_settled<T>(fetch: Fetch<'_, T>, is_shown: impl Fn(&T) -> bool) -> Result<()> {
    poll_until(limits::SETTLING, fetch, is_shown).await.map(drop)
}

/// One AWS resource of an instance group, with the call that reads it.
pub struct OwnedResource<'a, T> {
    /// Such as `role web`.
    pub title: String,
    pub owner: Owner,
    /// The number of the step's current attempt, from 1.
    pub attempt: u32,
    pub fetch: Observe<'a, T>,
}

impl<T> OwnedResource<'_, T> {
    fn check_owner(&self, seen: Observed<T>) -> Result<T> {
        if self.owner.owns(&seen.tags) {
            return Ok(seen.state);
        }
        Err(format!("{} lacks the tags of {}, and is left alone", self.title, self.owner).into())
    }

    /// Waits for the resource to be visible. Fails if it stays absent or has another owner.
    pub async fn existing(&self) -> Result<T> {
        self.check_owner(self.await_visible().await?)
    }

    async fn await_visible(&self) -> Result<Observed<T>> {
        let seen = poll_until(limits::LAG, self.fetch, Option::is_some).await?;
        seen.ok_or_else(|| AwsError::failed(format!("{} is not there", self.title)))
    }

    /// Waits until reads show a write, so that the next step or run sees the change.
    pub async fn await_change(&self, is_shown: impl Fn(&T) -> bool) -> Result<()> {
        let is_wanted = |seen: &Option<Observed<T>>| seen.as_ref().is_some_and(|seen| is_shown(&seen.state));
        if is_wanted(&poll_until(limits::LAG, self.fetch, is_wanted).await?) {
            return Ok(());
        }
        Err(format!("{} does not show the change that was made to it", self.title).into())
    }

    /// Returns the resource if it exists already. If AWS is deleting it, this waits for the deletion to end.
    pub async fn before_creation(&self) -> Result<Option<T>> {
        let settling = if self.attempt > 1 { limits::SETTLING } else { Period::default() };
        let mut seen = poll_until(settling, self.fetch, Option::is_some).await?;
        if seen.as_ref().is_some_and(|seen| seen.is_deleting) {
            seen = poll_until(ENDLESS, self.fetch, |seen| seen.as_ref().is_none_or(|it| !it.is_deleting))
                .await?;
        }
        seen.map(|seen| self.check_owner(seen)).transpose()
    }

    /// Creates a resource that discovery did not find. Once anything may have been created, an error is
    /// reported as an unknown outcome, so a plain failure never needs an undo.
    pub async fn create(&self, creation: BoxFuture<'_, Result<()>>) -> Result<()> {
        match self.before_creation().await? {
            None => creation.await?,
            Some(_) if self.attempt > 1 => return Ok(()),
            Some(_) => {
                let fix = "cancel this run, and start another";
                return Err(format!(
                    "{} did not exist when this run planned its changes, and now does; {fix}",
                    self.title
                )
                .into());
            }
        }
        let seen = self.await_visible().await;
        self.check_owner(seen.map_err(|error| AwsError::new(Delivery::Unknown, error.message))?).map(drop)
    }

    /// Returns the resource, unless it is gone or has another owner. The first attempt polls for a while,
    /// because an interrupted creation may be slow to become visible.
    pub async fn before_removal(&self) -> Result<Option<Observed<T>>> {
        let settling = if self.attempt == 1 { limits::SETTLING } else { Period::default() };
        let seen = poll_until(settling, self.fetch, Option::is_some).await?;
        Ok(seen.filter(|seen| self.owner.owns(&seen.tags)))
    }

    /// Waits until the resource is gone.
    pub async fn removed(&self) -> Result<()> {
        let is_gone = |seen: &Option<Observed<T>>| seen.as_ref().is_none_or(|it| !self.owner.owns(&it.tags));
        poll_until(ENDLESS, self.fetch, is_gone).await.map(drop)
    }
}

/// What to do when AWS rejects a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    /// Treat the write as done, because the resource is already as wanted.
    Ignore,
    /// Retry for a limited time, because the service may not have seen an earlier write yet.
    RetryLag,
    /// Retry until other work on the resource has ended.
    RetryBusy,
    Fail,
}

/// The first rule that matches an error decides. An error that matches none fails the write.
pub type ErrorRules = &'static [(Pattern, OnError)];

/// Recognizes an error from AWS.
pub enum Pattern {
    Code(&'static str),
    /// A part of the message, for errors that AWS gives no code of their own.
    Message(&'static str),
}

impl AwsTask<'_> {
    pub(super) fn resource<'a, T>(&self, title: String, fetch: Observe<'a, T>) -> OwnedResource<'a, T> {
        OwnedResource { title, owner: self.request.site.owner.clone(), attempt: self.request.attempt, fetch }
    }

    /// Sends a write to a Query service, and retries it as `rules` say.
    pub(super) async fn apply(&self, call: ApiCall, rules: ErrorRules) -> Result<()> {
        retry_write(&|| Box::pin(self.aws.query(&call)), rules).await.map(drop)
    }
}

/// Calls `send`, and retries it as `rules` say. Returns `None` if a rule ignored the error.
pub async fn retry_write<T: Send>(send: Fetch<'_, T>, rules: ErrorRules) -> Result<Option<T>> {
    let (mut lag, mut work) = (Poller::new(limits::LAG), Poller::new(ENDLESS));
    loop {
        let error = match send().await {
            Ok(reply) => return Ok(Some(reply)),
            Err(error) => error,
        };
        let rule = rules.iter().find(|(pattern, _)| match pattern {
            Pattern::Code(code) => error.code == *code,
            Pattern::Message(part) => error.message.contains(part),
        });
        match rule.map_or(OnError::Fail, |(_, action)| *action) {
            OnError::Ignore => return Ok(None),
            OnError::RetryLag if lag.wait().await => {}
            OnError::RetryBusy if work.wait().await => {}
            _ => return Err(error),
        }
    }
}
