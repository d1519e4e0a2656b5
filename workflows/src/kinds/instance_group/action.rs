//! The action of an `InstanceGroup`'s own steps: one request to AWS about its resources.

use super::resources::{AwsOperation, AwsRequest, Replacement, Site};
use crate::{prelude::*, steps::field};

impl Renderer<'_> {
    pub fn provisioning(&self, operation: &AwsOperation) -> Result<Target, String> {
        let site = self.scope.extension::<Site>();
        let Scope { member, cluster, run, .. } = self.scope;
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
            node_uid: member.and_then(|member| field(member, "uid")),
            replacement,
        };
        Ok(Target::Provisioning(request.into()))
    }
}

impl AwsOperation {
    pub(crate) fn traits(&self) -> ActionTraits<'static> {
        if self.is_read() {
            return ActionTraits::read("aws");
        }
        ActionTraits { destroys_member: self.ends_instance(), ..ActionTraits::change("aws") }
    }
}

impl<'a> Scope<'a> {
    /// The scope for steps that act on this site's resources.
    pub(super) fn at_site(self, site: &'a Site) -> Self {
        Self { extension: Some(site), cluster_uid: site.cluster_uid.as_deref(), cluster: None, ..self }
    }
}
