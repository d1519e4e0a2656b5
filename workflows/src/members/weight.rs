//! Estimates the memory that a list takes, since a small file can stand for a list that would take all of it.

use serde_json::Value;

use super::Member;
use crate::{
    limits::{LIST_READING_WEIGHT, LIST_WEIGHT},
    syntax::source::{Problem, Span},
};

/// What an allocation takes beyond its contents.
const ALLOCATION: usize = 32;

/// The fields that fit in the first node of a member's map.
const FIRST_FIELDS: usize = 11;

/// That node, which a member has in full even for one field. The number of members limits these.
pub const FIRST_NODE: usize = FIRST_FIELDS * size_of::<(String, Value)>();

/// The bytes counted for a list so far.
#[derive(Debug, Default, Clone, Copy)]
pub struct Weight {
    /// The ids and fields of the members.
    content: usize,
    /// All that is in memory, with the text and the tree that the members are read from.
    total: usize,
}

impl Weight {
    /// The weight before anything is read. The text is in memory twice: as it came, and decoded.
    pub fn of_text(text: &str) -> Self {
        Self { content: 0, total: 2 * text.len() }
    }

    /// Counts a part of the members' ids and fields.
    pub fn add(&mut self, bytes: usize, span: Span) -> Result<(), Problem> {
        self.content = self.content.saturating_add(bytes);
        refuse_over(self.content, LIST_WEIGHT, "the list would take", span)?;
        self.hold(bytes, span)
    }

    /// Counts any other memory.
    pub fn hold(&mut self, bytes: usize, span: Span) -> Result<(), Problem> {
        self.total = self.total.saturating_add(bytes);
        refuse_over(self.total, LIST_READING_WEIGHT, "reading the list would take", span)
    }

    /// Takes back what `hold` counted, once it is freed.
    pub fn release(&mut self, bytes: usize) {
        self.total = self.total.saturating_sub(bytes);
    }
}

fn refuse_over(bytes: usize, limit: usize, what: &str, span: Span) -> Result<(), Problem> {
    if bytes > limit {
        let problem = span.problem(format!("{what} over {} MiB of memory", limit >> 20));
        return Err(problem.suggest("leave out the fields that the run does not use, or split the list"));
    }
    Ok(())
}

/// A member apart from its fields, with the copy of its id that finds duplicates.
pub fn of_id(id: &str) -> usize {
    size_of::<Member>() + size_of::<String>() + 2 * (ALLOCATION + id.len())
}

/// A field of a member that has `others` before it.
pub fn of_field(name: &str, value: &Value, others: usize) -> usize {
    // The nodes of a map are about half full.
    let slot = if others < FIRST_FIELDS { 0 } else { 2 * size_of::<(String, Value)>() };
    slot + ALLOCATION + name.len() + of_value(value)
}

/// All of a member, with the first node of its map.
pub fn of_member(member: &Member) -> usize {
    let fields =
        member.fields.iter().enumerate().map(|(others, (name, value))| of_field(name, value, others));
    let first_node = if member.fields.is_empty() { 0 } else { FIRST_NODE };
    of_id(&member.id) + first_node + fields.sum::<usize>()
}

fn of_value(value: &Value) -> usize {
    ALLOCATION
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(|item| size_of::<Value>() + of_value(item)).sum(),
            Value::Object(entries) => {
                entries.iter().map(|(key, item)| of_field(key, item, FIRST_FIELDS)).sum()
            }
            _ => 0,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_is_freed_makes_room_for_members() {
        let (mut weight, span) = (Weight::default(), Span::default());
        weight.hold(LIST_READING_WEIGHT, span).unwrap();
        weight.release(100);
        weight.add(100, span).unwrap();
        let problem = weight.add(1, span).unwrap_err();
        assert_eq!(problem.message, "reading the list would take over 1792 MiB of memory");
    }
}
