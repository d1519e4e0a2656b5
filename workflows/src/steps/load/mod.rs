//! Turns steps as users write them into checked graphs.

mod call;
mod graph;
mod host;
mod keywords;
mod step;
mod written;

pub(crate) use self::{
    call::{
        COMMAND_TIMEOUT, Calls, Choice, POLL_TIMEOUT, REQUEST_TIMEOUT, WrittenCall, WrittenPoll,
        check_listing_request, command, http, local_command, one_of, request, run, server, ssh,
    },
    graph::{AS_A_MAP, UncheckedSteps},
    keywords::{StepLoader, WrittenStep},
    step::{inline, load, retry},
    written::{WrittenGate, WrittenHttp, WrittenProbe, WrittenRetry, WrittenSsh, WrittenSteps},
};
