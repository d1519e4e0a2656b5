//! The types that most modules of this crate use.

pub(crate) use std::{
    cell::RefCell,
    collections::HashMap,
    io::IsTerminal,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub(crate) use chrono::{Local, Utc};
pub(crate) use rollbook_engine::{
    Actor, Core, Entry, Period, Workflow,
    internal::PeriodExt,
    runtime::{Conduct, Reader, Session},
};
pub(crate) use rollbook_storage::{Error as StoreError, Query, RunId, RunInfo, Store, internal::Until};
pub(crate) use rollbook_workflows::run::{
    Event, Line, Plan, PlannedStep, Purpose, RollbackPlan, Run, Signal, State, Status, Submission, Summary,
    Verb, Weight,
};
pub(crate) use schemars::JsonSchema;
pub(crate) use serde::{Deserialize, Serialize};

pub(crate) use crate::{
    cli::Members,
    error::{Error, Exit},
    operations::{
        At, Draft, Graph, HistoryQuery, Location, LogQuery, Observer, Order, Receipt, RollbackQuery,
        RunQuery, RunSummary, Service,
    },
};
