//! `kind: workflow`: steps that run as their dependencies finish.

mod definition;
mod load;
mod machine;

pub(crate) use self::{
    definition::Workflow,
    load::{WrittenWorkflow, load_document},
    machine::WorkflowMachine,
};
