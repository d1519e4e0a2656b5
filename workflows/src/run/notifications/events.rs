//! What can happen to a notification.

use std::collections::BTreeSet;

use rollbook_engine::Time;
use serde::{Deserialize, Serialize};

use crate::{
    definition::Occasion,
    run::{Describe, Said, State, news},
};

/// The course of a notification.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeEvent {
    Raised(Box<Notice>),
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
pub struct Notice {
    pub occasions: Vec<Occasion>,
    pub state: State,
    /// All of it in one sentence, under the name that chat webhooks look for.
    pub text: String,
    /// The first few of the waits that are news.
    pub waits: Vec<NoticeWait>,
    /// The ids of all waits that are open, so that none is news again.
    pub open: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NoticeWait {
    pub id: String,
    pub reason: String,
    pub fix: String,
}

impl Describe for NoticeEvent {
    fn describe(&self) -> Said {
        match self {
            NoticeEvent::Raised(_) => Said::Routine("there is news to notify of"),
            NoticeEvent::Sending {} => Said::Routine("sending a notification"),
            NoticeEvent::Delivered {} => Said::Routine("notification delivered"),
            NoticeEvent::Failed { error, retry_at: Some(_) } => {
                news(format!("a notification failed: {error}"))
            }
            NoticeEvent::Failed { error, retry_at: None } => {
                news(format!("a notification is given up: {error}"))
            }
            NoticeEvent::Delayed {} => Said::Routine("waiting to send a notification again"),
            NoticeEvent::Due {} => Said::Routine("a notification is due again"),
            NoticeEvent::Dropped {} => Said::Routine("notification dropped"),
        }
    }
}
