//! The types that most modules of this crate use.

pub(crate) use std::collections::{BTreeMap, BTreeSet};

pub(crate) use rollbook_engine::{
    Address, Core, Ending, Entry, Period, Segment, Standing, Time, internal::CoreExt,
};
pub(crate) use rollbook_workflows::{
    definition::{Count, Definition},
    effect::{EffectRequest, Outcome, Output, ProviderOperation, Request, Target},
    kinds::group::Group,
    kubernetes::KubernetesOperation,
    members::{Member, Source},
    run::{Event, Line, Purpose, Run, Signal, SignalTarget, Submission, Verb, Wait},
    steps::Steps,
};
pub(crate) use serde_json::Value;

pub(crate) use crate::{
    checker::Check,
    faults::Fault,
    task_info::{Fleet, Phase, Role, TaskInfo},
    world::{Impact, World},
};
