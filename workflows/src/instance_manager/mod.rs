//! The rules of keikoproj's instance-manager that need neither a file nor a cloud.

mod image;
mod state;
mod tags;
mod user_data;

pub use image::image_parameter;
pub use state::{State, is_retryable};
pub use tags::{CLUSTER_TAG, NAME_TAG, NAMESPACE_TAG, identity_tags, tags};
pub use user_data::{Cluster, user_data};
