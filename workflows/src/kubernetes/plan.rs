//! What `plan` says about the nodes that a run would drain.

use super::{DrainPolicy, EVICTIONS, KubernetesOperation, KubernetesRequest, WARNING};
use crate::{members::LISTING_TIMEOUT, prelude::*};

impl Planner<'_> {
    /// Adds what would block a drain of the nodes with these names. For a `destroy`, also adds the pods that would go.
    pub(crate) fn preview_drain(
        &mut self,
        context: Option<String>,
        names: Vec<String>,
        policy: &DrainPolicy,
        renderer: Renderer,
    ) {
        if names.is_empty() {
            return;
        }
        let operation = KubernetesOperation::Blockers(names, policy.clone());
        let target = Target::Kubernetes(KubernetesRequest { context, cluster: None, operation }.into());
        let read = renderer.effect(|it| Ok(Work::Read(it.request_to(target, LISTING_TIMEOUT)?)));
        let output = match (self.read)(read) {
            Outcome::Done(output) => output,
            other => {
                let error = other.error_message();
                return self
                    .plan
                    .blockers
                    .push(format!("what would block a drain could not be read: {error}"));
            }
        };
        for line in output.stdout.lines() {
            match (line.strip_prefix(WARNING), line.strip_prefix(EVICTIONS)) {
                (Some(warning), _) => self.plan.warnings.push(warning.into()),
                (_, Some(pods)) if renderer.scope.run.purpose.destroys() => {
                    self.plan.warnings.push(pods.into())
                }
                (_, Some(_)) => {}
                (None, None) => self.plan.blockers.push(line.into()),
            }
        }
    }
}
