//! Why an operation has not succeeded, and whether that may pass.

use std::{error::Error, time::Duration};

use kube::core::Status;

pub type Answer<T> = Result<T, Fault>;

#[derive(Clone)]
pub struct Fault {
    /// The cause in one line.
    pub error: String,
    pub kind: Kind,
    /// What the API server answered, if this is its refusal.
    pub status: Option<Box<Status>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Asking again would change nothing.
    Final,
    /// The cluster is busy, or not yet as wanted.
    Passing,
    /// No answer came, which may pass too.
    Unanswered,
}

impl Fault {
    pub fn new(kind: Kind, error: impl AsRef<str>) -> Self {
        Self { error: error.as_ref().split_whitespace().collect::<Vec<_>>().join(" "), kind, status: None }
    }

    pub fn last(error: impl AsRef<str>) -> Self {
        Self::new(Kind::Final, error)
    }

    /// `call` is a verb and a resource in the words of RBAC rules, such as `list pods`.
    pub fn of(call: &str, error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::refused(call, status),
            kube::Error::HyperError(_) | kube::Error::Service(_) | kube::Error::ReadEvents(_) => {
                let mut cause: &dyn Error = &error;
                while let Some(source) = cause.source() {
                    cause = source;
                }
                Self::new(Kind::Unanswered, format!("cannot {call}: no answer from the cluster: {cause}"))
            }
            _ => Self::last(format!("cannot {call}: {error}")),
        }
    }

    pub fn refused(call: &str, status: Box<Status>) -> Self {
        let kind = if matches!(status.code, 408 | 410 | 429 | 500..) { Kind::Passing } else { Kind::Final };
        let error = match status.code {
            403 => format!("not allowed to {call}: {}", status.message),
            code => format!("cannot {call}: status {code}: {}", status.message),
        };
        Self { status: Some(status), ..Self::new(kind, error) }
    }

    pub fn code(&self) -> Option<u16> {
        self.status.as_ref().map(|status| status.code)
    }

    /// The message of the server's cause with this reason.
    pub fn cause(&self, reason: &str) -> Option<&str> {
        let causes = &self.status.as_ref()?.details.as_ref()?.causes;
        causes.iter().find(|cause| cause.reason == reason).map(|cause| cause.message.as_str())
    }

    /// How long the server asked to be left alone.
    pub fn retry_after(&self) -> Duration {
        let details = self.status.as_ref().and_then(|status| status.details.as_ref());
        Duration::from_secs(details.map_or(0, |details| details.retry_after_seconds.into()))
    }
}

/// Turns "not found" into `None`.
pub fn found<T>(answer: Answer<T>) -> Answer<Option<T>> {
    match answer {
        Err(fault) if fault.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}
