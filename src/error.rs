//! The program's errors and exit codes.

use std::{io, process::ExitCode};

use rollbook_engine::{Refusal, runtime};
use rollbook_providers::FileError;
use rollbook_workflows::load;

/// The exit codes, which are part of the interface.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success,
    /// The run failed, was cancelled or was rolled back.
    Failure,
    Usage,
    /// Only a person can move the run on.
    Waiting,
    Store,
    /// The run finished with members failed or skipped, or with holds in force.
    Incomplete,
    Interrupted,
    Terminated,
    /// `permit run` exits as its command did.
    OfCommand(u8),
}

impl Exit {
    /// Of two runs' codes, the one that needs attention sooner.
    pub fn worst(self, other: Self) -> Self {
        use Exit::*;
        let order = [Terminated, Interrupted, Store, Usage, Failure, Waiting, Incomplete];
        order.into_iter().find(|exit| [self, other].contains(exit)).unwrap_or(Success)
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Success => 0,
            Exit::Failure => 1,
            Exit::Usage => 2,
            Exit::Waiting => 3,
            Exit::Store => 4,
            Exit::Incomplete => 5,
            Exit::Interrupted => 130,
            Exit::Terminated => 143,
            Exit::OfCommand(code) => code,
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    /// A run or a step was named that does not exist.
    #[error("{0}")]
    Missing(String),
    /// The request is valid, but conflicts with the state of the store.
    #[error("{0}")]
    Conflict(String),
    /// The caller's role does not allow the request.
    #[error("{0}")]
    Forbidden(String),
    /// The server is out of reach, or cannot use its store.
    #[error("{0}")]
    Server(String),
    #[error(transparent)]
    Definition(#[from] load::Error),
    #[error(transparent)]
    Engine(#[from] runtime::Error),
    #[error(transparent)]
    Spool(#[from] rollbook_providers::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<rollbook_storage::Error> for Error {
    fn from(error: rollbook_storage::Error) -> Self {
        Self::Engine(error.into())
    }
}

impl From<FileError> for Error {
    fn from(error: FileError) -> Self {
        match error {
            FileError::Store(error) => error.into(),
            FileError::Lost(cause) => Self::Conflict(cause),
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Engine(refusal.into())
    }
}

impl Error {
    pub fn no_run(run: &str) -> Self {
        Self::Missing(format!("no run has the id or name `{run}`; `rollbook list` shows them"))
    }

    /// Whether the store was out of reach, so that another try may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Engine(runtime::Error::Store(rollbook_storage::Error::Unreachable(_))))
    }

    /// The exit code for this error.
    pub fn exit(&self) -> Exit {
        match self {
            // The reader has closed the pipe, as `head` does, and that is no failure.
            Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe => Exit::Success,
            Self::Io(_) => Exit::Failure,
            Self::Usage(_) | Self::Definition(_) | Self::Engine(runtime::Error::Refused(_)) => Exit::Usage,
            Self::Missing(_) | Self::Conflict(_) | Self::Forbidden(_) => Exit::Usage,
            Self::Engine(runtime::Error::Store(rollbook_storage::Error::Pruned(_))) => Exit::Usage,
            Self::Engine(_) | Self::Spool(_) | Self::Server(_) => Exit::Store,
        }
    }
}
