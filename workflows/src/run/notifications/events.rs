//! What can happen to a notification.

use crate::{definition::Occasion, prelude::*};

/// The course of a notification.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NotificationEvent {
    Raised(Box<Notification>),
    Sending {},
    Delivered {},
    /// Without `retry_at` it is given up.
    Failed {
        error: String,
        retry_at: Option<Time>,
    },
    Delayed {},
    Due {},
    /// A person has given up all that are undelivered.
    Dropped {},
}

/// What there is to tell.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    pub occasions: Vec<Occasion>,
    pub state: State,
    /// All of it in one sentence, under the name that chat webhooks look for.
    pub text: String,
    /// The first few of the waits that are news.
    pub waits: Vec<NotifiedWait>,
    /// The ids of all waits that are open, so that none is news again.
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
            NotificationEvent::Raised(_) => Description::Routine("there is news to notify of"),
            NotificationEvent::Sending {} => Description::Routine("sending a notification"),
            NotificationEvent::Delivered {} => Description::Routine("notification delivered"),
            NotificationEvent::Failed { error, retry_at: Some(_) } => {
                news(format!("a notification failed: {error}"))
            }
            NotificationEvent::Failed { error, retry_at: None } => {
                news(format!("a notification is given up: {error}"))
            }
            NotificationEvent::Delayed {} => Description::Routine("waiting to send a notification again"),
            NotificationEvent::Due {} => Description::Routine("a notification is due again"),
            NotificationEvent::Dropped {} => Description::Routine("notification dropped"),
        }
    }
}
