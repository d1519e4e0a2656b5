//! Ansible inventories: what groups mean, and the YAML and `ansible-inventory --list` forms.

use std::rc::Rc;

use super::{
    Shape,
    builder::{Fields, ListBuilder, field_value, too_many},
    field_name,
    host_entry::{HostEntry, Vars, refuse_conflict},
    memory, text_of,
};
use crate::{
    limits::{LISTING_BYTES, MEMBERS, NAME_BYTES},
    prelude::*,
    steps::{Cycle, Dag},
    syntax::{source::SourceText, yaml::Entry},
};

pub struct Group {
    pub name: String,
    /// Where the group was first named.
    pub span: Span,
    vars: Vars,
    /// The groups that have this group as a direct child.
    parents: Vec<usize>,
}

struct Host {
    name: Rc<str>,
    entries: Vec<Rc<HostEntry>>,
}

pub struct Inventory<'a> {
    source: &'a SourceText,
    /// Groups and hosts are both kept in order of first appearance.
    pub groups: Vec<Group>,
    hosts: Vec<Host>,
    group_positions: HashMap<String, usize>,
    host_positions: HashMap<Rc<str>, usize>,
    /// The size so far of the inventory with its ranges and group variables expanded.
    bytes: usize,
    /// Receives the members. The inventory's own memory counts towards this builder's limit.
    builder: ListBuilder,
}

/// The fixed bytes that a host, a group and a variable add to the expanded size, besides their text.
const HOST_BYTES: usize = 64;
const GROUP_BYTES: usize = 16;
const VAR_BYTES: usize = 8;

/// The fixed memory of a host, besides its name, and of a host entry, besides its variables.
const HOST_MEMORY: usize = 96;
const ENTRY_MEMORY: usize = 160;

fn vars_length(vars: &Vars) -> usize {
    vars.iter().map(|(key, value)| VAR_BYTES + key.len() + text_of(value).len()).sum()
}

fn vars_memory(vars: &Vars) -> usize {
    vars.iter().map(|(key, value)| size_of::<(String, Value)>() + memory::field_bytes(key, value, 0)).sum()
}

/// Adds to the inventory's expanded size, and enforces the size limit for lists. With ranges and group variables, a
/// few short lines could otherwise expand to many times that limit.
fn count_expansion(expanded: &mut usize, bytes: usize, span: Span) -> Result<(), Problem> {
    *expanded = expanded.saturating_add(bytes);
    if *expanded > LISTING_BYTES {
        return Err(span.problem(format!("the inventory stands for over {} MiB", LISTING_BYTES >> 20)));
    }
    Ok(())
}

impl<'a> Inventory<'a> {
    pub fn new(source: &'a SourceText, builder: ListBuilder) -> Self {
        let (groups, hosts, group_positions, host_positions) = Default::default();
        Self { source, groups, hosts, group_positions, host_positions, bytes: 0, builder }
    }

    /// Returns the position of the group with this name, and adds the group if it is new.
    pub fn group(&mut self, name: &str, span: Span) -> Result<usize, Problem> {
        if let Some(&position) = self.group_positions.get(name) {
            return Ok(position);
        }
        self.builder.memory.add(2 * (size_of::<Group>() + memory::id_bytes(name)), span)?;
        self.group_positions.insert(name.to_owned(), self.groups.len());
        self.groups.push(Group { name: name.to_owned(), span, vars: Vars::new(), parents: Vec::new() });
        Ok(self.groups.len() - 1)
    }

    pub fn add_child(&mut self, group: usize, child: usize, span: Span) -> Result<(), Problem> {
        self.groups[child].parents.push(group);
        // The graph of groups keeps each of its edges several times.
        self.builder.memory.add(size_of::<[usize; 8]>(), span)
    }

    pub fn add_vars(&mut self, group: usize, vars: Vars, span: Span) -> Result<(), Problem> {
        self.builder.memory.add(2 * vars_memory(&vars), span)?;
        self.groups[group].vars.extend(vars);
        Ok(())
    }

    /// Adds the hosts that a pattern such as `web[01:20]:2222` stands for.
    pub fn add_hosts(
        &mut self,
        pattern: &str,
        group: Option<usize>,
        mut vars: Vars,
        span: Span,
    ) -> Result<(), Problem> {
        let (pattern, port) = split_port(pattern);
        vars.splice(..0, port.map(|port| ("ansible_port".to_owned(), port.into())));
        vars.shrink_to_fit();
        self.builder.memory.add_overhead(ENTRY_MEMORY + vars_memory(&vars), span)?;
        let each = HOST_BYTES + pattern.len() + vars_length(&vars);
        let entry = Rc::new(HostEntry { span, group, vars });
        for name in expand(pattern, span, each, &mut self.bytes)? {
            match self.host_positions.get(name.as_str()) {
                Some(&position) => self.hosts[position].entries.push(entry.clone()),
                None if self.hosts.len() == MEMBERS => return Err(too_many(span)),
                None => {
                    self.builder.memory.add_overhead(HOST_MEMORY + name.len(), span)?;
                    let name = Rc::from(name);
                    self.host_positions.insert(Rc::clone(&name), self.hosts.len());
                    self.hosts.push(Host { name, entries: vec![entry.clone()] });
                }
            }
        }
        Ok(())
    }

    /// As in Ansible, a host's own variables win over its groups', and a child group's over its parents'.
    pub fn members(mut self, shape: &Shape) -> Result<Vec<Member>, Problem> {
        let all = self.group("all", Span::default())?;
        let Self { source, groups, hosts, host_positions, mut bytes, mut builder, .. } = self;
        drop(host_positions);
        let parents_of = |(position, group): (usize, &Group)| {
            group.parents.iter().copied().chain((position != all).then_some(all)).collect()
        };
        let parents: Vec<Vec<usize>> = groups.iter().enumerate().map(parents_of).collect();
        let dag = Dag::new(&parents).map_err(|Cycle(cycle)| {
            let names: Vec<&str> = cycle.iter().map(|&group| groups[group].name.as_str()).collect();
            let span = groups[cycle.iter().copied().min().unwrap_or(all)].span;
            span.problem(format!("groups are children of each other: {}", names.join(", ")))
        })?;
        let mut depths = vec![0; groups.len()];
        for group in dag.order() {
            depths[group] = parents[group].iter().map(|&parent| depths[parent] + 1).max().unwrap_or(0);
        }

        // The expanded size that each group adds to every host in it.
        let cost =
            |group: &Group| GROUP_BYTES + group.name.len() + group.parents.len() + vars_length(&group.vars);
        let costs: Vec<usize> = groups.iter().map(cost).collect();

        for Host { name, entries } in hosts {
            refuse_conflict(source, &name, &entries)?;
            let span = entries[0].span;
            let direct = entries.iter().filter_map(|entry| entry.group);
            let mut within = dag.ancestors(direct.clone());
            within.extend(direct.chain([all]));
            count_expansion(&mut bytes, within.iter().map(|&group| costs[group]).sum(), span)?;
            let mut within: Vec<usize> = within.into_iter().collect();
            within.sort_by_key(|&group| (depths[group], &groups[group].name));
            let within = within.iter().map(|&group| &groups[group]);
            let layers = within.clone().map(|group| &group.vars).chain(entries.iter().map(|it| &it.vars));
            let vars: BTreeMap<_, _> = layers.flatten().map(|(key, value)| (key, value)).collect();

            let mut fields = Fields::new();
            // Fields are stored with the run, which is no place for passwords.
            let is_password = |key: &str| key.starts_with("ansible_") && key.contains("_pass");
            for (key, value) in vars.into_iter().filter(|(key, _)| !is_password(key)) {
                builder.set(&mut fields, key, value.clone(), span)?;
            }
            let names = within.map(|group| group.name.as_str()).filter(|name| !is_implicit(name));
            if !fields.contains_key("groups") {
                let mut names: Vec<Value> = names.map(Value::from).collect();
                names.shrink_to_fit();
                builder.set(&mut fields, "groups", names.into(), span)?;
            }
            match &shape.id {
                Some(field) => {
                    fields.insert("inventory_hostname".to_owned(), (*name).into());
                    builder.push_record(&field_name(field), fields, span)?;
                }
                None => builder.push(name.to_string(), fields, span)?,
            }
            // The hosts of a range share one entry, which is freed with the last of them.
            for entry in entries.into_iter().filter_map(Rc::into_inner) {
                builder.memory.release(ENTRY_MEMORY + vars_memory(&entry.vars));
            }
        }
        Ok(builder.members)
    }
}

/// Whether every inventory has this group.
pub fn is_implicit(group: &str) -> bool {
    matches!(group, "all" | "ungrouped")
}

fn split_port(pattern: &str) -> (&str, Option<&str>) {
    let is_address = |text: &str| text.parse::<std::net::Ipv6Addr>().is_ok();
    let (host, port) = match pattern.rsplit_once(':') {
        Some((host, port)) if !is_address(pattern) && port.parse::<u16>().is_ok() => (host, Some(port)),
        _ => (pattern, None),
    };
    let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    (bare.filter(|address| is_address(address)).unwrap_or(host), port)
}

/// Expands the ranges in a pattern. Each host counts for `per_host` in `expanded`, before any host is allocated.
fn expand(pattern: &str, span: Span, per_host: usize, expanded: &mut usize) -> Result<Vec<String>, Problem> {
    let malformed = || {
        let problem = span.problem(format!("`{pattern}` is neither a host nor a range of hosts"));
        problem.suggest("write a range as `web[01:20]`, `web[1:9:2]` or `db-[a:f]`")
    };
    if pattern.len() > NAME_BYTES {
        return Err(span.problem(format!("the name of a host has over {NAME_BYTES} bytes")));
    }
    let (mut ranges, mut hosts, mut rest) = (Vec::new(), 1_usize, pattern);
    while let Some((before, after)) = rest.split_once('[') {
        let (inside, after) = after.split_once(']').ok_or_else(malformed)?;
        let values = range(inside).ok_or_else(malformed)?;
        hosts = hosts.saturating_mul(values.len());
        if hosts > MEMBERS {
            return Err(too_many(span));
        }
        ranges.push((before, values));
        rest = after;
    }
    if rest.contains([']', '=', ',']) || (rest.ends_with(':') && !rest.ends_with("::")) {
        return Err(malformed());
    }
    count_expansion(expanded, hosts.saturating_mul(per_host), span)?;
    let name = |index: usize| {
        let (mut name, mut period) = (String::new(), hosts);
        for (before, values) in &ranges {
            period /= values.len();
            name.extend([*before, values[index / period % values.len()].as_str()]);
        }
        name + rest
    };
    Ok((0..hosts).map(name).collect())
}

/// Expands `FIRST:LAST` or `FIRST:LAST:STRIDE`. Stops at one value over the member limit, so the caller can refuse
/// it.
fn range(text: &str) -> Option<Vec<String>> {
    let (first, last, stride) = match text.splitn(4, ':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, stride] => (first, last, stride.parse().ok().filter(|&stride| stride > 0)?),
        _ => return None,
    };
    let values: Vec<String> = match (first.as_bytes(), last.as_bytes()) {
        (&[first], &[last]) if first.is_ascii_alphabetic() && last.is_ascii_alphabetic() => {
            let letters = (first..=last).filter(u8::is_ascii_alphabetic);
            letters.step_by(stride).map(|letter| char::from(letter).into()).collect()
        }
        _ => {
            let width = if first.starts_with('0') { first.len().min(u8::MAX.into()) } else { 0 };
            let first: u64 = if first.is_empty() { 0 } else { first.parse().ok()? };
            let numbers = (first..=last.parse().ok()?).step_by(stride).take(MEMBERS + 1);
            numbers.map(|number| format!("{number:0width$}")).collect()
        }
    };
    Some(values).filter(|values| !values.is_empty())
}

/// Whether a document is a map of groups.
pub fn is_inventory(document: &Node) -> bool {
    let entries = document.entries().unwrap_or_default();
    let is_group = |Entry { value, .. }: &Entry| {
        ["hosts", "children", "hostvars"].iter().any(|key| value.get(key).is_some())
    };
    entries.iter().any(is_group)
        && entries.iter().all(|entry| entry.value.text().is_none() || entry.value.is_null())
}

pub fn read(mut inventory: Inventory, document: &Node, shape: &Shape) -> Result<Vec<Member>, Problem> {
    for entry in entries(document)?.iter().filter(|entry| &*entry.key != "_meta") {
        read_group(&mut inventory, (&entry.key, entry.key_span, Some(&entry.value)))?;
    }
    if let Some(hostvars) = document.get("_meta").and_then(|meta| meta.get("hostvars")) {
        read_hosts(&mut inventory, hostvars, None)?;
    }
    inventory.members(shape)
}

fn read_group(inventory: &mut Inventory, (name, span, body): NamedNode) -> Result<usize, Problem> {
    let group = inventory.group(name, span)?;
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

fn vars(node: &Node) -> Result<Vars, Problem> {
    Ok(entries(node)?.iter().map(|entry| (entry.key.to_string(), field_value(&entry.value))).collect())
}
