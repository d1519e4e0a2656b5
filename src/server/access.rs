//! What a caller may do beyond what the role of a route says: start which runs, and steer whose.

use rollbook_workflows::kinds::{contract::LOOPING_SUFFIXES, schedule::Scheduled};

use super::tokens::{Caller, Role};
use crate::{
    operations::{Action, Proposal},
    prelude::*,
};

impl Action {
    /// The weakest role that may do this to some run.
    pub(super) fn role(self) -> Role {
        match self {
            Self::Pause | Self::Resume | Self::Cancel | Self::Rollback | Self::Answer(Verb::Retry) => {
                Role::Run
            }
            Self::Release | Self::Answer(Verb::Approve | Verb::Reject | Verb::Skip) => Role::Operate,
        }
    }
}

/// Whether an id has the form of a looping run's, or of the run that a schedule will start at some time.
fn is_reserved(id: &str) -> bool {
    // After a prune, a looping run's id gets a small number.
    let mut parts = id.rsplit('-').skip_while(|part| part.len() <= 2 && part.parse::<u8>().is_ok());
    let ending = parts.next().unwrap_or_default();
    LOOPING_SUFFIXES.contains(&ending) || Scheduled::time_in_id(ending).is_some_and(|time| time > Utc::now())
}

impl Caller {
    /// Refuses `what` unless the caller has this role, or a stronger one.
    pub fn require(&self, role: Role, what: &str) -> Result<(), Error> {
        if self.role >= role {
            return Ok(());
        }
        Err(Error::Forbidden(format!(
            "the token {} has the role {}, and {what} needs {role}",
            self.name, self.role
        )))
    }

    pub fn may_use(&self, runbook: &str) -> bool {
        self.runbooks.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name == runbook))
    }

    /// Refuses a plan or a submission that asks for more than the caller may do.
    pub fn check_proposal(&self, proposal: &Proposal) -> Result<(), Error> {
        // Every field is named here, so that a new one cannot be left open to a weak role by oversight.
        #[rustfmt::skip]
        let Proposal {
            runbook, destroy, break_freeze, supersede, exclude, under, title,
            // A runbook takes none of these.
            file: _, files: _, modes: _, with: _, folder: _,
            // Whoever may start a runbook may give these.
            resource: _, set: _, id: _, once: _, only_new: _, plan: _, only: _, attended: _, reason: _,
        } = proposal;
        let needs = [
            (runbook.is_none(), Role::Submit, "anything but a runbook"),
            (*destroy, Role::Submit, "`destroy`"),
            (*break_freeze, Role::Submit, "`break_freeze`"),
            (title.is_some(), Role::Submit, "`title`"),
            (*supersede, Role::Operate, "`supersede`"),
            // A member that is down and excluded no longer holds the run up, just as if it had been skipped.
            (!exclude.is_empty(), Role::Operate, "`exclude`"),
            (under.is_some(), Role::Operate, "sharing the permits of a `permit run`"),
        ];
        needs
            .into_iter()
            .filter(|(applies, ..)| *applies)
            .try_for_each(|(_, role, what)| self.require(role, what))?;
        match (runbook, &self.runbooks) {
            (Some(runbook), Some(allowed)) if !self.may_use(runbook) => Err(Error::Forbidden(format!(
                "the token {} may only start these runbooks: {}",
                self.name,
                allowed.join(", ")
            ))),
            _ => Ok(()),
        }
    }

    /// Refuses a weak role a submission that would take over another's run, or an id that such a run will need.
    pub async fn check_draft(&self, service: &Service, draft: &Draft) -> Result<(), Error> {
        if self.role >= Role::Operate {
            return Ok(());
        }
        if let Some(id) = draft.proposal.id.as_ref().filter(|id| is_reserved(id)) {
            return self.require(
                Role::Operate,
                &format!("the id {id}, whose suffix is reserved for rollbook's own ids,"),
            );
        }
        match service.replaced_by(draft).await? {
            Some(reader) if !self.has_started(reader.core().state()) => self.require(
                Role::Operate,
                &format!("replacing run {}, which it has not started,", reader.run()),
            ),
            _ => Ok(()),
        }
    }

    /// Refuses an order that the caller may not give to this run.
    pub async fn check_order(
        &self,
        service: &Service,
        run: &RunId,
        action: Action,
        order: &Order,
    ) -> Result<(), Error> {
        // Changing the folder changes which programs a run executes, so it needs the same role as submitting.
        let needs = [
            (order.folder.is_some(), Role::Submit, "`folder`"),
            (order.break_freeze, Role::Submit, "`break_freeze`"),
            (order.ignore_windows, Role::Operate, "`ignore_windows`"),
        ];
        needs
            .into_iter()
            .filter(|(applies, ..)| *applies)
            .try_for_each(|(_, role, what)| self.require(role, what))?;
        if self.role < Role::Submit && matches!(action, Action::Cancel | Action::Answer(Verb::Skip)) {
            service.refuse_lifting(&run.0).await?;
        }
        if self.role < Role::Operate && !self.has_started(service.read(run).await?.core().state()) {
            return self
                .require(Role::Operate, &format!("run {run}, which it has not started from a runbook,"));
        }
        Ok(())
    }

    fn has_started(&self, run: &Run) -> bool {
        run.submitters().first() == Some(&self.name)
            && run.latest().runbook.as_ref().is_some_and(|runbook| self.may_use(runbook))
    }
}
