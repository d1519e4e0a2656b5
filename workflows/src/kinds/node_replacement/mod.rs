//! `kind: node-replacement`: drains Kubernetes nodes, ends their machines, and waits for others to take their place.
//!
//! It is stored and run as a rolling update in place, whose steps the loader here makes up.

mod load;
mod nodes;
mod written;

pub(crate) use self::{load::load_document, nodes::is_own, written::WrittenNodeReplacement};
