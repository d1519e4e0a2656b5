//! Flavors, which prepare, check and drain the instances of any provider.

use rollbook_workflows::{
    kinds::{group::Allocation, infrakit::description},
    provider::Flavor,
};

use super::{
    builtin::{self, BuiltIn},
    rpc::{self, FLAVOR, Plugin},
    spec::{self, Spec},
};
use crate::{
    prelude::*,
    provider::contract::{NewMember, Result},
};

const HEALTHY: i64 = 1;
const UNHEALTHY: i64 = 2;

/// A group's flavor, with each built-in combo replaced by its parts.
pub struct Flavors<'a> {
    parts: Vec<Part>,
    is_combo: bool,
    context: Context<'a>,
}

enum Part {
    /// Holds what the flavor adds to a spec. A vanilla flavor is always healthy, and has nothing to drain.
    Vanilla(Spec),
    Plugin(Flavor),
}

impl<'a> Flavors<'a> {
    pub async fn find(flavor: &Flavor, context: Context<'a>) -> Result<Self> {
        let (mut parts, mut is_combo, mut pending) = (Vec::new(), false, vec![flavor.clone()]);
        while let Some(flavor) = pending.pop() {
            let builtin = match BuiltIn::named(&flavor.plugin) {
                Some(_) if rpc::is_running(rpc::split(&flavor.plugin).0, context).await? => None,
                builtin => builtin,
            };
            match builtin {
                Some(BuiltIn::Vanilla) => {
                    parts.push(Part::Vanilla(builtin::vanilla(&flavor.properties).map_err(End::failed)?));
                }
                Some(BuiltIn::Combo) => {
                    is_combo = true;
                    let flavors = builtin::combo(&flavor.properties).map_err(End::failed)?;
                    pending.extend(flavors.into_iter().rev());
                }
                None => parts.push(Part::Plugin(flavor)),
            }
        }
        Ok(Self { parts, is_combo, context })
    }

    pub async fn validate(&self, allocation: &Allocation) -> Result<()> {
        for flavor in self.plugins() {
            let plugin = self.connect(flavor).await?;
            let params = json!({"Properties": flavor.properties, "Allocation": spec::allocation(allocation)});
            plugin.confirm("Validate", plugin.read("Validate", params, "OK").await?)?;
        }
        Ok(())
    }

    /// Lets each part amend the new member. Nothing has been created if this fails, whatever the error.
    pub async fn prepare(&self, new: &mut NewMember<'_>, group: &str, allocation: &Allocation) -> Result<()> {
        let input = Spec::of(new);
        let mut prepared = input.clone();
        for part in &self.parts {
            match part {
                Part::Vanilla(addition) => prepared.merge(addition.clone()),
                Part::Plugin(flavor) => {
                    let params = json!({
                        "Properties": flavor.properties,
                        "Spec": input,
                        "Allocation": spec::allocation(allocation),
                        "Index": {"Group": group, "Sequence": allocation.size()},
                    });
                    let output = self.connect(flavor).await?.read("Prepare", params, "Spec").await?;
                    if self.is_combo { prepared.merge(output) } else { prepared = output }
                }
            }
        }
        prepared.apply_to(new);
        Ok(())
    }

    /// Fails at the first plugin that does not report the member healthy.
    pub async fn require_health(&self, member: &Member) -> Result<()> {
        for flavor in self.plugins() {
            let params = json!({"Properties": flavor.properties, "Instance": description(member)});
            let verdict = match self.connect(flavor).await?.read("Healthy", params, "Health").await? {
                HEALTHY => continue,
                UNHEALTHY => "unhealthy",
                _ => "of unknown health",
            };
            return Err(End::failed(format!("the flavor '{}' reports it {verdict}", flavor.plugin)).into());
        }
        Ok(())
    }

    /// Drains through every part, even if an earlier part has failed.
    pub async fn drain(&self, member: &Member) -> Result<()> {
        let (mut causes, mut unknown) = (Vec::new(), None);
        for (index, flavor) in self.plugins().enumerate() {
            let drain = async {
                let plugin = self.connect(flavor).await?;
                let params = json!({"Properties": flavor.properties, "Instance": description(member)});
                plugin.confirm("Drain", plugin.change("Drain", params, "OK").await?)
            };
            match drain.await.map_or_else(|report| report.end, |()| End::Done) {
                End::Done => {}
                End::Failed { error, .. } | End::Disconnected { cause: error, .. } => causes.push(error),
                End::Unknown { reason, interrupted } => {
                    causes.push(reason);
                    unknown = Some(interrupted);
                }
                End::NotStarted | End::Stopped if unknown.is_some() => break,
                End::NotStarted if index == 0 => return Err(End::NotStarted.into()),
                End::NotStarted | End::Stopped => return Err(End::Stopped.into()),
            }
        }
        match unknown {
            Some(interrupted) => Err(End::Unknown { reason: causes.join(", "), interrupted }.into()),
            None if causes.is_empty() => Ok(()),
            None => Err(End::failed(causes.join(", ")).into()),
        }
    }

    fn plugins(&self) -> impl Iterator<Item = &Flavor> {
        self.parts.iter().filter_map(|part| if let Part::Plugin(flavor) = part { Some(flavor) } else { None })
    }

    async fn connect<'b>(&'b self, flavor: &'b Flavor) -> Result<Plugin<'b>> {
        Plugin::connect(&flavor.plugin, FLAVOR, self.context).await
    }
}
