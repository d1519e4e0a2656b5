//! Finds a document's further errors after its first.
//!
//! A loader stops at an error. So the step or the field that has it is replaced by one that is valid, or left out, and
//! the document is loaded again.

use crate::{
    prelude::*,
    syntax::yaml::{Content, Entry, Style},
};

/// The fields that hold steps.
const STEPS: [&str; 4] = ["steps", "each", "around", "prepare"];

/// The fields on which others depend, so that leaving them out would cause errors of its own.
const RELIED_ON: [&str; 10] =
    ["kind", "params", "secrets", "ssh", "sudo", "group", "target", "nodes", "spec", "metadata"];

fn contains(outer: Span, inner: Span) -> bool {
    outer.file == inner.file && outer.start <= inner.start && inner.end <= outer.end
}

fn text(text: &str, span: Span) -> Node {
    Node { span, content: Content::Scalar(text.into(), Style::Quoted) }
}

fn entry(key: &str, value: Node) -> Entry {
    Entry { key: key.into(), key_span: value.span, value }
}

/// A valid step with the name and the needs of `step`. It is also a listing that says nothing of its members' fields.
fn placeholder(step: &Node, fault: Span) -> Node {
    let is_kept = |it: &&Entry| {
        ["name", "needs"].contains(&&*it.key) && it.key_span != fault && !contains(it.value.span, fault)
    };
    let kept = step.entries().unwrap_or_default().iter().filter(is_kept).cloned();
    Node {
        span: step.span,
        content: Content::Map(kept.chain([entry("run", text("true", step.span))]).collect()),
    }
}

/// Whether an error may only be there because of an earlier repair.
pub fn may_follow_from_repair(document: &Node, problem: &Problem) -> bool {
    let is_about = |key: &&str| document.get(key).map(|value| value.span) == problem.span;
    problem.span == Some(document.span)
        || ["ssh", "sudo", "max_parallel"].iter().any(is_about) && problem.message.contains("means nothing")
}

/// The document without the fault at this place, if what remains can still be checked.
pub fn repaired(document: &Node, fault: Span) -> Option<Node> {
    let mut entries = document.entries().filter(|_| document.get("kind").is_some())?.to_vec();
    let position = entries.iter().position(|it| it.key_span == fault || contains(it.value.span, fault))?;
    let Entry { key, key_span, value } = entries.remove(position);
    let is_unknown = key_span == fault;
    let replacement = match &*key {
        "hosts" | "inventory" | "members" => {
            Some(entry("members", placeholder(&text("", value.span), fault)))
        }
        "tasks" => {
            Some(entry(if document.get("kind")?.text()? == "workflow" { "steps" } else { "each" }, value))
        }
        key if STEPS.contains(&key) && !is_unknown => Some(entry(key, with_placeholder(&value, fault)?)),
        key if RELIED_ON.contains(&key) && !is_unknown => return None,
        _ => None,
    };
    entries.extend(replacement.filter(|new| entries.iter().all(|other| other.key != new.key)));
    Some(Node { span: document.span, content: Content::Map(entries.into()) })
}

fn with_placeholder(steps: &Node, fault: Span) -> Option<Node> {
    let mend = |step: &Node| if contains(step.span, fault) { placeholder(step, fault) } else { step.clone() };
    let content = match &steps.content {
        Content::List(items) => Content::List(items.iter().map(mend).collect()),
        Content::Map(entries) => {
            Content::Map(entries.iter().map(|it| Entry { value: mend(&it.value), ..it.clone() }).collect())
        }
        Content::Scalar(..) => return None,
    };
    Some(Node { span: steps.span, content })
}
