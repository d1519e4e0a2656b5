//! A new run of a stored run's definition.

use std::collections::HashSet;

use rollbook_workflows::{
    load::Naming,
    run::{MemberStatus, Selection},
};

use super::{Proposal, Submitted, named};
use crate::prelude::*;

/// How to run a definition again.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rerun {
    /// Only the members that failed, were skipped, were rolled back or were not reached.
    pub failed: bool,
    /// The new run's id. One that exists with the same work is reported, and never started again.
    pub id: Option<String>,
    /// The id of the `permit run` whose permits the run shares.
    pub under: Option<String>,
    /// Why, for the history.
    pub reason: Option<String>,
}

impl Service {
    pub async fn rerun(
        &self,
        run: &str,
        Rerun { failed, id, under, reason }: Rerun,
        who: String,
    ) -> Result<Submitted, Error> {
        let reader = self.read(&self.find(run).await?.id).await?;
        let Submission { definition, folder, mut selection, purpose, title, .. } =
            reader.core().state().latest().clone();
        let Status { id: earlier, summary, members, course, driver, .. } = self.status_of(reader).await?;
        let traits = definition.body.traits();
        if traits.owns_resources
            || traits.starts_in_freeze
            || traits.is_standing
            || definition.body.loops()
            || definition.body.steps().next().is_none()
        {
            let fix = "give its file to `rollbook run`, which starts from the current state";
            return Err(Error::Usage(format!(
                "run {earlier} is of the kind {}, which cannot be rerun: {fix}",
                traits.name
            )));
        }
        if !summary.state.is_final() {
            let advice = match (course, driver) {
                (Some(_), None) => {
                    format!("It is ending already, and `rollbook resume {earlier}` finishes that")
                }
                (Some(_), Some(_)) => {
                    format!("It is ending already, and `rollbook wait {earlier}` waits for that")
                }
                (None, _) => format!(
                    "`rollbook status {earlier}` shows how to continue it, or to retry its failures. \
                     `rollbook cancel {earlier}` ends it, and puts its healthy members back in service"
                ),
            };
            return Err(Error::Conflict(format!(
                "run {earlier} is {}, so a new run could change its members twice.\n{advice}",
                summary.state
            )));
        }
        if failed && !traits.repeats_work {
            return Err(Error::Usage(format!(
                "--failed is for a rolling update, and run {earlier} is a {}",
                traits.name
            )));
        }
        // A run that ended before it had listed its members has reached none of them.
        if failed && !members.is_empty() {
            selection.only = self.remaining(&earlier, members).await?;
            if selection.only.is_empty() {
                return Err(Error::Conflict(format!(
                    "nothing to rerun: every member of run {earlier} has succeeded or needed nothing, \
                     there or in a later run"
                )));
            }
        }
        selection.is_rerun = selection != Selection::default();
        let reason = Some(reason.unwrap_or_else(|| format!("a rerun of {earlier}")));
        let proposal = Proposal {
            id,
            reason,
            under,
            title,
            once: purpose == Purpose::Once || definition.schedule.is_some(),
            ..Proposal::default()
        };
        let mut draft = proposal.draft((definition, Naming::Given), folder)?;
        draft.submission.selection = selection;
        self.submit(&draft, who).await
    }

    /// The members that lack a run's change, and have not had it from another run of the same definition since.
    async fn remaining(&self, run: &str, mut members: Vec<MemberStatus>) -> Result<Vec<String>, Error> {
        members.retain(|member| {
            member.rollout.is_none() && !matches!(member.state, State::Succeeded | State::Unchanged)
        });
        let earlier = self.find(run).await?;
        let (reader, mut repaired) = (self.read(&earlier.id).await?, HashSet::new());
        for later in
            self.store.list(named(&earlier.name)).await?.into_iter().filter(|it| it.number > earlier.number)
        {
            let later = self.read(&later.id).await?;
            if later.core().state().latest().definition == reader.core().state().latest().definition {
                let members = self.status_of(later).await?.members.into_iter();
                repaired.extend(
                    members.filter(|member| member.state == State::Succeeded).map(|member| member.id),
                );
            }
        }
        Ok(members.into_iter().map(|member| member.id).filter(|id| !repaired.contains(id)).collect())
    }
}
