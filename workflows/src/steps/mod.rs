//! The step graph, and the actions that steps perform.

mod actions;
mod dag;
mod definition;
mod events;
mod graph;
mod job;
mod load;
mod status;
mod step;

pub use self::{
    actions::{Action, Pass},
    definition::{OnUnknown, Step, Steps},
};
pub(crate) use self::{
    actions::{Call, Child, ClusterMemory, Gate, Http, HttpBody, NodeContext, Ssh, field, node_name},
    dag::{Cycle, Dag},
    definition::{Task, Undo},
    events::{GraphEvent, JobEvent, JobKind, of_job},
    graph::{Bound, Graph},
    job::{Job, JobStage, Leg},
    load::{
        AS_A_MAP, Calls, Choice, Draft, REQUEST_TIMEOUT, WrittenCall, WrittenGate, WrittenHttp, WrittenRetry,
        WrittenSsh, WrittenStep, WrittenSteps, command, http, inline, lower, one_of, request, retry, run,
    },
};
