//! x

mod call;
mod check;
mod child;
mod http;
mod node;
mod ssh;
mod work;

use rollbook_engine::Period;
use serde::{Deserialize, Serialize};

pub use self::check::Pass;
pub(crate) use self::{
    call::Call,
    check::Gate,
    child::Child,
    http::{Http, HttpBody},
    node::{ClusterMemory, NodeContext, field, node_name},
    ssh::Ssh,
};
use crate::{kinds::group::Provision, syntax::template::Template};

/// What a step does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// `run`, `ssh` or `http`.
    Call(Call),
    /// Sends this command, and waits for the host's boot id to change.
    Reboot(Box<Ssh>),
    /// Polls until a gate passes or the task's timeout ends.
    Check(Box<Gate>),
    /// Waits this long.
    Sleep(Period),
    /// Puts this question to a person.
    Approve(Template),
    /// Runs another definition.
    Use(Box<Child>),
    /// Has a group's provider do something. A group makes these steps as it needs them, so none is stored.
    #[serde(skip)]
    Provide(Provision),
}
