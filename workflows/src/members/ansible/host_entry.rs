//! The entries that name a host in an inventory, and the check that they all mean the same machine.

use std::rc::Rc;

use super::vars::{Var, Vars};
use crate::{prelude::*, syntax::source::SourceText};

/// The variables that say where a host is, each with its older name.
const ADDRESS: [[&str; 2]; 2] = [["ansible_host", "ansible_ssh_host"], ["ansible_port", "ansible_ssh_port"]];

/// One line or entry that names a host. All the hosts of a range share it.
pub struct HostEntry {
    pub span: Span,
    pub group: Option<usize>,
    /// True if the first variable is the port that follows the host's name.
    pub has_port: bool,
    pub vars: Vars,
}

impl HostEntry {
    fn value(&self, names: [&str; 2]) -> Option<&Var> {
        self.vars.iter().rev().find(|(name, _)| names.contains(&name.as_str())).map(|(_, value)| value)
    }
}

/// Refuses a host that is named with two addresses or two ports. Ansible would make one host of the two machines.
pub fn refuse_conflict(source: &SourceText, host: &str, entries: &[Rc<HostEntry>]) -> Result<(), Problem> {
    for names in ADDRESS {
        let differ =
            |&(first, second): &(&Rc<HostEntry>, &Rc<HostEntry>)| first.value(names) != second.value(names);
        let setting = entries.iter().filter(|entry| entry.value(names).is_some());
        // Repeating a host without an address in another group only adds it to that group. Within one group, the
        // repeat would mean the default address or port, so it conflicts with an explicit one.
        let in_one_group = entries.iter().zip(entries.iter().skip(1)).filter(|(a, b)| a.group == b.group);
        let Some((first, second)) = setting.clone().zip(setting.skip(1)).chain(in_one_group).find(differ)
        else {
            continue;
        };
        let describe = |entry: &HostEntry| {
            let value = entry.value(names).map_or("none".into(), Var::text);
            format!("{value} in line {}", source.position(entry.span).0)
        };
        let (first, last) = (describe(first), describe(second));
        let message = format!("the host `{host}` has two values of `{}`: {first} and {last}", names[0]);
        return Err(second.span.problem(message).suggest(
            "if these are two machines, give each its own name, as in `app-1 ansible_host=192.0.2.1 ansible_port=2201`",
        ));
    }
    Ok(())
}
