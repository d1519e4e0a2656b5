//! The private parsers that the targets in `fuzz/` could not otherwise give any text.

use crate::{deckhouse, infrakit, instance_manager::selector::Selector};

/// Reads a text as a quantity, a version, a Go duration and a selector.
pub fn read_notations(text: &str) {
    _ = deckhouse::standby::thousandths(text);
    _ = deckhouse::parse_version(text);
    _ = infrakit::duration::nanoseconds(text).map(infrakit::duration::positive);
    _ = Selector::parse(text).map(|selector| selector.matches(&|_| Some("1")));
}
