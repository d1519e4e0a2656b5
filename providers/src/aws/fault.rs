//! Why a call has not succeeded, and what that leaves known.

use crate::report::{End, Report};

/// A reply, or why there is none.
pub type Answer<T> = Result<T, Fault>;

/// A call that has not succeeded.
#[derive(Debug, Clone)]
pub struct Fault {
    /// The cause in one line, which names the IAM action. It holds no credentials.
    pub error: String,
    /// What became of the request.
    pub fate: Fate,
    /// AWS's code for the error, such as `NoSuchEntity`. It is empty if AWS gave none.
    pub code: String,
    /// Whether the same request may fare better later.
    pub(super) may_pass: bool,
}

/// What became of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// It never left this host.
    NotSent,
    /// AWS turned it down, and did nothing.
    Refused,
    /// It was sent, and may have been carried out.
    Unknown,
}

impl Fault {
    pub(super) fn new(fate: Fate, error: impl AsRef<str>) -> Self {
        let error = error.as_ref().split_whitespace().collect::<Vec<_>>().join(" ");
        Self { error, fate, code: String::new(), may_pass: false }
    }

    /// A failure that rollbook finds by itself, with nothing under way.
    pub fn failed(error: impl AsRef<str>) -> Self {
        Self::new(Fate::NotSent, error)
    }

    /// The same fault, as that of a larger piece of work.
    pub fn with_fate(self, fate: Fate) -> Self {
        Self { fate, ..self }
    }
}

/// Turns the error with this code into `None`.
pub fn unless<T>(code: &str, answer: Answer<T>) -> Answer<Option<T>> {
    match answer {
        Err(fault) if fault.code == code => Ok(None),
        other => other.map(Some),
    }
}

impl From<Fault> for Report {
    fn from(fault: Fault) -> Self {
        match fault.fate {
            Fate::Unknown => End::unanswered(fault.error).into(),
            Fate::NotSent | Fate::Refused => End::failed(fault.error).into(),
        }
    }
}
