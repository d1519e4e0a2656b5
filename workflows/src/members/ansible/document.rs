//! Inventories in YAML, and as `ansible-inventory --list` prints them.

use super::{
    inventory::Inventory,
    vars::{Var, Vars},
};
use crate::{prelude::*, syntax::yaml::Entry};

/// Whether a document is a map of groups.
pub fn is_inventory(document: &Node) -> bool {
    let entries = document.entries().unwrap_or_default();
    let is_group = |Entry { value, .. }: &Entry| {
        ["hosts", "children", "hostvars"].iter().any(|key| value.get(key).is_some())
    };
    entries.iter().any(is_group)
        && entries.iter().all(|entry| entry.value.text().is_none() || entry.value.is_null())
}

/// Adds the groups and the hosts of a document to an inventory.
pub fn read(inventory: &mut Inventory, document: &Node) -> Result<(), Problem> {
    for entry in entries(document)?.iter().filter(|entry| &*entry.key != "_meta") {
        read_group(inventory, (&entry.key, entry.key_span, Some(&entry.value)))?;
    }
    if let Some(hostvars) = document.get("_meta").and_then(|meta| meta.get("hostvars")) {
        read_hosts(inventory, hostvars, None)?;
    }
    Ok(())
}

fn read_group(inventory: &mut Inventory, (name, span, body): NamedNode) -> Result<usize, Problem> {
    let group = inventory.group(name, span)?;
    inventory.groups[group].is_defined = true;
    for Entry { key, key_span, value } in body.map(entries).transpose()?.unwrap_or_default() {
        match &**key {
            "hosts" => read_hosts(inventory, value, Some(group))?,
            "vars" => inventory.add_vars(group, vars(value)?, *key_span)?,
            "children" => {
                for node @ (_, span, _) in named(value)? {
                    let child = read_group(inventory, node)?;
                    inventory.add_child(group, child, span)?;
                }
            }
            _ => {
                let problem = key_span.problem(format!("unknown field `{key}` in the group `{name}`"));
                return Err(problem.choose(key, ["hosts", "vars", "children"]));
            }
        }
    }
    Ok(group)
}

fn read_hosts(inventory: &mut Inventory, hosts: &Node, group: Option<usize>) -> Result<(), Problem> {
    named(hosts)?.into_iter().try_for_each(|(pattern, span, body)| {
        inventory.add_hosts(pattern, group, body.map(vars).transpose()?.unwrap_or_default(), span)
    })
}

/// The name of a host or a group, its span, and its body if it has one.
type NamedNode<'a> = (&'a str, Span, Option<&'a Node>);

/// Reads hosts or groups from a list of names, or from a map of names to bodies.
fn named(node: &Node) -> Result<Vec<NamedNode<'_>>, Problem> {
    let Some(items) = node.items() else {
        let names = entries(node)?.iter().map(|entry| (&*entry.key, entry.key_span, Some(&entry.value)));
        return Ok(names.collect());
    };
    let names = items.iter().map(|item| match item.text() {
        Some(name) if !item.is_null() => Ok((name, item.span, None)),
        _ => Err(item.expected("a name")),
    });
    names.collect()
}

fn entries(node: &Node) -> Result<&[Entry], Problem> {
    if node.is_null() { Ok(&[]) } else { node.entries().ok_or_else(|| node.expected("a map")) }
}

pub fn vars(node: &Node) -> Result<Vars, Problem> {
    Ok(entries(node)?.iter().map(|entry| (entry.key.to_string(), Var::of(&entry.value))).collect())
}
