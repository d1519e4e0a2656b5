//! Providers: what lists, creates and destroys instances or entries.

mod commands;
mod contract;
pub(crate) mod ec2;
mod elb;
mod haproxy;
mod infrakit;
mod process;
mod search;

use rollbook_workflows::{
    effect::{Creation, ProviderOperation},
    provider::{Backend, Flavor},
};

use self::{
    commands::UserCommands,
    contract::{NewMember, Provider, Result},
    ec2::Ec2,
    elb::Elb,
    haproxy::Haproxy,
    infrakit::{Flavors, InstancePlugin},
    process::Processes,
};
use crate::prelude::*;

pub use self::{
    process::{launcher, relay},
    search::{SharedListings, search},
};

fn open<'a>(backend: &'a Backend, context: Context<'a>) -> Result<Box<dyn Provider + 'a>> {
    if context.stop.is_cancelled() {
        return Err(End::NotStarted.into());
    }
    Ok(match backend {
        Backend::Commands { list, create, destroy, shape } => {
            Box::new(UserCommands { list, create, destroy, shape, context })
        }
        Backend::Process { command, grace } => Box::new(Processes { command, grace: *grace, context }),
        Backend::Haproxy { socket, backend, options } => {
            Box::new(Haproxy::new(socket, backend, options, context)?)
        }
        Backend::Infrakit { plugin } => Box::new(InstancePlugin { name: plugin, context }),
        Backend::Ec2(def) => Box::new(Ec2::new(def, context)),
        Backend::Elb(def) => Box::new(Elb::new(def, context)),
    })
}

/// Lists the members. They are not yet masked.
pub async fn list(backend: &Backend, tags: &Tags, context: Context<'_>) -> Result<Vec<Member>> {
    open(backend, context)?.list(tags).await
}

/// Carries out any operation but a listing.
pub async fn operate(backend: &Backend, operation: &ProviderOperation, context: Context<'_>) -> Report {
    let work = async {
        let provider = open(backend, context)?;
        match operation {
            ProviderOperation::Validate(goal) => {
                if let Some(flavor) = &goal.flavor {
                    Flavors::find(flavor, context).await?.validate(&goal.allocation).await?;
                }
                provider.validate(&goal.spec).await.map(|()| Output::default())
            }
            ProviderOperation::List(_) | ProviderOperation::Search { .. } => {
                Err(End::failed("a provider's listing can only be read as members").into())
            }
            ProviderOperation::Create(creation) => provider.create(&prepare(creation, context).await?).await,
            ProviderOperation::Destroy { member, is_replaced } => {
                provider.destroy(member, *is_replaced).await
            }
            ProviderOperation::Label { id, tags } => {
                provider.label(id, tags).await.map(|()| Output::default())
            }
        }
    };
    work.await.map_or_else(|report| report, |output| End::Done.with(output))
}

pub async fn drain(flavor: &Flavor, member: &Member, context: Context<'_>) -> Report {
    let work = async { Flavors::find(flavor, context).await?.drain(member).await };
    work.await.err().unwrap_or_else(|| End::Done.into())
}

pub async fn health(flavor: &Flavor, member: &Member, context: Context<'_>) -> Report {
    let work = async { Flavors::find(flavor, context).await?.require_health(member).await };
    work.await.err().unwrap_or_else(|| End::Done.into())
}

async fn prepare<'a>(creation: &'a Creation, context: Context<'_>) -> Result<NewMember<'a>> {
    let mut new = NewMember {
        key: &creation.key,
        spec: creation.spec.clone(),
        tags: creation.tags.clone(),
        logical_id: creation.logical_id.clone(),
        member: creation.member.as_ref(),
        init: None,
        attachments: Vec::new(),
    };
    if let Some((flavor, group, allocation)) = &creation.flavor {
        Flavors::find(flavor, context).await?.prepare(&mut new, group, allocation).await?;
    }
    Ok(new)
}
