//! How one request ended.

use rollbook_engine::Period;
use rollbook_workflows::effect::{Outcome, Output};
use serde::{Deserialize, Serialize};

use crate::mask::Mask;

/// The status with which a shell says that SIGKILL ended its child.
pub const KILLED_STATUS: i32 = 137;

/// The status with which a shell says that SIGPIPE ended its child.
const BROKEN_PIPE_STATUS: i32 = 141;

/// What a request is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose<'a> {
    /// A change, which is sent at most once under this ticket.
    Change(&'a str),
    Read,
    /// A poll or a probe. Unlike other reads, it does not follow a redirect to another page.
    Check,
    /// A read whose answer is needed whole.
    List,
}

/// The result of a request. It is stored in the spool, where a later version of rollbook may read it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Report {
    pub end: End,
    pub output: Output,
    /// The whole answer to a listing. It is not masked, and never reaches the spool.
    #[serde(default, skip_serializing_if = "Vec::is_empty", with = "serde_bytes")]
    pub listing: Vec<u8>,
}

/// The [`Outcome`]s that one request can have.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Done,
    Failed {
        error: String,
        code: Option<i32>,
    },
    Unknown {
        reason: String,
        interrupted: bool,
    },
    NotStarted,
    Stopped,
    /// An ssh session has ended without a result. If its script was sent, the host may have one.
    Disconnected {
        cause: String,
        was_sent: bool,
    },
}

impl End {
    pub fn failed(error: impl ToString) -> Self {
        Self::Failed { error: error.to_string(), code: None }
    }

    pub fn exited(status: i32) -> Self {
        match status {
            0 => Self::Done,
KILLED_STATUS => Self::killed(),
BROKEN_PIPE_STATUS => Self::Failed {
    error: "exit status 141: a command in a pipe was still writing when the next one, such as `head` or `grep -q`, \
            stopped reading; use one that reads all its input, such as `sed -n 1p` or `grep -c`".into(),
    code: Some(status),
},
            _ => Self::Failed { error: format!("exit status {status}"), code: Some(status) },
        }
    }

    /// The outcome is unknown, since a killed command cannot say how far it got. This does not count as an
    /// interruption, because the command may be killed on every attempt and so retries must be limited.
    pub fn killed() -> Self {
        Self::unanswered("the command was killed (SIGKILL), as happens when memory runs out")
    }

    /// The outcome is unknown because the other side did not answer.
    pub fn unanswered(reason: impl ToString) -> Self {
        Self::Unknown { reason: reason.to_string(), interrupted: false }
    }

    /// The outcome is unknown because of something that happened on this host.
    pub fn interrupted(reason: impl ToString) -> Self {
        Self::Unknown { reason: reason.to_string(), interrupted: true }
    }

    /// A command ran out of time. A local one has failed, but remote work may still be going on.
    pub fn timed_out(timeout: Period, remote: bool) -> Self {
        let cause = format!("timed out after {timeout}");
        if remote { Self::unanswered(cause) } else { Self::failed(cause) }
    }

    pub fn with(self, output: Output) -> Report {
        Report { end: self, output, listing: Vec::new() }
    }
}

impl From<End> for Report {
    fn from(end: End) -> Self {
        end.with(Output::default())
    }
}

impl Report {
    /// Returns `Ok` for a success, so that `?` propagates every other result.
    pub fn succeeded(self) -> Result<Self, Self> {
        if matches!(self.end, End::Done) { Ok(self) } else { Err(self) }
    }

    /// Masks the cause. The output was masked as it arrived.
    pub fn masked(mut self, mask: &Mask) -> Self {
        if let End::Failed { error: cause, .. }
        | End::Unknown { reason: cause, .. }
        | End::Disconnected { cause, .. } = &mut self.end
        {
            *cause = mask.text(cause);
        }
        self
    }

    /// The result of an ssh session, if no other is going to follow it.
    pub fn settled(mut self) -> Self {
        if let End::Disconnected { cause, was_sent } = self.end {
            self.end = if was_sent { End::unanswered(cause) } else { End::failed(cause) };
        }
        self
    }

    /// Turns an unknown outcome into a failure, which is right for a request that changes nothing.
    pub fn of_read(mut self) -> Self {
        if let End::Unknown { reason, .. } | End::Disconnected { cause: reason, .. } = self.end {
            self.end = End::failed(reason);
        }
        self
    }
}

impl From<Report> for Outcome {
    fn from(Report { end, output, .. }: Report) -> Self {
        match end {
            End::Done => Self::Done(output),
            End::Failed { error, code } => Self::Failed { error, code, output },
            End::Unknown { reason, interrupted } => Self::Unknown { reason, interrupted, output },
            End::NotStarted => Self::NotStarted,
            End::Stopped => Self::Stopped(output),
            End::Disconnected { .. } => end.with(output).settled().into(),
        }
    }
}
