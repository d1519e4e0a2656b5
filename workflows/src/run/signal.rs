//! What an operator can ask of a run.

use super::Quarantine;
use crate::{kinds::hand_permit::PermitOrder, prelude::*};

/// An operator's request. It is stored while it waits in an inbox.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// Start nothing new.
    Pause,
    /// End a pause.
    Unpause,
    /// Do nothing until the next `Unpause`, because the run has come from an export.
    Imported,
    /// Run commands in another folder from now on.
    Move {
        /// The folder.
        folder: String,
    },
    /// Stop, and release the holds.
    Cancel {
        /// Let the members under way finish first.
        gently: bool,
    },
    /// Undo what was done.
    Rollback {
        /// Take members even while no window is open.
        ignore_windows: bool,
        /// The id of the [`RollbackPlan`](super::RollbackPlan) that the person has read.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        plan: Option<String>,
    },
    /// Give a looping run another definition or purpose.
    Redefine(Box<Submission>),
    /// End holds.
    Release {
        /// Which.
        target: SignalTarget,
        /// Only record that they have ended.
        forget: bool,
    },
    /// Quarantine the run: start nothing more, because its later events are lost.
    SetAside {
        /// The cause, and the locks and claims to give back when the run ends.
        aside: Box<Quarantine>,
        /// The work that is open, which is dropped.
        open: Vec<Address>,
        /// How the run is known to have ended.
        ended: Option<State>,
    },
    /// Go past the freezes that are in force now.
    BreakFreeze,
    /// Enter the members that the run has out in the ledger, because an earlier release began it.
    Register,
    /// Something about permits that were taken by hand.
    Permit(PermitOrder),
    /// Answer waits.
    Answer {
        /// The answer.
        verb: Verb,
        /// Which.
        target: SignalTarget,
    },
}

impl Signal {
    /// The name of the command that sends it.
    pub fn command(&self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Unpause | Self::Move { .. } | Self::BreakFreeze | Self::Register => "resume",
            Self::Permit(_) => "permit",
            Self::Imported => "store import",
            Self::Cancel { .. } => "cancel",
            Self::Rollback { .. } => "rollback",
            Self::Redefine(_) => "submit",
            Self::Release { .. } => "release",
            Self::SetAside { .. } => "store check",
            Self::Answer { verb, .. } => verb.command(),
        }
    }
}

/// Picks among a run's waits or holds. With nothing set it picks the only one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SignalTarget {
    /// Only the waits with these ids.
    pub waits: Vec<String>,
    /// Only those of this member.
    pub member: Option<String>,
    /// Only those of this step.
    pub step: Option<String>,
    /// However many that leaves.
    pub all: bool,
    /// The state in which the person has seen `member`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
}
