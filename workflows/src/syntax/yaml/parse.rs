//! Builds the tree from the parser's events.

use std::collections::{HashMap, HashSet};

use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, Tag};

use super::{Content, Entry, Node, Style};
use crate::{
    limits::{ALIAS_BYTES, DEFINITION_BYTES, ITEMS, NESTING, NODES},
    syntax::source::{Problem, SourceText, Span},
};

const QUOTE: &str = "put the whole value in quotes, or write it as a block after `|`";

/// Makes a list or a map from its children.
type Build = fn(Vec<Node>) -> Result<Content, Problem>;

/// The documents in `part`, which is a slice of the source. Empty ones are left out.
pub fn parse(source: &SourceText, part: &str) -> Result<Vec<Node>, Problem> {
    parse_parts(source, [Ok(part)])
}

/// Parses YAML that is in no file, such as a value in a ConfigMap.
pub fn parse_text(text: &str) -> Result<Vec<Node>, Problem> {
    let (source, decoded) = SourceText::decode(0, text.as_bytes(), DEFINITION_BYTES);
    decoded?;
    parse(&source, &source.text)
}

/// The documents in several slices of the source, which count against the limits together.
pub fn parse_parts<'s>(
    source: &'s SourceText,
    parts: impl IntoIterator<Item = Result<&'s str, Problem>>,
) -> Result<Vec<Node>, Problem> {
    let mut builder = Builder::default();
    for part in parts {
        build(&mut builder, source, part?, |children| map(children, false))?;
    }
    Ok(builder.documents)
}

/// The keys by which Ansible's JSON marks what its YAML tags as `!vault` and `!unsafe`.
pub const VAULT_KEY: &str = "__ansible_vault";
pub const UNSAFE_KEY: &str = "__ansible_unsafe";

/// The documents of one of Ansible's files. A text with one of its tags becomes a map, as in its JSON.
pub fn parse_ansible(source: &SourceText) -> Result<Vec<Node>, Problem> {
    let mut builder = Builder { is_for_ansible: true, ..Builder::default() };
    build(&mut builder, source, &source.text, |children| map(children, false))?;
    Ok(builder.documents)
}

/// The documents of a file in which a map may repeat a key.
pub fn parse_with_duplicates(source: &SourceText) -> Result<Vec<Node>, Problem> {
    let mut builder = Builder::default();
    build(&mut builder, source, &source.text, |children| map(children, true))?;
    Ok(builder.documents)
}

fn build(builder: &mut Builder, source: &SourceText, part: &str, map: Build) -> Result<(), Problem> {
    builder.part = source.span(part);
    for event in Parser::new_from_str(part) {
        let (event, span) = event.map_err(|error| builder.malformed(&error))?;
        let place = builder.span(span.start, span.end);
        let is_tagged = event.tag().is_some();
        let mark = match event.tag().map(Tag::to_string).as_deref() {
            _ if !builder.is_for_ansible || !matches!(event, Event::Scalar { .. }) => None,
            Some("!vault" | "!vault-encrypted") => Some(VAULT_KEY),
            Some("!unsafe") => Some(UNSAFE_KEY),
            _ => None,
        };
        if let Some(tag) = event.tag().filter(|_| mark.is_none()) {
            refuse_tag(tag, builder.span(span.tag_start().unwrap_or(span.start), span.end))?;
        }
        match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                let (text, style) = match style {
                    ScalarStyle::Plain { implicit: true, .. } if !is_tagged => ("", Style::Omitted),
                    ScalarStyle::Plain { .. } if !is_tagged => (&*value, Style::Plain),
                    _ => (&*value, Style::Quoted),
                };
                if text.contains('\0') {
                    return Err(place.problem("there is a NUL character").suggest("remove it"));
                }
                let mut node = Node { span: place, content: Content::Scalar(text.into(), style) };
                if let Some(key) = mark {
                    node.content = Content::Map(
                        [Entry { key: key.into(), key_span: place, value: node.clone() }].into(),
                    );
                }
                let size = ExpandedSize { bytes: size_of::<Node>() + text.len(), depth: 0 };
                builder.add(node, size, anchor_id)?;
            }
            Event::SequenceStart { anchor_id: anchor, .. }
            | Event::MappingStart { anchor_id: anchor, .. } => {
                let size = ExpandedSize { bytes: size_of::<Node>(), depth: 1 };
                let max_children =
                    if matches!(event, Event::MappingStart { .. }) { 2 * ITEMS } else { ITEMS };
                let open = OpenCollection { span: place, anchor, children: Vec::new(), max_children, size };
                builder.open.push(open);
            }
            Event::SequenceEnd { .. } => builder.close(place, |items| Ok(Content::List(items.into())))?,
            Event::MappingEnd { .. } => builder.close(place, map)?,
            Event::Alias { anchor_id, .. } => builder.alias(anchor_id, place)?,
            _ => {}
        }
    }
    Ok(())
}

/// Refuses unsupported tags. Ignoring them would silently drop the `!` from `run: ! grep x`.
fn refuse_tag(tag: &Tag, place: Span) -> Result<(), Problem> {
    if matches!(tag.core_suffix(), Some("str" | "map" | "seq")) {
        return Ok(());
    }
    Err(place.problem("`!` starts a YAML tag, and this one is not supported").suggest(QUOTE))
}

fn too_deep(place: Span) -> Problem {
    place.problem(format!("lists and maps are nested over {NESTING} deep"))
}

/// The size of a node with its aliases expanded.
#[derive(Clone, Copy)]
struct ExpandedSize {
    bytes: usize,
    depth: usize,
}

/// A list or a map whose end the parser has not reached yet.
struct OpenCollection {
    span: Span,
    anchor: usize,
    children: Vec<Node>,
    /// The most children that the collection may have. A map has two for each entry.
    max_children: usize,
    size: ExpandedSize,
}

#[derive(Default)]
struct Builder {
    /// The span of the text that is being parsed.
    part: Span,
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, (Node, ExpandedSize)>,
    aliased_bytes: usize,
    nodes: usize,
    documents: Vec<Node>,
    is_for_ansible: bool,
}

impl Builder {
    fn span(&self, start: Marker, end: Marker) -> Span {
        let offset = |marker: Marker| self.part.start + marker.byte_offset().unwrap_or(0) as u32;
        Span { file: self.part.file, start: offset(start), end: offset(end) }
    }

    fn malformed(&self, error: &ScanError) -> Problem {
        use ErrorKind::*;
        let place = self.span(*error.marker(), *error.marker());
        let suggestion = match error.kind() {
            RecursionLimitExceeded => return too_deep(place),
            TabNotAllowed | TabInBlockIndentation | TabInIndentation | TabInPlainScalar => {
                "indent with spaces"
            }
            UnclosedFlowCollection { .. } | UnclosedQuotedScalar => {
                "close it, or see whether the text was cut off"
            }
            UnknownQuotedScalarEscape => "use single quotes, in which a backslash is only a backslash",
            InvalidTrailingDoubleQuotedScalar | InvalidTrailingSingleQuotedScalar | UnknownAnchor => QUOTE,
            _ => {
                "check the indentation, and put quotes round a value that holds `: ` or starts with punctuation"
            }
        };
        place.problem(format!("this is not valid YAML: {}", error.info())).suggest(suggestion)
    }

    fn add(&mut self, node: Node, size: ExpandedSize, anchor: usize) -> Result<(), Problem> {
        if self.open.len() + size.depth > NESTING {
            return Err(too_deep(node.span));
        }
        // An anchored node counts three times, because `anchors` and the parser each keep a copy.
        self.nodes += if anchor == 0 { 1 } else { 3 };
        if self.nodes > NODES {
            let problem = node.span.problem(format!("there are over {NODES} keys and values"));
            return Err(problem.suggest("leave out what the run does not use, or split the file"));
        }
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), size));
        }
        match self.open.last_mut() {
            Some(parent) if parent.children.len() == parent.max_children => {
                return Err(parent.span.problem(format!("this list or map has over {ITEMS} items")));
            }
            Some(parent) => {
                parent.size.bytes += size.bytes;
                parent.size.depth = parent.size.depth.max(size.depth + 1);
                parent.children.push(node);
            }
            None if matches!(node.content, Content::Scalar(_, Style::Omitted)) => {}
            None if self.documents.len() == ITEMS => {
                return Err(node.span.problem(format!("there are over {ITEMS} documents")));
            }
            None => self.documents.push(node),
        }
        Ok(())
    }

    fn close(&mut self, end: Span, build: Build) -> Result<(), Problem> {
        let Some(open) = self.open.pop() else { return Ok(()) };
        let node = Node { span: Span { end: end.end, ..open.span }, content: build(open.children)? };
        self.add(node, open.size, open.anchor)
    }

    fn alias(&mut self, anchor: usize, place: Span) -> Result<(), Problem> {
        let anchored = self.anchors.get(&anchor).cloned();
        let (node, size) = anchored.ok_or_else(|| place.problem("an alias is inside its own anchor"))?;
        self.aliased_bytes += size.bytes;
        if self.aliased_bytes > ALIAS_BYTES {
            return Err(place.problem(format!("the aliases expand to over {} MiB", ALIAS_BYTES >> 20)));
        }
        self.add(node, size, 0)
    }
}

/// Pairs keys with values. A map's own keys win over merged ones, and earlier merges over later ones.
fn map(children: Vec<Node>, may_repeat: bool) -> Result<Content, Problem> {
    let pairs = children.as_chunks::<2>().0;
    let mut seen = HashSet::with_capacity(pairs.len());
    for [key, _] in pairs {
        let text = key.text().ok_or_else(|| {
            key.expected("text as a key")
                .suggest("a value that starts with `{{` needs quotes round all of it")
        })?;
        if !seen.insert(text) && !may_repeat {
            let problem = key.span.problem(format!("duplicate key `{text}`"));
            return Err(problem.suggest("remove or rename one of the two"));
        }
    }
    let mut entries = Vec::with_capacity(pairs.len());
    for [key, value] in pairs {
        match &key.content {
            Content::Scalar(text, Style::Plain) if &**text == "<<" => {
                for merged in value.items().unwrap_or(std::slice::from_ref(value)) {
                    let merged = merged.entries().ok_or_else(|| merged.expected("a map to merge"))?;
                    entries.extend(merged.iter().filter(|entry| seen.insert(&entry.key)).cloned());
                }
            }
            Content::Scalar(text, _) => {
                entries.push(Entry { key: text.clone(), key_span: key.span, value: value.clone() });
            }
            _ => {}
        }
    }
    Ok(Content::Map(entries.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_values_are_counted() {
        let (source, _) = SourceText::decode(0, b"{a: 1}", usize::MAX);
        // Starting near the limit keeps the test short.
        let parse_after = |nodes| {
            let mut builder = Builder { nodes, ..Builder::default() };
            build(&mut builder, &source, &source.text, |children| map(children, false))
        };
        assert!(parse_after(NODES - 3).is_ok());
        assert_eq!(parse_after(NODES - 2).unwrap_err().message, "there are over 12000000 keys and values");
    }
}
