//! The NOTIFY messages between processes. A notification is only a hint to check the database.

use std::collections::HashSet;

use super::limits::NEWS_TOPICS;
use crate::{RunId, Until};

/// A hash of something that a wait can depend on. A collision only causes an unnecessary check.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Topic(u32);

impl Topic {
    pub const ANYTHING: Topic = Topic(0);
    pub const UNDRIVEN: Topic = Topic(1);

    pub fn run(run: &RunId) -> Topic {
        Topic::hashed(1, &run.0)
    }

    pub fn mail(run: &RunId) -> Topic {
        Topic::hashed(2, &run.0)
    }

    pub fn cell(key: &str) -> Topic {
        Topic::hashed(3, key)
    }

    pub fn of(until: &Until) -> Topic {
        match until {
            Until::RunMoves { run, .. } => Topic::run(run),
            Until::Mail { run, .. } => Topic::mail(run),
            Until::CellChanges { key, .. } => Topic::cell(key),
            Until::Undriven { .. } => Topic::UNDRIVEN,
        }
    }

    fn hashed(kind: u32, name: &str) -> Topic {
        let mut hasher = crc32fast::Hasher::new_with_initial(kind);
        hasher.update(name.as_bytes());
        Topic(hasher.finalize())
    }
}

/// Packs the topics into as few notification payloads as possible.
pub fn payloads(topics: HashSet<Topic>) -> Vec<String> {
    let words: Vec<String> = topics.into_iter().map(|topic| format!("{:x}", topic.0)).collect();
    words.chunks(NEWS_TOPICS).map(|words| words.join(" ")).collect()
}

pub fn topics(payload: &str) -> impl Iterator<Item = Topic> {
    payload.split(' ').filter_map(|word| u32::from_str_radix(word, 16).ok().map(Topic))
}
