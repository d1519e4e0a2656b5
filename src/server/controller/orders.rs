//! Orders a resource's runs, stores them, and has them make way for the next.

use rollbook_workflows::{kinds::instance_group::Observation, run::WindDown};

use super::{
    kinds::Kind,
    pass::Outcome,
    record::{Inputs, RunOrder},
    report::{Phase, Standing},
    situation::{RunView, Situation},
    worker::{DriftCheck, Interruption, Result, Worker},
};
use crate::{limits::MENDS_IN_A_ROW, prelude::*};

/// The name under which the history shows what the controller does.
const ACTOR: &str = "controller";

impl Worker {
    /// Orders a run for new inputs, once the present one has made way.
    pub(super) async fn replace_run(
        &mut self,
        now: &Situation,
        inputs: Inputs,
        draft: &Draft,
    ) -> Result<Outcome> {
        if let Some((run, order)) = now.unfinished_run().zip(now.record.order.as_ref()) {
            let id = &run.info.id;
            if run.is_paused {
                let message = format!(
                    "run {id} is paused, and the change waits for it. To go on: rollbook resume {id}"
                );
                return Ok(Outcome::Stands(Standing::new(Phase::Waiting, message)));
            }
            if !draft.submission.definition.body.loops() {
                return self.supersede(now, order, run).await;
            }
        }
        let is_own_change = now.own_order().is_none_or(|order| order.inputs.generation != inputs.generation);
        let needs_turn = match self.observe(now, &inputs, draft).await {
            Some(Err(refusal)) => return Ok(Outcome::Stands(Standing::new(Phase::Blocked, refusal))),
            observation => {
                !is_own_change && observation.is_some_and(|it| it.is_ok_and(|it| it.ends_instances))
            }
        };
        self.order(now, inputs, draft, needs_turn, 0).await
    }

    /// Has a run end once its members under way have finished. A person's rollback is left to finish.
    async fn supersede(&self, now: &Situation, order: &RunOrder, run: &RunView) -> Result<Outcome> {
        if !order.is_superseded {
            return self.amend(now, RunOrder { is_superseded: true, ..order.clone() }).await;
        }
        if run.status.course.is_none() && run.status.unread.is_empty() {
            self.cancel_gently(run, "has changed").await?;
            return Ok(Outcome::Changed);
        }
        let (id, mut standing) = (&run.info.id, Standing::of_run(self.key.kind, run, false));
        if standing.phase == Phase::Reconciling {
            let work = if run.status.course == Some(WindDown::RollingBack) {
                "its rollback"
            } else {
                "the members under way"
            };
            standing.message = format!("the change takes over once run {id} has finished {work}");
        }
        Ok(Outcome::Stands(standing))
    }

    pub(super) async fn cancel_gently(&self, run: &RunView, what_happened: &str) -> Result<()> {
        let (service, by) = (
            &self.controller.service,
            Actor::new(ACTOR.into(), Some(format!("{} {what_happened}", self.key))),
        );
        match service.signal(service.read(&run.info.id).await?, Signal::Cancel { gently: true }, by).await {
            // It has ended by itself in the meantime.
            Err(Error::Engine(rollbook_engine::runtime::Error::Refused(_))) => Ok(()),
            delivery => Ok(delivery.map(drop)?),
        }
    }

    /// After a run that has succeeded, orders another if the group differs from its definition.
    pub(super) async fn mend_drift(
        &mut self,
        now: &Situation,
        order: &RunOrder,
        inputs: Inputs,
        draft: &Draft,
    ) -> Result<Outcome> {
        let found = match self.observe(now, &inputs, draft).await {
            Some(Ok(found)) => found,
            Some(Err(cause)) => return Ok(Outcome::Stands(Standing::new(Phase::Blocked, cause))),
            None => {
                return Ok(Outcome::Stands(
                    self.stopped(order, "has ended, because a person had it converge once"),
                ));
            }
        };
        let drift = found.drift.join("; ");
        Ok(Outcome::Stands(match () {
            () if drift.is_empty() && order.mends > 0 => {
                return self.amend(now, RunOrder { mends: 0, ..order.clone() }).await;
            }
            () if drift.is_empty() => Standing::at_rest(&found),
            () if order.end.as_ref().is_some_and(|end| end.needs_attention) => {
                self.stopped(order, &format!("has left something out, and this remains to do: {drift}"))
            }
            () if order.mends >= MENDS_IN_A_ROW => self.stopped(
                order,
                &format!("was the last of {} in a row, and this still differs: {drift}", order.mends),
            ),
            () => return self.order(now, inputs, draft, found.ends_instances, order.mends + 1).await,
        }))
    }

    /// Plans the run, unless that has been done for these inputs since the last check was due. A run that loops looks
    /// for itself, and gives `None`.
    async fn observe(
        &mut self,
        now: &Situation,
        inputs: &Inputs,
        draft: &Draft,
    ) -> Option<std::result::Result<Observation, String>> {
        if draft.submission.definition.body.loops() {
            return None;
        }
        let subject = (inputs.clone(), now.record.revision);
        if self.check.as_ref().is_none_or(|check| check.subject != subject) {
            let _permit = self.controller.drift_checks.acquire().await;
            let plan = self.controller.service.preview(draft).await.map_err(|error| error.to_string());
            self.check = Some(DriftCheck { subject, result: plan.and_then(Kind::observation) });
        }
        self.check.as_ref().map(|check| check.result.clone())
    }

    async fn order(
        &self,
        now: &Situation,
        inputs: Inputs,
        draft: &Draft,
        needs_turn: bool,
        mends: u32,
    ) -> Result<Outcome> {
        let (controller, Submission { id, definition, .. }) = (&self.controller, &draft.submission);
        let fleet = definition.body.spec().lock();
        // What another run is changing is no drift.
        if let Some(fleet) = fleet.as_ref().filter(|_| mends > 0)
            && let Some(holder) = rollbook_engine::runtime::holder(&**controller.service.store(), fleet)
                .await
                .map_err(Error::from)?
        {
            let message = format!("run {holder}, which the controller has not started, is changing it");
            return Ok(Outcome::Stands(Standing::new(Phase::NotReady, message)));
        }
        let has_turn = now.record.order.as_ref().is_some_and(|order| order.has_turn);
        let turn = if needs_turn && !has_turn { Some(controller.read_turn().await?) } else { None };
        if let Some((turn, holder)) = turn.as_ref().and_then(|turn| Some((turn, turn.holder.as_ref()?))) {
            let message = format!(
                "a change that groups share replaces instances in one at a time, and now in {holder}"
            );
            return Ok(Outcome::StandsUntil(
                Standing::new(Phase::Queued, message),
                controller.until_turn_changes(turn),
            ));
        }
        if !now.is_deleted() && !self.has_finalizer(&now.object) {
            self.set_finalizer(&now.object, true).await?;
            return Ok(Outcome::Changed);
        }
        let order = RunOrder {
            inputs,
            run: (!definition.body.loops()).then(|| RunId(id.clone())),
            is_stored: false,
            fleet,
            is_superseded: false,
            has_turn: needs_turn,
            mends,
            end: None,
        };
        let mut record = now.record.clone();
        (record.revision, record.order) = (record.revision + 1, Some(order));
        controller.write_record(&self.key, &now.record, &record, turn.as_ref()).await?;
        Ok(Outcome::Changed)
    }

    /// Stores an order's run, which may have been done before. The inner error is why it is refused.
    pub(super) async fn store_run(
        &self,
        revision: u64,
        order: &RunOrder,
    ) -> Result<std::result::Result<RunId, String>> {
        let mut draft = match self.load(&order.inputs).await {
            Ok(draft) => draft,
            Err(cause) => return Ok(Err(cause)),
        };
        if let Some(RunId(id)) = &order.run {
            (draft.proposal.id, draft.submission.id) = (Some(id.clone()), id.clone());
        }
        draft.submission.revision = revision;
        draft.proposal.reason = Some(match &order.inputs {
            inputs if inputs.destroys => format!("{} was deleted", self.key),
            _ if order.mends > 0 => format!("{} has drifted", self.key),
            inputs => format!("{}, generation {}", self.key, inputs.generation),
        });
        match self.controller.service.submit(&draft, ACTOR.into()).await {
            Ok(submitted) => {
                // Any server takes the run up from here.
                if let Some(session) = submitted.session {
                    session.close().await.map_err(Error::from)?;
                }
                Ok(Ok(submitted.accepted.id))
            }
            Err(Error::Engine(rollbook_engine::runtime::Error::Refused(_))) => Err(Interruption::Conflict),
            Err(error @ Error::Engine(_)) => Err(error.into()),
            Err(error) => Ok(Err(error.to_string().replace('\n', " "))),
        }
    }

    pub(super) async fn amend(&self, now: &Situation, order: RunOrder) -> Result<Outcome> {
        let mut record = now.record.clone();
        record.order = Some(order);
        self.controller.write_record(&self.key, &now.record, &record, None).await?;
        Ok(Outcome::Changed)
    }
}
