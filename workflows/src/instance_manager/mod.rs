//! The rules of keikoproj's instance-manager that need neither a file nor a cloud.

pub(crate) mod boundary;
mod image;
mod merge;
pub(crate) mod selector;
mod state;
mod tags;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod tree;
mod user_data;

pub use image::image_parameter;
pub use state::{State, is_retryable};
pub use tags::{CLUSTER_TAG, NAME_TAG, NAMESPACE_TAG, identity_tags, tags};
pub use user_data::{Cluster, user_data};
