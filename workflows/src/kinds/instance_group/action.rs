//! The action of an `InstanceGroup`'s own steps: one request to AWS about its resources.

use super::resources::{AwsOperation, AwsRequest, Replacement};
use crate::{
    effect::Target,
    run::{Renderer, Scope},
};

impl Renderer<'_> {
    pub fn provisioning(&self, operation: &AwsOperation) -> Result<Target, String> {
        let Scope { site, member, cluster, run, .. } = self.scope;
        let replacement = member.zip(cluster).and_then(|(member, cluster)| {
            Some(Replacement {
                known: cluster.memory.known.clone(),
                wanted: *cluster.owed.get(member.id.as_str())?,
            })
        });
        let request = AwsRequest {
            site: site.ok_or("this needs an InstanceGroup")?.clone(),
            operation: operation.clone(),
            run: run.uid.to_owned(),
            key: self.key(),
            attempt: self.attempt,
            is_destroying: self.scope.purpose().destroys(),
            is_planning: run.is_planning,
            instance: member.map(|member| member.id.clone()),
            replacement,
        };
        Ok(Target::Provisioning(request.into()))
    }
}
