//! The XML of a reply, parsed by roxmltree and read by path.

use roxmltree::{Document, Node};

use super::{
    error::{AwsError, Delivery, Result},
    limits,
};

/// An element that owns its content. A path is a list of element names joined by `/`, and the empty path is
/// the element itself.
#[derive(Debug, Clone, Default)]
pub struct Xml {
    pub(super) name: String,
    text: String,
    pub(super) children: Vec<Xml>,
}

impl Xml {
    /// Returns the root element, or `None` if `text` is not a complete document or nests too deeply.
    pub(super) fn parse(text: &str) -> Option<Self> {
        Self::copy(
            Document::parse(&without_control_characters(text.trim_start())).ok()?.root_element(),
            limits::XML_DEPTH,
        )
    }

    /// Copies `node`, which borrows from the response body. Returns `None` if it nests more than `max_depth` deep.
    fn copy(node: Node, max_depth: usize) -> Option<Self> {
        let max_depth = max_depth.checked_sub(1)?;
        let children = node.children().filter(Node::is_element).map(|child| Self::copy(child, max_depth));
        let text = node.children().filter(Node::is_text).filter_map(|child| child.text()).collect();
        Some(Self { name: node.tag_name().name().into(), text, children: children.collect::<Option<_>>()? })
    }

    /// The first element at `path`.
    pub fn get(&self, path: &str) -> Option<&Self> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(self, |parent, name| parent.children.iter().find(|child| child.name == name))
    }

    /// The text at `path`, which is empty if there is none.
    pub fn text(&self, path: &str) -> &str {
        self.get(path).map_or("", |element| &element.text)
    }

    /// The text at `path`. Fails if the text is missing or empty.
    pub fn required(&self, path: &str) -> Result<&str> {
        let missing =
            || AwsError::new(Delivery::Unknown, format!("AWS's reply has no {path} in {}", self.name));
        Some(self.text(path)).filter(|text| !text.is_empty()).ok_or_else(missing)
    }

    /// The items of the list at `path`, whether they are called `item` or `member`.
    pub fn items(&self, path: &str) -> std::slice::Iter<'_, Self> {
        self.get(path).map_or(&[][..], |list| &list.children).iter()
    }
}

/// XML forbids most control characters, even as references. AWS may still echo one that a user put in a tag.
fn without_control_characters(text: &str) -> String {
    let is_forbidden = |code: u32| code < 0x20 && ![0x9, 0xa, 0xd].contains(&code);
    let mut pieces = text.split("&#");
    let mut clean = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (number, rest) = piece.split_once(';').unwrap_or_default();
        let code = number.strip_prefix('x').map_or(number.parse(), |hex| u32::from_str_radix(hex, 16));
        clean.extend(if code.is_ok_and(is_forbidden) { ["\u{fffd}", rest] } else { ["&#", piece] });
    }
    clean.replace(|character: char| is_forbidden(character.into()), "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_control_character_in_a_tag_does_not_spoil_the_reply() {
        let root = Xml::parse("<r>a&#x1b;b&#1;c\u{7}d&#xA;</r>").unwrap();
        assert_eq!(root.text(""), "a\u{fffd}b\u{fffd}c\u{fffd}d\n");
    }

    #[test]
    fn text_keeps_its_spaces_and_references() {
        let text = "<?xml version='1.0'?>\n<r xmlns='u'><s>\n<item> a &amp; &#98;</item><item/></s></r>";
        let root = Xml::parse(text).unwrap();
        assert_eq!(root.items("s").map(|item| item.text("")).collect::<Vec<_>>(), [" a & b", ""]);
        assert!(root.required("s/none").is_err());
    }

    #[test]
    fn a_document_that_is_cut_short_or_too_deep_is_no_document() {
        let nested = |depth| "<a>".repeat(depth) + &"</a>".repeat(depth);
        for text in ["", "plain", "<r><s></s>", "<r></s>", &nested(99), &nested(100_000)] {
            assert!(Xml::parse(text).is_none(), "{text}");
        }
    }
}
