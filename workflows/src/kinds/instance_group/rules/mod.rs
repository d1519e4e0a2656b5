//! The rules of keikoproj's instance-manager that need neither a file nor a cloud.

mod boundary;
mod image;
mod instance_types;
mod merge;
mod selector;
mod state;
mod tags;
#[cfg(test)]
mod tests;
mod tree;
mod upgrade;
mod user_data;

pub(crate) use self::{
    boundary::{Boundary, Rule, origins},
    image::default_families,
    instance_types::like_types,
    selector::{Selector, is_kubelet_label},
    state::is_retryable,
    tags::{NAME_TAG, identity_tags, tags},
    tree::{Branches, Layer, Tree},
    upgrade::UpgradeFacts,
    user_data::{JoinDetails, user_data},
};
pub use self::{
    image::{ImageDetails, image_parameters},
    instance_types::{InstanceType, generation},
    state::InstanceGroupState,
    upgrade::{UpgradeProgress, UpgradeResource},
};
#[cfg(test)]
pub(crate) use self::{
    tags::{CLUSTER_TAG, NAMESPACE_TAG},
    tests::vectors,
};
