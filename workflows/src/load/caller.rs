//! Where the params of a document come from.

use crate::prelude::*;

/// Who gives a document its params.
pub enum Includer<'a> {
    /// The pairs of `--set`.
    User(&'a [(String, String)]),
    /// A step with `use`. A param has no value if that only comes as the run goes.
    Parent { place: Place<'a>, target: Span, params: &'a [(&'a Text, Option<String>)] },
}
