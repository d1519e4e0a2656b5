//! Ansible inventories in INI form.

use super::{
    inventory::{Group, Inventory, is_implicit},
    python,
};
use crate::{
    limits::INI_LINE_BYTES,
    members::{
        non_member::{self, not_a_member},
        server_error,
    },
    prelude::*,
    syntax::source::SourceText,
};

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
    section(line).is_some()
        || words.next().is_some_and(has_range)
        || words.next().and_then(assignment).is_some()
}

/// Whether the name of a host has a range, as `web[01:20]` does.
pub fn has_range(host: &str) -> bool {
    let inside = host.split_once('[').and_then(|(_, rest)| rest.split_once(']'));
    inside.is_some_and(|(inside, _)| inside.contains(':') && inside.parse::<std::net::Ipv6Addr>().is_err())
}

fn assignment(text: &str) -> Option<(&str, &str)> {
    let (key, value) = text.split_once('=')?;
    let key = key.trim_end();
    (!key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || c == '_')).then_some((key, value))
}

/// The line of a host, up to its comment. Any `#` outside quotes starts one, also within a word.
fn without_comment(line: &str) -> &str {
    let (mut quote, mut is_escaped) = (None, false);
    let starts_comment = |character: char| {
        match (quote, character) {
            _ if std::mem::take(&mut is_escaped) => {}
            (None | Some('"'), '\\') => is_escaped = true,
            (None, '"' | '\'') => quote = Some(character),
            (None, '#') => return true,
            _ => quote = quote.filter(|quote| *quote != character),
        }
        false
    };
    line.split(starts_comment).next().unwrap_or_default()
}

/// Adds the groups and the hosts of a file to an inventory.
pub fn read(inventory: &mut Inventory, source: &SourceText) -> Result<(), Problem> {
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
            inventory.groups[group].is_defined |= section_kind != "vars";
        } else if section_kind == "vars" {
            let (key, value) = assignment(line).ok_or_else(|| no_assignment(line))?;
            inventory.add_vars(group, vec![(key.to_owned(), python::value(value.trim()))], span)?;
        } else {
            let words = shlex::split(without_comment(line))
                .ok_or_else(|| span.problem("a quote in this line is never closed"))?;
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
                Ok((key.to_owned(), python::value(value)))
            });
            inventory.add_hosts(name, Some(group), vars.collect::<Result<_, Problem>>()?, span)?;
        }
    }
    let defined = inventory.groups.iter().filter(|group| group.is_defined).map(|group| group.name.as_str());
    match inventory.groups.iter().find(|group| !group.is_defined && !is_implicit(&group.name)) {
        Some(Group { name, span, .. }) => {
            Err(span.problem(format!("there is no group `{name}`")).choose(name, defined))
        }
        None => Ok(()),
    }
}
