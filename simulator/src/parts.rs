//! Walks over a definition and its children.

use rollbook_workflows::steps::{Action, Step};

use crate::{
    kinds::{self, PartsMut},
    prelude::*,
};

/// A definition and all its descendants, with parents before their children.
pub fn definitions(definition: &Definition) -> Vec<&Definition> {
    [definition].into_iter().chain(definition.body.children().flat_map(definitions)).collect()
}

/// Applies `change` to a definition and all its descendants.
pub fn rewrite(definition: &mut Definition, change: &mut dyn FnMut(&mut Definition)) {
    change(definition);
    let PartsMut { steps, each, .. } = kinds::parts_mut(&mut definition.body);
    for graph in steps.into_iter().chain(each) {
        rewrite_steps(graph, &mut |step| {
            if let Action::Use(child) = &mut step.task.action {
                rewrite(&mut child.definition, change);
            }
        });
    }
}

/// Applies `change` to each step. If the result is not a valid graph, the graph stays as it was.
pub fn rewrite_steps(graph: &mut Steps, change: &mut dyn FnMut(&mut Step)) {
    let mut list = graph.to_vec();
    list.iter_mut().for_each(change);
    if let Ok(changed) = Steps::try_from(list) {
        *graph = changed;
    }
}
