//! Waiting for AWS: for a read to catch up with a write, and for work that it does in its own time.

use futures_util::future::BoxFuture;
use rollbook_engine::Period;
use rollbook_workflows::{kinds::instance_group::resources::Owner, provider::Tags};

use super::Session;
use crate::aws::{Answer, Call, Fate, Fault, Patience, limits};

/// For a wait that only its step's timeout ends.
pub const ENDLESS: Period = Period::seconds(u64::MAX);

/// Something that can be looked at again and again.
pub type Look<'a, T> = &'a (dyn Fn() -> BoxFuture<'a, Answer<T>> + Sync);

/// A resource as a look found it.
pub struct Seen<T> {
    pub tags: Tags,
    /// Whether AWS is deleting it.
    pub is_leaving: bool,
    pub state: T,
}

/// Looks until `is_wanted` or the time is up, and gives the last that it saw.
pub async fn watch<T>(limit: Period, look: Look<'_, T>, is_wanted: impl Fn(&T) -> bool) -> Answer<T> {
    let patience = Patience::new(limit);
    loop {
        let seen = look().await?;
        if is_wanted(&seen) || !patience.pause().await {
            return Ok(seen);
        }
    }
}

/// Gives looks a while to catch up with a setting, so that the next run does not take it for drift.
pub async fn settle<T>(look: Look<'_, T>, is_shown: impl Fn(&T) -> bool) -> Answer<()> {
    watch(limits::SETTLING, look, is_shown).await.map(drop)
}

/// One resource of a group, with the way to look at it.
pub struct Resource<'a, T> {
    /// Such as `role web`.
    pub title: String,
    pub owner: Owner,
    /// The number of the attempt that looks.
    pub attempt: u32,
    pub look: Look<'a, Option<Seen<T>>>,
}

impl<T> Resource<'_, T> {
    fn own(&self, seen: Seen<T>) -> Answer<T> {
        match self.owner.owns(&seen.tags) {
            true => Ok(seen.state),
            false => Err(Fault::failed(format!(
                "{} lacks the tags of {}, and is left alone",
                self.title, self.owner
            ))),
        }
    }

    /// The resource, which must be there or about to appear.
    pub async fn existing(&self) -> Answer<T> {
        let seen = watch(limits::LAG, self.look, Option::is_some).await?;
        self.own(seen.ok_or_else(|| Fault::failed(format!("{} is not there", self.title)))?)
    }

    /// Waits until looks have caught up with a write, so that the next step or run sees it.
    pub async fn showing(&self, is_shown: impl Fn(&T) -> bool) -> Answer<()> {
        let is_wanted = |seen: &Option<Seen<T>>| seen.as_ref().is_some_and(|seen| is_shown(&seen.state));
        match is_wanted(&watch(limits::LAG, self.look, is_wanted).await?) {
            true => Ok(()),
            false => {
                Err(Fault::failed(format!("{} does not show the change that was made to it", self.title)))
            }
        }
    }

    /// The resource, unless it has yet to be created. One that is being deleted is waited out.
    pub async fn before_creation(&self) -> Answer<Option<T>> {
        let settling = if self.attempt > 1 { limits::SETTLING } else { Period::default() };
        let mut seen = watch(settling, self.look, Option::is_some).await?;
        if seen.as_ref().is_some_and(|seen| seen.is_leaving) {
            seen = watch(ENDLESS, self.look, |seen| seen.as_ref().is_none_or(|it| !it.is_leaving)).await?;
        }
        seen.map(|seen| self.own(seen)).transpose()
    }

    /// Creates what the survey did not find. It fails only if it has made nothing, so a failure needs no undo.
    pub async fn create(&self, creation: BoxFuture<'_, Answer<()>>) -> Answer<()> {
        match self.before_creation().await? {
            None => creation.await?,
            Some(_) if self.attempt > 1 => return Ok(()),
            Some(_) => {
                let fix = "cancel this run, and start another";
                return Err(Fault::failed(format!("{} has appeared since the survey; {fix}", self.title)));
            }
        }
        let seen = watch(limits::LAG, self.look, Option::is_some).await;
        let seen =
            seen.and_then(|seen| seen.ok_or_else(|| Fault::failed(format!("{} is not there", self.title))));
        self.own(seen.map_err(|fault| Fault::new(Fate::Unknown, fault.error))?).map(drop)
    }

    /// The resource, unless it is gone or another's. A creation that was cut short may be slow to show.
    pub async fn before_removal(&self) -> Answer<Option<Seen<T>>> {
        let settling = if self.attempt == 1 { limits::SETTLING } else { Period::default() };
        Ok(watch(settling, self.look, Option::is_some).await?.filter(|seen| self.owner.owns(&seen.tags)))
    }

    /// Waits until it is gone.
    pub async fn removed(&self) -> Answer<()> {
        let is_gone = |seen: &Option<Seen<T>>| seen.as_ref().is_none_or(|it| !self.owner.owns(&it.tags));
        watch(ENDLESS, self.look, is_gone).await.map(drop)
    }
}

/// What a refusal of a write means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// It has nothing left to do.
    Needless,
    /// The service may not have heard of an earlier write yet.
    Early,
    /// Other work on the resource has to end first.
    Busy,
    Final,
}

/// Reads a refusal by its code, or by words in its message.
pub type Refusals = &'static [(&'static str, Refusal)];

impl Session<'_> {
    pub(super) fn resource<'a, T>(&self, title: String, look: Look<'a, Option<Seen<T>>>) -> Resource<'a, T> {
        Resource { title, owner: self.request.site.owner.clone(), attempt: self.request.attempt, look }
    }

    /// Sends a write to a Query service, and again for as long as its refusal may pass.
    pub(super) async fn insist(&self, call: Call, refusals: Refusals) -> Answer<()> {
        insist(&|| Box::pin(self.aws.query(&call)), refusals).await.map(drop)
    }
}

/// Gives nothing if the write was needless.
pub async fn insist<T: Send>(send: Look<'_, T>, refusals: Refusals) -> Answer<Option<T>> {
    let (lag, work) = (Patience::new(limits::LAG), Patience::new(ENDLESS));
    loop {
        let fault = match send().await {
            Ok(reply) => return Ok(Some(reply)),
            Err(fault) => fault,
        };
        let is_meant = |sign: &str| fault.code == sign || sign.contains(' ') && fault.error.contains(sign);
        match refusals.iter().find(|(sign, _)| is_meant(sign)).map_or(Refusal::Final, |(_, meaning)| *meaning)
        {
            Refusal::Needless => return Ok(None),
            Refusal::Early if lag.pause().await => {}
            Refusal::Busy if work.pause().await => {}
            _ => return Err(fault),
        }
    }
}
