//! One pass over a resource. It takes the first row that applies:
//!
//! | When | It |
//! |---|---|
//! | the resource is gone, or is going without our finalizer | stops a looping run, forgets the resource, and destroys nothing |
//! | an order's run is not stored | stores it |
//! | the run has ended, and the record does not say so | notes that, and after a success gives the turn back |
//! | the resource has lost its finalizer | puts that back |
//! | the resource is going with its CustomResourceDefinition, or has been destroyed | removes the finalizer |
//! | the resource cannot be loaded | reports that, and leaves the run as it is |
//! | its inputs have changed, and a run that ends is under way | cancels that, once its members under way have finished |
//! | its inputs have changed, or a check finds drift | orders a run, if a plan of it is not refused |
//! | otherwise | reports on the run |

use rollbook_providers::resource;
use serde_json::{Value, json};

use super::{
    Key,
    kinds::{Kind, Subject, node_groups},
    record::{Inputs, RunEnd, RunOrder},
    report::{Phase, Standing},
    situation::{RunView, Situation},
    text,
    worker::{Next, Result, Worker},
};
use crate::prelude::*;

/// A new value of this annotation starts a run although nothing else has changed.
pub const RERUN: &str = "rollbook/rerun";

/// What a pass comes to.
pub enum Outcome {
    /// It has written something that it had read.
    Changed,
    Stands(Standing),
    /// It stands so until this happens.
    StandsUntil(Standing, Until),
}

impl Worker {
    pub(super) async fn pass(&mut self, is_due: bool) -> Result<Next> {
        let (controller, key) = (self.controller.clone(), self.key.clone());
        let now = self.read_situation(is_due).await?;
        let mut changes = vec![controller.until_record_changes(&key, &now.record)];
        changes.extend(now.run.as_ref().map(|RunView { info, .. }| Until::RunMoves {
            run: info.id.clone(),
            head: info.head,
            driven: info.driver.is_some(),
        }));
        if now.object.is_null() || now.is_deleted() && !self.has_finalizer(&now.object) {
            return self.forget(&now, changes).await;
        }
        if is_due {
            self.check = None;
        }
        let mut draft = None;
        let standing = match self.advance(&now, &mut draft).await? {
            Outcome::Changed => return Ok(Next::Again),
            Outcome::Stands(standing) => standing,
            Outcome::StandsUntil(standing, change) => {
                changes.push(change);
                standing
            }
        };
        let subject = Subject {
            standing: &standing,
            definition: draft.as_ref().map(|draft| &draft.submission.definition),
            run: now.run.as_ref(),
            observation: self
                .check
                .as_ref()
                .and_then(|check| check.result.as_ref().ok())
                .filter(|_| now.unfinished_run().is_none()),
        };
        let object = controller.report(&key, &now.object, &subject).await?;
        if standing.phase == Phase::Deleted {
            self.set_finalizer(&object, false).await?;
            return Ok(Next::Again);
        }
        Ok(Next::Wait {
            changes,
            is_troubled: matches!(standing.phase, Phase::Invalid | Phase::Blocked | Phase::NotReady),
        })
    }

    /// Does the next thing that is due. `loaded` gets the resource's draft, if it can be loaded.
    async fn advance(&mut self, now: &Situation, loaded: &mut Option<Draft>) -> Result<Outcome> {
        let mut refusal = None;
        match (&now.record.order, now.run.as_ref().map(RunView::end)) {
            // An order for an earlier resource of this name may be a destroy, and is dropped.
            (Some(order), _) if !order.is_stored && now.own_order().is_some() => {
                match self.store_run(now.record.revision, order).await? {
                    Ok(run) => {
                        return self
                            .amend(now, RunOrder { run: Some(run), is_stored: true, ..order.clone() })
                            .await;
                    }
                    Err(cause) => refusal = Some(cause),
                }
            }
            (Some(order), Some(end)) if end != order.end => {
                let has_turn = order.has_turn && !end.as_ref().is_some_and(RunEnd::is_clean);
                return self.amend(now, RunOrder { end, has_turn, ..order.clone() }).await;
            }
            _ => {}
        }
        // `kubectl replace` drops it.
        if now.own_order().is_some() && !self.has_finalizer(&now.object) {
            self.set_finalizer(&now.object, true).await?;
            return Ok(Outcome::Changed);
        }
        let is_destroying = now.own_order().is_some_and(|order| order.inputs.destroys);
        if now.is_deleted() && !is_destroying && self.goes_with_its_type(&now.object).await? {
            tracing::warn!(
                "{} is being deleted with its CustomResourceDefinition; nothing is destroyed",
                self.key
            );
            self.set_finalizer(&now.object, false).await?;
            return Ok(Outcome::Changed);
        }
        let (inputs, draft) = match self.wanted(now).await? {
            Ok((inputs, draft)) => (inputs, &*loaded.insert(draft)),
            Err(cause) => return Ok(Outcome::Stands(Standing::new(Phase::Invalid, cause))),
        };
        if let Some(cause) = Kind::foreign_claim(&self.controller, &draft.submission.definition).await? {
            return Ok(Outcome::Stands(Standing::new(Phase::Blocked, cause)));
        }
        let order = match now.own_order() {
            Some(order) if !self.has_changed(now, order, &inputs, draft).await => order,
            _ => return self.replace_run(now, inputs, draft).await,
        };
        if let Some(cause) = refusal {
            return Ok(Outcome::Stands(Standing::new(Phase::Blocked, cause)));
        }
        Ok(Outcome::Stands(match (&order.end, &now.run) {
            (_, Some(run)) if draft.submission.definition.body.loops() && !has_work_of(run, draft) => {
                Standing::new(
                    Phase::Reconciling,
                    format!("run {} has not switched to this definition yet", run.info.id),
                )
            }
            (None, Some(run)) => Standing::of_run(self.key.kind, run, inputs.destroys),
            (Some(end), _) if end.state == State::Succeeded && inputs.destroys => {
                Standing::new(Phase::Deleted, "nothing of it is left")
            }
            (Some(end), _) if end.state == State::Succeeded => {
                return self.mend_drift(now, order, inputs, draft).await;
            }
            (end, _) => {
                let how = end
                    .as_ref()
                    .map_or("is not in the store".into(), |end| format!("has ended: {}", end.state));
                let cause = end
                    .iter()
                    .flat_map(|end| &end.cause)
                    .map(|cause| format!(" ({cause})"))
                    .collect::<String>();
                self.stopped(order, &format!("{how}{cause}"))
            }
        }))
    }

    /// The inputs and the draft of the run that the resource calls for, or why it cannot have one.
    async fn wanted(&self, now: &Situation) -> Result<std::result::Result<(Inputs, Draft), String>> {
        let (metadata, kind) = (&now.object["metadata"], self.key.kind);
        let generation = metadata["generation"].as_i64().unwrap_or_default();
        let rerun = text(&metadata["annotations"][RERUN]);
        // What was made is what must go, whatever the resource has been changed to since. An edit only counts once that
        // has failed, or a person asks for another run, so that a destroy can be mended.
        let is_mended = |order: &RunOrder| {
            let has_failed =
                !order.is_stored || order.end.as_ref().is_some_and(|end| end.state != State::Succeeded);
            order.inputs.rerun != rerun
                || order.inputs.destroys && has_failed && order.inputs.generation != generation
        };
        let documents = match now.own_order().filter(|order| now.is_deleted() && !is_mended(order)) {
            Some(order) => order.inputs.documents.clone(),
            None => match kind.documents(&self.controller, &now.object).await? {
                Ok(documents) => documents,
                Err(cause) => return Ok(Err(cause)),
            },
        };
        let own = &self.controller.settings;
        let ordered = now.own_order().map(|order| &order.inputs.settings);
        let inputs = Inputs {
            uid: text(&metadata["uid"]).into(),
            generation,
            rerun: rerun.into(),
            destroys: now.is_deleted(),
            documents,
            settings: ordered
                .filter(|it| it.values == own.values || it.started > own.started)
                .unwrap_or(own)
                .clone(),
        };
        let draft = self.load(&inputs).await.and_then(|draft| {
            let next = &draft.submission.definition;
            match (now.own_order().and_then(|it| it.fleet.as_ref()), next.body.spec().lock()) {
                (Some(made), Some(wanted)) if *made != wanted => Err(format!(
                    "it was made as {made}, which would be left behind if it became {wanted}; change it back, or delete it"
                )),
                _ => now.run.as_ref().and_then(|run| node_groups::abandonment(run, next)).map_or(Ok(draft), Err),
            }
        });
        Ok(draft.map(|draft| (inputs, draft)))
    }

    pub(super) async fn load(&self, inputs: &Inputs) -> std::result::Result<Draft, String> {
        let mut draft =
            self.controller.load(self.key.kind, &inputs.documents, &inputs.settings.values).await?;
        draft.submission.purpose = if inputs.destroys { Purpose::Destroy } else { Purpose::Keep };
        Ok(draft)
    }

    /// True if the resource calls for another run than the one that was ordered.
    async fn has_changed(&self, now: &Situation, order: &RunOrder, inputs: &Inputs, draft: &Draft) -> bool {
        if order.is_superseded || !order.inputs.has_request_of(inputs) {
            return true;
        }
        let definition = &draft.submission.definition;
        // A looping run has another definition if the providers' file has changed, or a person has submitted one.
        if definition.body.loops()
            && now.is_due
            && order.is_stored
            && now.run.as_ref().is_some_and(|run| !has_work_of(run, draft))
        {
            return true;
        }
        self.resolve_differently(&order.inputs, inputs).await
    }

    /// Most annotations, and most of the ConfigMap, make no difference to one group.
    pub(super) async fn resolve_differently(&self, old: &Inputs, new: &Inputs) -> bool {
        let essence = |draft: Draft| self.key.kind.essence(&draft.submission.definition);
        old != new && self.load(old).await.ok().map(essence) != self.load(new).await.ok().map(essence)
    }

    /// Lets go of a resource that is no longer there. A run that ends is left to do so.
    async fn forget(&self, now: &Situation, changes: Vec<Until>) -> Result<Next> {
        if let Some(run) = now.unfinished_run() {
            let is_endless = run.status.summary.loops && !run.latest.1.destroys();
            if is_endless && run.status.course.is_none() && run.status.unread.is_empty() && !run.is_paused {
                self.cancel(run, true, "is no longer in the cluster; its machines stay").await?;
            }
            return Ok(Next::Wait { changes, is_troubled: false });
        }
        if now.record.order.is_some() {
            let mut record = now.record.clone();
            record.order = None;
            self.controller.write_record(&self.key, &now.record, &record, None).await?;
        }
        Ok(Next::End)
    }

    /// The standing of a resource that gets no further run by itself. `what` follows the words "run ID".
    pub(super) fn stopped(&self, order: &RunOrder, what: &str) -> Standing {
        let (id, command) = (order.run.as_ref().map_or("", |id| &id.0), self.rerun_command());
        Standing::new(
            Phase::Stopped,
            format!("run {id} {what}. For another run, change the resource, or run: {command}"),
        )
    }

    pub(super) fn rerun_command(&self) -> String {
        let Key { kind, namespace, name } = &self.key;
        let namespace = if namespace.is_empty() { String::new() } else { format!(" -n {namespace}") };
        format!("kubectl annotate {} {name}{namespace} --overwrite {RERUN}=$(date +%s)", kind.names().plural)
    }

    /// True if the resource is only being deleted because its type is. The API server then deletes every resource of it.
    /// If a person cuts that short, the resources come back with the type, and are older than it.
    async fn goes_with_its_type(&self, object: &Value) -> Result<bool> {
        let definitions = resource("apiextensions.k8s.io/v1", "customresourcedefinitions", None);
        let definition =
            self.controller.cluster.get(&definitions, &self.key.kind.names().full_name()).await?;
        let deleted = text(&object["metadata"]["deletionTimestamp"]);
        Ok(definition.is_none_or(|it| {
            it["metadata"]["deletionTimestamp"].is_string()
                || deleted < text(&it["metadata"]["creationTimestamp"])
        }))
    }

    pub(super) fn has_finalizer(&self, object: &Value) -> bool {
        object["metadata"]["finalizers"]
            .as_array()
            .is_some_and(|all| all.contains(&self.key.kind.names().finalizer.into()))
    }

    pub(super) async fn set_finalizer(&self, object: &Value, is_wanted: bool) -> Result<()> {
        let (metadata, own) = (&object["metadata"], Value::from(self.key.kind.names().finalizer));
        let others = metadata["finalizers"].as_array().into_iter().flatten().filter(|it| **it != own);
        let finalizers = Vec::from_iter(others.chain(is_wanted.then_some(&own)));
        let patch =
            json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": finalizers}});
        self.controller.cluster.patch(&self.key.resource(), &self.key.name, None, &patch).await?;
        Ok(())
    }
}

fn has_work_of(run: &RunView, draft: &Draft) -> bool {
    run.latest.0 == draft.submission.definition && run.latest.1 == draft.submission.purpose
}
