//! The names that most files of this crate need. A kind, an action or a loader starts with `use crate::prelude::*`.

pub(crate) use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub(crate) use rollbook_engine::{
    Address, Conclusion, Ending, Intent, Period, Presence, Retry, Segment, Time,
};
pub(crate) use schemars::JsonSchema;
pub(crate) use serde::{Deserialize, Serialize};
pub(crate) use serde_json::{Value, json};

pub(crate) use crate::{
    definition::{Count, Definition},
    effect::{Channel, EffectRequest, Outcome, Output, Target, Work},
    kinds::{
        Body,
        contract::{
            Convergence, DefinitionPart, Inspect, Kind, KindSummary, KindTraits, Preview, Rollback, Spec,
        },
    },
    load::{
        Document, Includer, Library, Place,
        value::{optional, refuse},
    },
    members::{Member, Source},
    run::{
        Applied, Certainty, Decision, Describe, Description, Detail, Directive, Event, HoldPolicy, Notes,
        Planner, Purpose, Renderer, Report, Scope, Stamp, State, StatusFlags, StopMode, Verb, WorkQuery,
        WorkReply, illegal, news, some_of,
    },
    steps::{
        Action, ActionTraits, Attempt, Call, Job, JobEvent, OnUnknown, Perform, Start, Step, StepLoader,
        Steps, Task,
    },
    syntax::{
        forms::{Several, Short, Text},
        source::{Problem, Span},
        template::Template,
        yaml::{Node, Spanned},
    },
};
