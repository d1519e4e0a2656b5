//! The NOTIFY messages between processes. A notification is only a hint to check the database.

use std::collections::HashSet;

use super::limits::NOTIFY_TOPICS;
use crate::{RunId, Until};

/// A hash of something that a wait can depend on. A collision only causes an unnecessary check.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TopicHash(u32);

impl TopicHash {
    pub const ANYTHING: Self = Self(0);
    pub const UNDRIVEN: Self = Self(1);

    pub fn run(run: &RunId) -> Self {
        Self::hashed(1, &run.0)
    }

    pub fn inbox(run: &RunId) -> Self {
        Self::hashed(2, &run.0)
    }

    pub fn cell(key: &str) -> Self {
        Self::hashed(3, key)
    }

    pub fn of(until: &Until) -> Self {
        match until {
            Until::RunMoves { run, .. } => Self::run(run),
            Until::NewMessage { run, .. } => Self::inbox(run),
            Until::CellChanges { key, .. } => Self::cell(key),
            Until::Undriven { .. } => Self::UNDRIVEN,
        }
    }

    fn hashed(kind: u32, name: &str) -> Self {
        let mut hasher = crc32fast::Hasher::new_with_initial(kind);
        hasher.update(name.as_bytes());
        Self(hasher.finalize())
    }
}

/// Packs the topics into as few notification payloads as possible.
pub fn payloads(topics: HashSet<TopicHash>) -> Vec<String> {
    let words: Vec<String> = topics.into_iter().map(|topic| format!("{:x}", topic.0)).collect();
    words.chunks(NOTIFY_TOPICS).map(|words| words.join(" ")).collect()
}

pub fn topics(payload: &str) -> impl Iterator<Item = TopicHash> {
    payload.split(' ').filter_map(|word| u32::from_str_radix(word, 16).ok().map(TopicHash))
}
