//! A group's entry in the ConfigMap of the cluster autoscaler's priority expander, which all groups share.

use super::{ClusterChange, ObjectChange, ObjectKind, part};
use crate::{kinds::node_group::NodeGroup, prelude::*, syntax::yaml};

/// The autoscaler only reads a ConfigMap of this name.
pub const CONFIG_MAP: &str = "cluster-autoscaler-priority-expander";

/// The patterns of group names for each priority.
type Priorities = BTreeMap<i64, Vec<String>>;

/// The expander passes over a group that no pattern matches, so a new ConfigMap gives all groups this priority.
const FALLBACK: i64 = 1;

/// The change that makes the group's entry `wanted`, if it is not. `present` is the ConfigMap, if there is one.
pub fn change(
    def: &NodeGroup,
    wanted: Option<i64>,
    present: Option<&Value>,
) -> Result<Option<ClusterChange>, String> {
    let pattern = format!(r"^{}\..+$", def.name);
    let found = match present {
        Some(map) => parse(&part::<String>(map, "/data/priorities"))
            .map_err(|problem| format!("`priorities` in ConfigMap {CONFIG_MAP} cannot be read: {problem}"))?,
        None => [(FALLBACK, vec![".*".to_owned()])].into(),
    };
    let own = found.iter().filter(|(_, patterns)| patterns.contains(&pattern)).map(|(priority, _)| *priority);
    if own.eq(wanted) {
        return Ok(None);
    }
    let mut priorities = found;
    priorities.values_mut().for_each(|patterns| patterns.retain(|it| *it != pattern));
    if let Some(priority) = wanted {
        priorities.entry(priority).or_default().push(pattern);
    }
    let lines = priorities.iter().filter(|(_, patterns)| !patterns.is_empty());
    let text: String =
        lines.map(|(priority, patterns)| format!("{priority}: {}\n", json!(patterns))).collect();
    let what = match wanted {
        Some(priority) => format!("give node group {} the priority {priority}", def.name),
        None => format!("remove the priority of node group {}", def.name),
    };
    let mut object = json!({"data": {"priorities": text}});
    Ok(Some(match present {
        Some(map) => {
            let version: String = part(map, "/metadata/resourceVersion");
            ClusterChange::guarded(ObjectKind::Priorities, CONFIG_MAP, &version, &what, object)
        }
        None => {
            (object["apiVersion"], object["kind"]) = (json!("v1"), json!("ConfigMap"));
            object["metadata"] = json!({"name": CONFIG_MAP, "namespace": def.autoscaler_namespace()});
            ClusterChange::new(ObjectKind::Priorities, CONFIG_MAP, what, ObjectChange::Apply(object))
        }
    }))
}

fn parse(text: &str) -> Result<Priorities, Problem> {
    let documents = yaml::parse_text(text)?;
    let Some(document) = documents.first() else { return Ok(Priorities::new()) };
    let entries = document.entries().ok_or_else(|| document.expected("a map"))?.iter().map(|entry| {
        let priority =
            entry.key.parse().map_err(|_| entry.key_span.problem(format!("`{}` is not a number", entry.key)));
        Ok((priority?, entry.value.read()?))
    });
    entries.collect()
}
