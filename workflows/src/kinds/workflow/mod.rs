//! `kind: workflow`: steps that run as their dependencies finish.

mod definition;
mod load;

pub(crate) use self::{definition::Workflow, load::WrittenWorkflow};
