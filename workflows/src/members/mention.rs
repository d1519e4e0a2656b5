//! The places at which an inventory names a host, and whether they all mean the same machine.

use std::rc::Rc;

use serde_json::Value;

use super::text_of;
use crate::syntax::source::{Problem, SourceText, Span};

/// Variables in the order in which they were set, so that a later one wins.
pub type Vars = Vec<(String, Value)>;

/// The variables that say where a host is, each with its older name.
const ADDRESS: [[&str; 2]; 2] = [["ansible_host", "ansible_ssh_host"], ["ansible_port", "ansible_ssh_port"]];

/// One line or entry that names a host. All the hosts of a range share it.
pub struct Mention {
    pub span: Span,
    pub group: Option<usize>,
    pub vars: Vars,
}

impl Mention {
    fn value(&self, names: [&str; 2]) -> Option<&Value> {
        self.vars.iter().rev().find(|(name, _)| names.contains(&name.as_str())).map(|(_, value)| value)
    }
}

/// Refuses a host that is named with two addresses or two ports. Ansible would make one host of the two machines.
pub fn refuse_conflict(source: &SourceText, host: &str, mentions: &[Rc<Mention>]) -> Result<(), Problem> {
    for names in ADDRESS {
        let differ = |&(first, second): &(&Rc<Mention>, &Rc<Mention>)| {
            first.value(names).map(text_of) != second.value(names).map(text_of)
        };
        let setting = mentions.iter().filter(|mention| mention.value(names).is_some());
        // A bare name adds a host to another group. Within one group, it can only mean the default address or port.
        let in_one_group = mentions.iter().zip(mentions.iter().skip(1)).filter(|(a, b)| a.group == b.group);
        let Some((first, second)) = setting.clone().zip(setting.skip(1)).chain(in_one_group).find(differ)
        else {
            continue;
        };
        let describe = |mention: &Mention| {
            let value = mention.value(names).map_or("none".into(), text_of);
            format!("{value} in line {}", source.position(mention.span).0)
        };
        let (first, last) = (describe(first), describe(second));
        let problem = second
            .span
            .problem(format!("the host `{host}` has two values of `{}`: {first} and {last}", names[0]));
        return Err(problem.suggest(
            "if these are two machines, give each its own name, as in `app-1 ansible_host=192.0.2.1 ansible_port=2201`",
        ));
    }
    Ok(())
}
