//! The XML of a reply, as a tree.

use quick_xml::{Reader, escape::unescape, events::Event};

use super::{
    fault::{Answer, Fate, Fault},
    limits,
};

/// An element. A path is the names of elements below it, joined by `/`; the empty path is the element itself.
#[derive(Debug, Clone, Default)]
pub struct Xml {
    pub(super) name: String,
    text: String,
    pub(super) children: Vec<Xml>,
}

impl Xml {
    /// Gives the root of a whole document.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Self> = Vec::new();
        loop {
            let piece = match reader.read_event().ok()? {
                Event::Start(start) if open.len() < limits::XML_DEPTH => {
                    open.push(Self { name: start.local_name().into_inner().into(), ..Self::default() });
                    continue;
                }
                Event::End(_) => {
                    let closed = open.pop()?;
                    let Some(parent) = open.last_mut() else { return Some(closed) };
                    parent.children.push(closed);
                    continue;
                }
                Event::Text(text) => text.xml10_content().into_owned(),
                Event::CData(text) => text.xml10_content().into_owned(),
                Event::GeneralRef(name) => unescape(&format!("&{};", &*name)).ok()?.into_owned(),
                Event::Start(_) | Event::Eof => return None,
                _ => continue,
            };
            if let Some(element) = open.last_mut() {
                element.text.push_str(&piece);
            }
        }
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

    /// The text at `path`, without which the reply is of no use.
    pub fn required(&self, path: &str) -> Answer<&str> {
        match self.text(path) {
            "" => Err(Fault::new(Fate::Unknown, format!("AWS's reply has no {path} in {}", self.name))),
            text => Ok(text),
        }
    }

    /// The items of the list at `path`, be they called `item` or `member`.
    pub fn items(&self, path: &str) -> std::slice::Iter<'_, Self> {
        self.get(path).map_or(&[][..], |list| &list.children).iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_keeps_its_spaces_and_references() {
        let text = "<?xml version='1.0'?>\n<r xmlns='u'><s>\n<item> a &amp; &#98;</item><item/></s></r>";
        let root = Xml::parse(text).unwrap();
        assert_eq!(root.items("s").map(|item| item.text("")).collect::<Vec<_>>(), [" a & b", ""]);
        assert!(root.required("s/none").is_err());
    }

    #[test]
    fn a_document_that_is_cut_short_or_too_deep_is_no_document() {
        for text in ["", "plain", "<r><s></s>", "<r></s>", &("<a>".repeat(99) + &"</a>".repeat(99))] {
            assert!(Xml::parse(text).is_none(), "{text}");
        }
    }
}
