//! Estimates and limits the memory of a list, because a small file can expand to more than the machine has.

use crate::{
    limits::{LIST_MEMORY, LIST_READING_MEMORY},
    prelude::*,
};

/// The allocator's overhead for one allocation.
const ALLOCATION: usize = 32;

/// The number of fields that fit in the first node of a member's `BTreeMap`.
const FIRST_FIELDS: usize = 11;

/// The size of that first node, which is allocated in full even for one field. It counts only towards the total,
/// because the limit on members already bounds it.
pub const FIRST_NODE: usize = FIRST_FIELDS * size_of::<(String, Value)>();

/// The bytes counted for a list so far.
#[derive(Debug, Default, Clone, Copy)]
pub struct MemoryEstimate {
    /// The ids and fields of the members.
    content: usize,
    /// Everything in memory, including the text and the parse tree that the members are read from.
    total: usize,
}

impl MemoryEstimate {
    /// The estimate before parsing starts. The text is in memory twice: as raw bytes, and decoded.
    pub fn for_text(text: &str) -> Self {
        Self { content: 0, total: 2 * text.len() }
    }

    /// Counts memory for the members' ids and fields, towards both limits.
    pub fn add(&mut self, bytes: usize, span: Span) -> Result<(), Problem> {
        self.content = self.content.saturating_add(bytes);
        refuse_over(self.content, LIST_MEMORY, "the list would take", span)?;
        self.add_overhead(bytes, span)
    }

    /// Counts any other memory, towards the total only.
    pub fn add_overhead(&mut self, bytes: usize, span: Span) -> Result<(), Problem> {
        self.total = self.total.saturating_add(bytes);
        refuse_over(self.total, LIST_READING_MEMORY, "reading the list would take", span)
    }

    /// Subtracts memory that `add_overhead` counted and that has been freed.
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

/// The bytes of a member without its fields, including the copy of its id that is used to find duplicates.
pub fn id_bytes(id: &str) -> usize {
    size_of::<Member>() + size_of::<String>() + 2 * (ALLOCATION + id.len())
}

/// The bytes of one field, for a member that already has `others` fields.
pub fn field_bytes(name: &str, value: &Value, others: usize) -> usize {
    // The nodes of a map are about half full.
    let slot = if others < FIRST_FIELDS { 0 } else { 2 * size_of::<(String, Value)>() };
    slot + ALLOCATION + name.len() + value_bytes(value)
}

/// The bytes of a whole member, including the first node of its map.
pub fn member_bytes(member: &Member) -> usize {
    let fields =
        member.fields.iter().enumerate().map(|(others, (name, value))| field_bytes(name, value, others));
    let first_node = if member.fields.is_empty() { 0 } else { FIRST_NODE };
    id_bytes(&member.id) + first_node + fields.sum::<usize>()
}

fn value_bytes(value: &Value) -> usize {
    ALLOCATION
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(|item| size_of::<Value>() + value_bytes(item)).sum(),
            Value::Object(entries) => {
                entries.iter().map(|(key, item)| field_bytes(key, item, FIRST_FIELDS)).sum()
            }
            _ => 0,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_is_freed_makes_room_for_members() {
        let (mut memory, span) = (MemoryEstimate::default(), Span::default());
        memory.add_overhead(LIST_READING_MEMORY, span).unwrap();
        memory.release(100);
        memory.add(100, span).unwrap();
        let problem = memory.add(1, span).unwrap_err();
        assert_eq!(problem.message, "reading the list would take over 1792 MiB of memory");
    }
}
