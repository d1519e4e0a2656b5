//! `ec2`: terminates the EC2 instance under a Kubernetes node.

use crate::{
    aws::{Ec2, instance_of},
    effect::ProviderOperation,
    prelude::*,
    provider::Backend,
    steps::actions::field,
};

impl Renderer<'_> {
    /// Uses the provider id that was recorded with the node, so it never reaches a later node with the same name.
    pub fn terminate_ec2(&self, access: &Access) -> Result<Target, String> {
        let node = self.scope.member.ok_or("this needs a node")?;
        let provider_id = field(node, "provider_id").unwrap_or_default();
        let id = instance_of(&provider_id).ok_or_else(|| {
            format!("node {} is not an EC2 instance: its provider id is `{provider_id}`", node.id)
        })?;
        let backend = Backend::Ec2(Ec2 { access: access.clone(), ..Ec2::default() });
        let member = Member { id: id.into(), fields: Default::default() };
        Ok(Target::Provider(backend.into(), ProviderOperation::Destroy { member, is_replaced: true }.into()))
    }
}

/// The node outlives its instance for a while, so only the health gate can tell that the member is gone.
pub fn traits(access: &Access) -> ActionTraits<'_> {
    ActionTraits { aws: Some(access), ..ActionTraits::change("ec2") }
}
