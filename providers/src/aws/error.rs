//! Why an AWS call failed, and whether AWS may have carried it out.

use crate::report::{End, Report};

/// The result of an AWS call.
pub type Result<T, E = AwsError> = std::result::Result<T, E>;

/// A failed AWS call.
#[derive(Debug, Clone)]
pub struct AwsError {
    /// The cause in one line, which names the IAM action. It holds no credentials.
    pub message: String,
    /// What became of the request.
    pub delivery: Delivery,
    /// AWS's code for the error, such as `NoSuchEntity`. It is empty if AWS gave none.
    pub code: String,
    /// Whether the same request may succeed later.
    pub(super) is_transient: bool,
}

/// What became of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// The request never left this host.
    NotSent,
    /// AWS rejected the request, and did nothing.
    Refused,
    /// The request was sent, and may have been carried out.
    Unknown,
}

impl AwsError {
    pub(super) fn new(delivery: Delivery, error: impl AsRef<str>) -> Self {
        let message = error.as_ref().split_whitespace().collect::<Vec<_>>().join(" ");
        Self { message, delivery, code: String::new(), is_transient: false }
    }

    /// An error that rollbook detects by itself, with no request in flight.
    pub fn failed(error: impl AsRef<str>) -> Self {
        Self::new(Delivery::NotSent, error)
    }

    /// An error that may not recur if the request is sent again.
    pub(super) fn transient(delivery: Delivery, message: impl AsRef<str>) -> Self {
        Self { is_transient: true, ..Self::new(delivery, message) }
    }

    /// Overrides the delivery, for a call that was only one part of a larger operation.
    pub fn with_delivery(self, delivery: Delivery) -> Self {
        Self { delivery, ..self }
    }
}

/// Turns an error with this AWS code into `Ok(None)`.
pub fn none_if<T>(code: &str, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code == code => Ok(None),
        other => other.map(Some),
    }
}

/// A plain message is an error that rollbook detects by itself, as in [`AwsError::failed`].
impl<T: AsRef<str>> From<T> for AwsError {
    fn from(message: T) -> Self {
        Self::failed(message)
    }
}

impl From<AwsError> for Report {
    fn from(error: AwsError) -> Self {
        match error.delivery {
            Delivery::Unknown => End::unanswered(error.message).into(),
            Delivery::NotSent | Delivery::Refused => End::failed(error.message).into(),
        }
    }
}
