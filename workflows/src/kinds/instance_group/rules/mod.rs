//! The rules of keikoproj's instance-manager that need neither a file nor a cloud.

mod boundary;
mod image;
mod merge;
mod selector;
mod state;
mod tags;
#[cfg(test)]
mod tests;
mod tree;
mod user_data;

pub use self::image::{ImageDetails, image_parameters};
pub(crate) use self::{
    boundary::{Boundary, Rule, origins},
    image::default_families,
    selector::{Selector, is_domain, is_kubelet_label, is_label_key, is_label_value},
    state::{InstanceGroupState, is_retryable},
    tags::{NAME_TAG, identity_tags, tags},
    tree::{Branches, Layer, Tree},
    user_data::{JoinDetails, user_data},
};
#[cfg(test)]
pub(crate) use self::{
    tags::{CLUSTER_TAG, NAMESPACE_TAG},
    tests::vectors,
};
