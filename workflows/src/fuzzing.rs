//! The private parsers that the targets in `fuzz/` could not otherwise give any text.

use crate::kinds::{infrakit::duration, instance_group::rules::Selector, node_group};

/// Reads a text as a quantity, a version, a Go duration, a selector and shell text.
pub fn read_notations(text: &str) {
    _ = node_group::thousandths(text);
    _ = node_group::parse_version(text);
    _ = crate::definition::program_texts(text);
    _ = duration::nanoseconds(text).map(duration::positive);
    _ = Selector::parse(text).map(|selector| selector.matches(&|_| Some("1")));
}
