//! Walks over a definition and its children.

use rollbook_workflows::{
    definition::Definition,
    kinds::{Body, group::Group},
    steps::{Action, Step, Steps},
};

/// The groups of instances that a body keeps.
pub fn groups(body: &Body) -> Vec<&Group> {
    match body {
        Body::Group(group) => vec![group],
        Body::NodeGroup(nodes) => nodes.cloud.iter().flat_map(|cloud| cloud.machines.values()).collect(),
        _ => Vec::new(),
    }
}

/// The steps of a body, without those of its children.
pub fn steps(body: &Body) -> impl Iterator<Item = &Step> {
    let graphs = match body {
        Body::Workflow(workflow) => vec![&workflow.steps],
        Body::InPlace(update) => vec![&update.rollout.around, &update.each],
        Body::Group(group) => vec![&group.rollout.around, &group.drain],
        _ => Vec::new(),
    };
    graphs.into_iter().flat_map(|graph| graph.iter())
}

/// A definition and all its children, each before its own.
pub fn definitions(definition: &Definition) -> Vec<&Definition> {
    let children = steps(&definition.body).filter_map(Step::child);
    [definition].into_iter().chain(children.flat_map(|child| definitions(&child.definition))).collect()
}

/// Changes a definition and all its children.
pub fn rewrite(definition: &mut Definition, change: &mut dyn FnMut(&mut Definition)) {
    change(definition);
    let graphs = match &mut definition.body {
        Body::Workflow(workflow) => vec![&mut workflow.steps],
        Body::InPlace(update) => vec![&mut update.rollout.around, &mut update.each],
        Body::Group(group) => vec![&mut group.rollout.around, &mut group.drain],
        _ => Vec::new(),
    };
    for graph in graphs {
        rewrite_steps(graph, &mut |step| {
            if let Action::Use(child) = &mut step.task.action {
                rewrite(&mut child.definition, change);
            }
        });
    }
}

/// Changes each step. A change that would leave no graph is not made.
pub fn rewrite_steps(graph: &mut Steps, change: &mut dyn FnMut(&mut Step)) {
    let mut list = graph.to_vec();
    list.iter_mut().for_each(change);
    if let Ok(changed) = Steps::try_from(list) {
        *graph = changed;
    }
}
