//! Orders a resource's runs, stores them, and has them make way for the next.

use rollbook_workflows::{
    kinds::instance_group::{Observation, rules::InstanceGroupState},
    run::WindDown,
};

use super::{
    kinds::{Kind, instance_groups},
    pass::Outcome,
    record::{Inputs, RunOrder},
    report::{Phase, Standing, open_steps},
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
                    "run {id} is paused, and {} waits for it. Continue with: rollbook resume {id}",
                    now.request()
                );
                return Ok(Outcome::Stands(Standing::new(Phase::Waiting, message)));
            }
            if !draft.submission.definition.body.loops() {
                return self.supersede(now, order, run, draft).await;
            }
        }
        let ends_instances = match self.observe(now, &inputs, draft).await {
            Some(Err(refusal)) => return Ok(Outcome::Stands(Standing::new(Phase::Blocked, refusal))),
            observation => observation.is_some_and(|it| it.is_ok_and(|it| it.ends_instances)),
        };
        // A group keeps its turn through a change of its own, since the shared change is still a part of that.
        let needs_turn = match now.own_order().filter(|_| !inputs.destroys) {
            Some(order) => {
                order.has_turn || ends_instances && !self.is_own_change(&order.inputs, &inputs).await
            }
            None => false,
        };
        self.order(now, inputs, draft, needs_turn, 0).await
    }

    /// True if the resource itself has changed, and not only what it shares with others.
    async fn is_own_change(&self, old: &Inputs, new: &Inputs) -> bool {
        let documents = new.documents.iter().take(1).chain(old.documents.iter().skip(1)).cloned().collect();
        !old.has_request_of(new) || self.resolve_differently(old, &Inputs { documents, ..old.clone() }).await
    }

    /// Has a run end once its members under way have finished. A person's rollback is left to finish.
    async fn supersede(
        &self,
        now: &Situation,
        order: &RunOrder,
        run: &RunView,
        next: &Draft,
    ) -> Result<Outcome> {
        if !order.is_superseded {
            return self.amend(now, RunOrder { is_superseded: true, ..order.clone() }).await;
        }
        // Another controller's upgrade goes on by itself, and the next run deals with it as its `concurrencyPolicy` says.
        let hands_over = run.status.summary.provisioning == Some(InstanceGroupState::InitUpgrade)
            && run.status.waits.is_empty()
            && next.submission.purpose == Purpose::Keep
            && [&run.latest.0, &next.submission.definition]
                .into_iter()
                .all(instance_groups::delegates_upgrades);
        if run.status.course.is_none()
            && run.status.unread.is_empty()
            && self.cancel(run, !hands_over, "has changed").await?
        {
            return Ok(Outcome::Changed);
        }
        let (id, mut standing) = (&run.info.id, Standing::of_run(self.key.kind, run, now.is_deleted()));
        if standing.phase != Phase::Waiting {
            let work = if run.status.course == Some(WindDown::RollingBack) {
                "its rollback"
            } else {
                "the members under way"
            };
            standing.message =
                format!("{} takes over once run {id} has finished {work}{}", now.request(), open_steps(run));
        }
        Ok(Outcome::Stands(standing))
    }

    /// Returns false if the run refuses, because it has just ended or is quarantined.
    pub(super) async fn cancel(&self, run: &RunView, gently: bool, what_happened: &str) -> Result<bool> {
        let (service, by) = (
            &self.controller.service,
            Actor::new(ACTOR.into(), Some(format!("{} {what_happened}", self.key))),
        );
        match service.signal(service.read(&run.info.id).await?, Signal::Cancel { gently }, by).await {
            Err(Error::Engine(rollbook_engine::runtime::Error::Refused(_))) => Ok(false),
            delivery => Ok(delivery.map(|_| true)?),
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
                    self.stopped(order, "has ended, because a person ran it with --once"),
                ));
            }
        };
        let drift = found.drift.join("; ");
        Ok(Outcome::Stands(match () {
            () if drift.is_empty() && (order.mends > 0 || order.has_turn) => {
                return self.amend(now, RunOrder { mends: 0, has_turn: false, ..order.clone() }).await;
            }
            () if drift.is_empty() => Standing::at_rest(&found),
            () if order.end.as_ref().is_some_and(|end| end.needs_attention) => {
                self.stopped(order, &format!("has left something out, and this remains to do: {drift}"))
            }
            () if order.mends >= MENDS_IN_A_ROW => self.stopped(
                order,
                &format!("was the last of {} repairs in a row, and this still differs: {drift}", order.mends),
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
                "a change that several groups share is rolled out to one group at a time, and has not \
                 yet succeeded in {holder}. To go ahead without waiting, run: {}",
                self.rerun_command()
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
        // The time puts it above the revisions that a looping run has from an earlier cluster.
        record.revision = (record.revision + 1).max(Utc::now().timestamp_millis().unsigned_abs());
        record.order = Some(order);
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
        let submit = || self.controller.service.submit(&draft, ACTOR.into());
        let submitted = match submit().await {
            // Another server may have stored this very order in the meantime, which a second try finds.
            Err(Error::Engine(rollbook_engine::runtime::Error::Refused(_))) => submit().await,
            first => first,
        };
        match submitted {
            Ok(submitted) => {
                // Any server takes the run up from here.
                if let Some(session) = submitted.session {
                    session.close().await.map_err(Error::from)?;
                }
                Ok(Ok(submitted.accepted.id))
            }
            Err(error @ Error::Engine(rollbook_engine::runtime::Error::Refused(_))) => {
                let is_outdated = self.controller.read_record(&self.key).await?.revision != revision;
                if is_outdated { Err(Interruption::Conflict) } else { Ok(Err(error.to_string())) }
            }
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
