//! The names that most files of this crate need. The files that `fuzz/` compiles by path do not use them.

pub(crate) use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub(crate) use async_trait::async_trait;
pub(crate) use rollbook_engine::{Period, Retry};
pub(crate) use rollbook_workflows::{effect::Output, members::Member, provider::Tags};
pub(crate) use serde::{Deserialize, Serialize};
pub(crate) use serde_json::{Value, json};
pub(crate) use tokio::time::{sleep, timeout};
pub(crate) use tokio_util::sync::CancellationToken;

pub(crate) use crate::{
    context::Context,
    mask::Mask,
    report::{End, Purpose, Report},
    sync::lock,
};
