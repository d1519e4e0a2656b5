//! The names that most files of this crate need. A kind, an action or a loader starts with `use crate::prelude::*`.

pub(crate) use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub(crate) use rollbook_engine::{
    Address, Conclusion, Ending, Entry, IllegalEvent, Intent, Note, Period, Presence, Refusal, Retry,
    Segment, Time,
};
pub(crate) use schemars::JsonSchema;
pub(crate) use serde::{Deserialize, Serialize};
pub(crate) use serde_json::{Value, json};

pub(crate) use crate::{
    Zone,
    aws::Access,
    definition::{Command, Count, Definition},
    effect::{Channel, EffectRequest, Outcome, Output, Request, Target, Work},
    kinds::{
        Body,
        contract::{
            ChildRole, Convergence, DefinitionPart, Inspect, Kind, KindSummary, KindTraits, Preview,
            Rollback, Spec,
        },
    },
    load::{
        Document, Includer, Library, ParamUse, Place,
        value::{optional, refuse},
    },
    members::{Member, Source},
    run::{
        Applied, Certainty, Decision, Describe, Description, Detail, Directive, Event, HoldPolicy,
        LeasePolicy, Limits, Notes, Planner, Progress, Purpose, Renderer, Report, RunEvent, RunFacts, Scope,
        Stamp, State, StatusFlags, StopMode, Submission, Verb, Weight, WorkQuery, WorkReply, illegal,
        is_default, news, some_of, wait_id,
    },
    steps::{
        Action, ActionTraits, Attempt, Call, Child, Graph, GraphEvent, GraphView, Job, JobEvent, JobKind,
        OnUnknown, Perform, Repeat, Start, Step, StepLoader, Steps, Task,
    },
    syntax::{
        forms::{Several, Short, Text},
        source::{Problem, Span},
        template::Template,
        yaml::{Node, Spanned},
    },
};
