//! Deckhouse's `NodeGroup`: manages the nodes that carry one label, and the machines behind them.

mod definition;
mod doubt;
mod events;
mod load;
mod machine;
mod observe;
mod permits;
mod plan;
mod rules;
mod status;

#[cfg(feature = "fuzzing")]
pub(crate) use self::rules::parse_version;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use self::rules::thousandths;
pub use self::{
    definition::NodeGroup,
    load::{setting_names, spec_schema},
    observe::cluster_key,
    plan::NodeGroupPlan,
    status::NodeGroupStatus,
};
pub(crate) use self::{events::NodeGroupEvent, load::load_document, machine::NodeGroupMachine};
