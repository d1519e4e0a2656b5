//! Why a Kubernetes operation failed, and whether a retry may help.

use std::time::Duration;

use kube::core::Status;

use crate::network::root_cause;

pub type Result<T, E = KubeError> = std::result::Result<T, E>;

/// Why a call to a cluster failed.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct KubeError {
    /// The cause in one line.
    pub message: String,
    pub(super) kind: ErrorKind,
    /// The API server's status, if the server rejected the request.
    pub(super) status: Option<Box<Status>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// A retry would fail in the same way.
    Permanent,
    /// The cluster is busy, or has not reached the wanted state yet.
    Transient,
    /// The API server did not answer. This is retried too.
    NoResponse,
}

impl KubeError {
    pub(super) fn new(kind: ErrorKind, error: impl AsRef<str>) -> Self {
        let message = error.as_ref().split_whitespace().collect::<Vec<_>>().join(" ");
        Self { message, kind, status: None }
    }

    pub(super) fn permanent(error: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::Permanent, error)
    }

    /// `call` is a verb and a resource in the words of RBAC rules, such as `list pods`.
    pub(super) fn of(call: &str, error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::refused(call, status),
            kube::Error::HyperError(_) | kube::Error::Service(_) | kube::Error::ReadEvents(_) => {
                let message = format!("cannot {call}: no answer from the cluster: {}", root_cause(&error));
                Self::new(ErrorKind::NoResponse, message)
            }
            _ => Self::permanent(format!("cannot {call}: {error}")),
        }
    }

    pub(super) fn refused(call: &str, status: Box<Status>) -> Self {
        let is_transient = matches!(status.code, 408 | 410 | 429 | 500..);
        let kind = if is_transient { ErrorKind::Transient } else { ErrorKind::Permanent };
        let error = match status.code {
            403 => format!("not allowed to {call}: {}", status.message),
            code => format!("cannot {call}: status {code}: {}", status.message),
        };
        Self { status: Some(status), ..Self::new(kind, error) }
    }

    /// Makes a 404 or 409 transient. The object changed after it was read, so the next attempt reads it again.
    pub(super) fn retry_on_conflict(self) -> Self {
        match self.code() {
            Some(404 | 409) => Self { kind: ErrorKind::Transient, ..self },
            _ => self,
        }
    }

    /// True if the same call would fail again, as with a kubeconfig that cannot be read.
    pub fn is_permanent(&self) -> bool {
        self.kind == ErrorKind::Permanent
    }

    /// The HTTP status with which the API server refused the call, if it did.
    pub fn code(&self) -> Option<u16> {
        self.status.as_ref().map(|status| status.code)
    }

    /// The message of the server's cause with this reason.
    pub(super) fn cause(&self, reason: &str) -> Option<&str> {
        let causes = &self.status.as_ref()?.details.as_ref()?.causes;
        causes.iter().find(|cause| cause.reason == reason).map(|cause| cause.message.as_str())
    }

    /// How long the server asked the client to wait before a retry.
    pub(super) fn retry_after(&self) -> Duration {
        let details = self.status.as_ref().and_then(|status| status.details.as_ref());
        Duration::from_secs(details.map_or(0, |details| details.retry_after_seconds.into()))
    }
}

/// A plain message is a permanent error.
impl<T: AsRef<str>> From<T> for KubeError {
    fn from(message: T) -> Self {
        Self::permanent(message)
    }
}

/// Turns "not found" into `None`.
pub fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}
