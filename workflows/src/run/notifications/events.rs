//! What can happen to a notification.

use crate::{definition::Occasion, prelude::*};

/// What can happen to a notification, or to one delivery of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NotificationEvent {
    Raised(Box<Notification>),
    Sending {},
    Delivered {},
    /// An attempt failed. Without `retry_at` the delivery is given up.
    Failed {
        error: String,
        retry_at: Option<Time>,
    },
    Delayed {},
    Due {},
    /// A person has given up all that are undelivered.
    Dropped {},
}

/// The content of a notification.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    pub occasions: Vec<Occasion>,
    pub state: State,
    /// A summary for people. Chat webhooks expect a field of this name.
    pub text: String,
    /// The first few of the waits that no earlier notification has named.
    pub waits: Vec<NotifiedWait>,
    /// The ids of all waits that are open, so that none is announced twice.
    pub open: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NotifiedWait {
    pub id: String,
    pub reason: String,
    pub fix: String,
}

impl Describe for NotificationEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Raised(_) => Description::Routine("a notification is queued"),
            Self::Sending {} => Description::Routine("sending a notification"),
            Self::Delivered {} => Description::Routine("notification delivered"),
            Self::Failed { error, retry_at: Some(_) } => news(format!("a notification failed: {error}")),
            Self::Failed { error, retry_at: None } => {
                news(format!("a notification could not be sent, and will not be retried: {error}"))
            }
            Self::Delayed {} => Description::Routine("waiting to send a notification again"),
            Self::Due {} => Description::Routine("a notification is due again"),
            Self::Dropped {} => Description::Routine("notification dropped"),
        }
    }
}
