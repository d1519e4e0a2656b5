//! The rules of Deckhouse's node groups, as functions from what a cluster holds to what should change in it.

mod approval;
mod certificate;
mod change;
mod configuration;
mod deletion;
mod evaluate;
mod node;
mod priority;
mod standby;
mod template;
#[cfg(test)]
mod tests;

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use self::standby::thousandths;
pub(crate) use self::{
    approval::Concern,
    change::ClusterChange,
    configuration::parse_version,
    evaluate::{ClusterView, Findings, RuleInput, ZoneInstance, lists},
};
use self::{
    change::{ObjectChange, ObjectKind},
    node::{GROUP_LABEL, NodeState, part},
};
