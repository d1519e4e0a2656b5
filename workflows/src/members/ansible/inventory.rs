//! What an inventory's groups mean, and which of a host's variables win.

use std::rc::Rc;

use super::{
    host_entry::{HostEntry, refuse_conflict},
    pattern::TRUE_GROUPS,
    ranges::{expand, split_port},
    vars::{self, Var, Vars},
};
use crate::{
    limits::{LISTING_BYTES, MEMBERS},
    members::{
        Shape,
        builder::{ListBuilder, too_many},
        field_name, memory, unresolved,
    },
    prelude::*,
    steps::{Cycle, Dag},
    syntax::source::SourceText,
};

pub struct Group {
    pub name: String,
    /// Where the group was first named.
    pub span: Span,
    /// False if it is only named as a child, or given variables.
    pub is_defined: bool,
    vars: Vars,
    /// Of groups that are equally deep, the variables of the one with the highest priority win.
    priority: i64,
    /// The groups that have this group as a direct child.
    parents: Vec<usize>,
}

struct Host {
    name: Rc<str>,
    entries: Vec<Rc<HostEntry>>,
}

/// The variables in one pair of `group_vars` and `host_vars` folders.
pub struct VarsFolder {
    pub groups: HashMap<String, Vars>,
    pub hosts: HashMap<String, Vars>,
}

pub struct Inventory {
    /// The later ones win.
    folders: Vec<VarsFolder>,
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

/// The fixed bytes that a host and a group add to the expanded size, besides their text.
const HOST_BYTES: usize = 64;
const GROUP_BYTES: usize = 16;

/// The fixed memory of a host, besides its name, and of a host entry, besides its variables.
const HOST_MEMORY: usize = 96;
const ENTRY_MEMORY: usize = 160;

/// Adds to the inventory's expanded size, and enforces the size limit for lists. With ranges and group variables, a
/// few short lines could otherwise expand to many times that limit.
pub fn count_expansion(expanded: &mut usize, bytes: usize, span: Span) -> Result<(), Problem> {
    *expanded = expanded.saturating_add(bytes);
    if *expanded > LISTING_BYTES {
        return Err(span.problem(format!("the inventory expands to over {} MiB", LISTING_BYTES >> 20)));
    }
    Ok(())
}

impl Inventory {
    pub fn new(builder: ListBuilder) -> Self {
        let (folders, groups, hosts, group_positions, host_positions) = Default::default();
        Self { folders, groups, hosts, group_positions, host_positions, bytes: 0, builder }
    }

    pub fn has_group(&self, name: &str) -> bool {
        self.group_positions.contains_key(name)
    }

    pub fn has_host(&self, name: &str) -> bool {
        self.host_positions.contains_key(name)
    }

    pub fn add_folder(&mut self, folder: VarsFolder, span: Span) -> Result<(), Problem> {
        self.builder
            .memory
            .add(folder.groups.values().chain(folder.hosts.values()).map(vars::memory).sum(), span)?;
        self.folders.push(folder);
        Ok(())
    }

    /// Returns the position of the group with this name, and adds the group if it is new.
    pub fn group(&mut self, name: &str, span: Span) -> Result<usize, Problem> {
        if let Some(&position) = self.group_positions.get(name) {
            return Ok(position);
        }
        self.builder.memory.add(2 * (size_of::<Group>() + memory::id_bytes(name)), span)?;
        self.group_positions.insert(name.to_owned(), self.groups.len());
        self.groups.push(Group {
            name: name.to_owned(),
            span,
            is_defined: false,
            vars: Vars::new(),
            priority: 1,
            parents: Vec::new(),
        });
        Ok(self.groups.len() - 1)
    }

    pub fn add_child(&mut self, group: usize, child: usize, span: Span) -> Result<(), Problem> {
        self.groups[child].parents.push(group);
        // The graph of groups keeps each of its edges several times.
        self.builder.memory.add(size_of::<[usize; 8]>(), span)
    }

    pub fn add_vars(&mut self, group: usize, mut vars: Vars, span: Span) -> Result<(), Problem> {
        for (key, priority) in vars.extract_if(.., |(key, _)| key == "ansible_group_priority") {
            self.groups[group].priority = priority
                .text()
                .parse()
                .map_err(|_| span.problem(format!("`{key}` is not a whole number")))?;
        }
        self.builder.memory.add(2 * vars::memory(&vars), span)?;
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
        vars.splice(..0, port.map(|port| ("ansible_port".to_owned(), Var::of_text(port))));
        vars.shrink_to_fit();
        self.builder.memory.add_overhead(ENTRY_MEMORY + vars::memory(&vars), span)?;
        let each = HOST_BYTES + pattern.len() + vars::length(&vars);
        let entry = Rc::new(HostEntry { span, group, has_port: port.is_some(), vars });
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

    /// Each host with its variables. As in Ansible, these win over each other, the last most:
    ///
    /// 1. its groups' variables in the inventory itself, a child's over its parent's;
    /// 2. `group_vars/all` in each folder;
    /// 3. `group_vars` for its other groups, in each folder;
    /// 4. its own variables in the inventory itself;
    /// 5. `host_vars` in each folder.
    pub fn members<'a>(
        mut self,
        shape: &Shape,
        source_of: &dyn Fn(Span) -> &'a SourceText,
    ) -> Result<Vec<Member>, Problem> {
        let (all, ungrouped) =
            (self.group("all", Span::default())?, self.group("ungrouped", Span::default())?);
        let Self { folders, groups, hosts, host_positions, mut bytes, mut builder, .. } = self;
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
        let cost = |group: &Group| {
            let in_folders = folders.iter().filter_map(|folder| folder.groups.get(&group.name));
            GROUP_BYTES
                + group.name.len()
                + group.parents.len()
                + in_folders.chain([&group.vars]).map(vars::length).sum::<usize>()
        };
        let costs: Vec<usize> = groups.iter().map(cost).collect();

        for Host { name, entries } in hosts {
            // A later file of a folder may well give a host another address.
            for in_one_file in entries.chunk_by(|first, second| first.span.file == second.span.file) {
                refuse_conflict(source_of(in_one_file[0].span), &name, in_one_file)?;
            }
            let span = entries[0].span;
            let direct = entries
                .iter()
                .filter_map(|entry| entry.group)
                .filter(|group| ![all, ungrouped].contains(group));
            let mut within = dag.ancestors(direct.clone());
            within.extend(direct.clone().chain([all]).chain((direct.count() == 0).then_some(ungrouped)));
            count_expansion(&mut bytes, within.iter().map(|&group| costs[group]).sum(), span)?;
            let mut within: Vec<usize> = within.into_iter().collect();
            within.sort_by_key(|&group| (depths[group], groups[group].priority, &groups[group].name));
            let within = Vec::from_iter(within.iter().map(|&group| &groups[group]));

            let mut layers = Vec::from_iter(within.iter().map(|group| &group.vars));
            for some in [&within[..1], &within[1..]] {
                layers.extend(
                    folders
                        .iter()
                        .flat_map(|folder| some.iter().filter_map(|group| folder.groups.get(&group.name))),
                );
            }
            let host_vars = folders.iter().filter_map(|folder| folder.hosts.get(&*name));
            // As in Ansible, a port after the host's name only counts where the host is first named.
            let own = entries
                .iter()
                .enumerate()
                .map(|(position, entry)| &entry.vars[usize::from(position > 0 && entry.has_port)..]);
            let layers =
                layers.into_iter().map(Vec::as_slice).chain(own).chain(host_vars.clone().map(Vec::as_slice));
            let winners: BTreeMap<_, _> = layers.flatten().map(|(key, var)| (key.as_str(), var)).collect();
            let has_address =
                ["ansible_host", "ansible_ssh_host"].iter().any(|key| winners.contains_key(key));
            let mut fields = vars::fields(winners, &mut builder, span)?;
            if let Some((_, encrypted)) =
                host_vars.flatten().find(|(key, _)| key == unresolved::ANY_OTHER && !has_address)
            {
                unresolved::mark(&mut fields, "ansible_host", &encrypted.text());
            }
            let names = within.iter().map(|group| group.name.as_str()).filter(|name| !is_implicit(name));
            let mut names: Vec<Value> = names.map(Value::from).collect();
            names.shrink_to_fit();
            if fields.contains_key("groups") {
                fields.insert(TRUE_GROUPS.into(), names.into());
            } else {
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
                builder.memory.release(ENTRY_MEMORY + vars::memory(&entry.vars));
            }
        }
        Ok(builder.members)
    }
}

/// Whether every inventory has this group.
pub fn is_implicit(group: &str) -> bool {
    matches!(group, "all" | "ungrouped")
}
