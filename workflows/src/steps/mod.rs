//! The step graph, and the actions that steps perform.
//!
//! Read `job.rs` (one task and its attempts), then `step.rs` (a step's jobs, hold and child), then `graph.rs` (which
//! step goes next). `actions/` has a file for each action, and `load/` reads steps from documents.

mod actions;
mod attempt;
mod dag;
mod definition;
mod events;
mod graph;
mod job;
mod leases;
mod load;
mod status;
mod step;
#[cfg(test)]
mod tests;

#[cfg(test)]
pub(crate) use self::actions::Ssh;
pub use self::{
    actions::{Action, Call, Pass, http::Assertion},
    definition::{OnUnknown, Step, Steps},
};
pub(crate) use self::{
    actions::{
        ActionTraits, Approve, Child, ClusterMemory, Gate, Http, NodeContext, Perform, Start, cluster_of,
        field, node_name,
        only_if::{FirstCheck, ONLY_IF_STEP, OnlyIf, Recheck},
        silence::silence_comment,
        traits::Repeat,
    },
    attempt::Attempt,
    dag::{Cycle, Dag},
    definition::{Task, Undo},
    events::{GraphEvent, JobEvent, JobKind},
    graph::{Graph, GraphView},
    job::{AttemptPhase, Job},
    load::{
        AS_A_MAP, Calls, Choice, POLL_TIMEOUT, REQUEST_TIMEOUT, StepLoader, UncheckedSteps, WrittenCall,
        WrittenGate, WrittenHttp, WrittenPoll, WrittenProbe, WrittenRetry, WrittenSsh, WrittenStep,
        WrittenSteps, check_listing_request, command, http, inline, load, local_command, one_of, request,
        retry, run, server, ssh,
    },
    step::{Impact, LEASE},
};
