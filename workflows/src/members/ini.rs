//! Ansible inventories in INI form.

use super::{
    Shape,
    builder::ListBuilder,
    inventory::{Group, Inventory, is_implicit},
    non_member::{self, not_a_member},
    server_error,
};
use crate::{limits::INI_LINE_BYTES, prelude::*, syntax::source::SourceText};

/// The group and the suffix of a line such as `[web]` or `[web:vars]`.
pub fn section(line: &str) -> Option<(&str, &str)> {
    let (inside, after) = line.strip_prefix('[')?.split_once(']')?;
    let (group, suffix) = inside.split_once(':').unwrap_or((inside, "hosts"));
    let is_name =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    let ends = after.is_empty() || after.trim_start().starts_with(['#', ';']);
    (is_name(group) && is_name(suffix) && ends).then_some((group, suffix))
}

/// Whether the line can only come from an inventory: a section, a range of hosts, or a host with a variable.
pub fn is_inventory_line(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let inside = words.next().and_then(|host| host.split_once('[')?.1.split_once(']'));
    let has_range = inside
        .is_some_and(|(inside, _)| inside.contains(':') && inside.parse::<std::net::Ipv6Addr>().is_err());
    section(line).is_some() || has_range || words.next().and_then(assignment).is_some()
}

fn assignment(text: &str) -> Option<(&str, &str)> {
    let (key, value) = text.split_once('=')?;
    let key = key.trim_end();
    (!key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || c == '_')).then_some((key, value))
}

/// Strips the quotes and the trailing comment from the value of a group variable.
fn unquoted_value(value: &str) -> &str {
    let is_end = |rest: &str| rest.trim().is_empty() || rest.trim_start().starts_with('#');
    let unquoted = ['"', '\''].into_iter().find_map(|quote| {
        let inside = value.trim().strip_prefix(quote)?;
        inside.match_indices(quote).find(|&(at, _)| is_end(&inside[at + 1..])).map(|(at, _)| &inside[..at])
    });
    unquoted.unwrap_or_else(|| value.trim().split(" #").next().unwrap_or_default().trim_end())
}

pub fn read(source: &SourceText, shape: &Shape) -> Result<Vec<Member>, Problem> {
    let mut inventory = Inventory::new(source, ListBuilder::new(source));
    let mut defined = BTreeSet::new();
    let mut group = inventory.group("ungrouped", source.span(&source.text))?;
    let mut section_kind = "hosts";
    for line in source.lines().filter(|line| !line.starts_with(';')) {
        let span = source.span(line);
        if line.len() > INI_LINE_BYTES {
            return Err(span.problem(format!("this line is over {} MiB long", INI_LINE_BYTES >> 20)));
        }
        let no_assignment = |text: &str| span.problem(format!("expected `name=value`, but found `{text}`"));
        if let Some((name, suffix)) = section(line) {
            const SUFFIXES: [&str; 3] = ["hosts", "vars", "children"];
            if !SUFFIXES.contains(&suffix) {
                let problem = span.problem(format!("unknown kind of section `{suffix}`"));
                return Err(problem.choose(suffix, SUFFIXES));
            }
            group = inventory.group(name, span)?;
            section_kind = suffix;
            if section_kind != "vars" {
                defined.insert(name);
            }
        } else if section_kind == "vars" {
            let (key, value) = assignment(line).ok_or_else(|| no_assignment(line))?;
            inventory.add_vars(group, vec![(key.to_owned(), unquoted_value(value).into())], span)?;
        } else {
            let words =
                shlex::split(line).ok_or_else(|| span.problem("a quote in this line is never closed"))?;
            let Some((name, rest)) = words.split_first() else { continue };
            if section_kind == "children" {
                if !rest.is_empty() {
                    return Err(span.problem("expected the name of one group"));
                }
                let child = inventory.group(name, span)?;
                inventory.add_child(group, child, span)?;
                continue;
            }
            if server_error::is_status(line) {
                return Err(not_a_member(line, span, "an HTTP error"));
            }
            if name.contains(';') || non_member::is_markup(name) {
                return Err(not_a_member(name, span, "several cells of a table, or markup"));
            }
            let vars = rest.iter().map(|word| {
                let (key, value) = assignment(word).ok_or_else(|| no_assignment(word))?;
                Ok((key.to_owned(), value.into()))
            });
            inventory.add_hosts(name, Some(group), vars.collect::<Result<_, Problem>>()?, span)?;
        }
    }
    for Group { name, span, .. } in &inventory.groups {
        if !is_implicit(name) && !defined.contains(&**name) {
            return Err(span.problem(format!("there is no group `{name}`")).choose(name, defined));
        }
    }
    inventory.members(shape)
}
