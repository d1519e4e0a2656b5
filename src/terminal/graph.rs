//! A dependency graph as DOT or Mermaid. Nodes are numbered, so a name is only ever a label.

use rollbook_workflows::run::StepStatus;

use super::join_present;
use crate::prelude::*;

fn labels(steps: &[PlannedStep], states: &[StepStatus]) -> Vec<[String; 2]> {
    let states: HashMap<&str, _> = states.iter().map(|step| (step.name.as_str(), step.state)).collect();
    let label = |step: &PlannedStep| {
        let notes = [
            Some(step.action.clone()),
            step.for_each_member.then(|| "each member".to_owned()),
            step.takes_hold.then(|| "hold".to_owned()),
            states.get(step.name.as_str()).map(ToString::to_string),
        ];
        [step.name.replace('\n', " "), join_present(notes, ", ")]
    };
    steps.iter().map(label).collect()
}

/// The edges. The flag is true for one from a `use` step into its child, and false for one from a step to a step that
/// needs it.
fn edges(steps: &[PlannedStep]) -> Vec<(usize, usize, bool)> {
    let nodes: HashMap<&str, usize> =
        steps.iter().enumerate().map(|(node, step)| (step.name.as_str(), node)).collect();
    let mut edges = Vec::new();
    for (node, step) in steps.iter().enumerate() {
        edges.extend(step.needs.iter().filter_map(|need| Some((*nodes.get(need.as_str())?, node, false))));
        let mut parents = step.name.rmatch_indices('/').filter_map(|(end, _)| nodes.get(&step.name[..end]));
        if let Some(&parent) = parents.next()
            && step.needs.is_empty()
        {
            edges.push((parent, node, true));
        }
    }
    edges
}

pub fn dot(name: &str, steps: &[PlannedStep], states: &[StepStatus]) -> String {
    let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"");
    let mut text = format!("digraph \"{}\" {{\n  node [shape=box];\n", escape(name));
    for (node, [name, notes]) in labels(steps, states).iter().enumerate() {
        text += &format!("  n{node} [label=\"{}\\n{notes}\"];\n", escape(name));
    }
    for (from, to, is_inner) in edges(steps) {
        text += &format!("  n{from} -> n{to}{};\n", if is_inner { " [style=dashed]" } else { "" });
    }
    text + "}"
}

pub fn mermaid(steps: &[PlannedStep], states: &[StepStatus]) -> String {
    let escape = |c: char| if "\"#<>&`".contains(c) { format!("#{};", u32::from(c)) } else { c.to_string() };
    let mut text = String::from("flowchart TD\n");
    for (node, [name, notes]) in labels(steps, states).iter().enumerate() {
        text += &format!("  n{node}[\"{}<br>{notes}\"]\n", name.chars().map(escape).collect::<String>());
    }
    for (from, to, is_inner) in edges(steps) {
        text += &format!("  n{from} {} n{to}\n", if is_inner { "-.->" } else { "-->" });
    }
    text
}
