//! How one document includes another.

use std::{collections::BTreeMap, path::PathBuf};

use crate::{
    load::{Document, Includer, Library, Place},
    steps::Child,
    syntax::{
        forms::Text,
        source::Problem,
        yaml::{Content, Node},
    },
};

/// Lowers the definition that a step's `use` names or holds.
pub fn lower(
    library: &mut Library,
    place: Place,
    step: &str,
    target: &Node,
    params: &[(Text, Text)],
) -> Result<Child, Problem> {
    let folder = &place.scope.folder;
    let (document, way) = match target.content {
        Content::Scalar(..) => library.resolve(&place.fixed(&target.read()?)?, folder)?,
        _ => (
            Document { node: target.clone(), label: step.to_owned(), folder: folder.clone() },
            PathBuf::new(),
        ),
    };
    let mut given = Vec::new();
    let mut late = BTreeMap::new();
    for (name, text) in params {
        let checked = place.stored().check(text)?;
        if checked.value.is_none() {
            late.insert(name.to_string(), checked.template);
        }
        given.push((name, checked.value));
    }
    let caller = Includer::Parent { place, target: target.span, params: &given };
    let definition = library.enter(&document, target.span, caller)?;
    Ok(Child { definition, folder: way.to_string_lossy().into_owned(), params: late })
}
