//! The entries of the ConfigMap `aws-auth` that admit a group's nodes.
//!
//! An annotation records which groups rely on each entry that rollbook added. The entry is removed when the last of
//! those groups gives it up. An entry that somebody else added is never touched.

use super::Names;
use crate::{
    prelude::*,
    syntax::yaml::{self, Content},
};

/// The ConfigMap's namespace.
pub const NAMESPACE: &str = "kube-system";
/// Its name.
pub const NAME: &str = "aws-auth";

const CLAIMS: &str = "rollbook/mapped-roles";
const USERNAME: &str = "system:node:{{EC2PrivateDNSName}}";

/// The ARNs of the roles in `aws-auth`, as one group sees them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Mapped {
    /// The roles that have an entry.
    pub present: Names,
    /// The roles that another group relies on.
    pub claimed: Names,
    /// The roles that this group relies on.
    pub own: Names,
}

/// A group's request to add or to give up the entry of one role.
#[derive(Debug, Clone)]
pub struct Claim {
    /// The group.
    pub owner: String,
    /// The role's ARN.
    pub role: String,
    /// The Kubernetes groups of its nodes. Without them, the group no longer needs the entry.
    pub groups: Option<Vec<String>>,
    /// True if the entry stays when the group gives it up, because something outside rollbook has come to rely on it.
    pub keeps_entry: bool,
}

/// Reads the ConfigMap, which is null if there is none.
pub fn read(map: &Value, owner: &str) -> Result<Mapped, String> {
    let claims = claims(map)?;
    let own = claims.iter().filter(|(_, owners)| owners.contains(owner)).map(|(role, _)| role.clone());
    let entries = entries(text(map))?;
    Ok(Mapped {
        present: entries.iter().filter_map(|entry| entry["rolearn"].as_str()).map(Into::into).collect(),
        own: own.collect(),
        claimed: claims
            .iter()
            .filter(|(_, owners)| owners.iter().any(|it| it != owner))
            .map(|(role, _)| role.clone())
            .collect(),
    })
}

/// The ConfigMap's fields that a claim changes, if it changes any.
pub fn revise(
    map: &Value,
    Claim { owner, role, groups, keeps_entry }: &Claim,
) -> Result<Option<Value>, String> {
    let (before, old_claims) = (entries(text(map))?, claims(map)?);
    let (mut after, mut claims) = (before.clone(), old_claims.clone());
    let is_for_role = |entry: &Value| entry["rolearn"] == role.as_str();
    let mut edited = text(map).to_owned();
    match (groups, before.iter().find(|entry| is_for_role(entry))) {
        (Some(_), Some(_)) => claims.get_mut(role).into_iter().for_each(|it| _ = it.insert(owner.clone())),
        (Some(groups), None) => {
            let entry = json!({"rolearn": role, "username": USERNAME, "groups": groups});
            edited += if edited.is_empty() || edited.ends_with('\n') { "" } else { "\n" };
            edited += &block(&entry);
            after.push(entry);
            claims.entry(role.clone()).or_default().insert(owner.clone());
        }
        (None, entry) => {
            if claims.get_mut(role).is_some_and(|owners| owners.remove(owner) && owners.is_empty()) {
                claims.remove(role);
                if !keeps_entry {
                    after.retain(|entry| !is_for_role(entry));
                    edited = entry.map_or(edited.clone(), |entry| edited.replace(&block(entry), ""));
                }
            }
        }
    }
    if (&after, &claims) == (&before, &old_claims) {
        return Ok(None);
    }
    // Editing the text keeps the layout and comments of other entries. The list is only rewritten if the edit gives a
    // wrong result.
    if after.is_empty() || entries(&edited).ok().as_ref() != Some(&after) {
        edited = if after.is_empty() { "[]\n".into() } else { after.iter().map(block).collect() };
    }
    let claims = (!claims.is_empty()).then(|| json!(claims).to_string());
    Ok(Some(json!({"metadata": {"annotations": {CLAIMS: claims}}, "data": {"mapRoles": edited}})))
}

fn text(map: &Value) -> &str {
    map["data"]["mapRoles"].as_str().unwrap_or_default()
}

fn claims(map: &Value) -> Result<BTreeMap<String, Names>, String> {
    serde_json::from_str(map["metadata"]["annotations"][CLAIMS].as_str().unwrap_or("{}"))
        .map_err(|error| format!("the annotation {CLAIMS} of {NAME} cannot be read: {error}"))
}

fn entries(text: &str) -> Result<Vec<Value>, String> {
    match yaml::parse_text(text).as_deref() {
        Ok([]) => Ok(Vec::new()),
        Ok([list]) if list.is_null() => Ok(Vec::new()),
        Ok([Node { content: Content::List(items), .. }]) if items.iter().all(|it| it.entries().is_some()) => {
            Ok(items.iter().map(value).collect())
        }
        Ok(_) => Err(format!("mapRoles in {NAME} is not a list of maps")),
        Err(problem) => Err(format!("mapRoles in {NAME} cannot be read: {}", problem.message)),
    }
}

fn value(node: &Node) -> Value {
    match &node.content {
        _ if node.is_null() => Value::Null,
        Content::Scalar(text, _) => text.as_ref().into(),
        Content::List(items) => items.iter().map(value).collect(),
        Content::Map(entries) => entries.iter().map(|it| (it.key.to_string(), value(&it.value))).collect(),
    }
}

/// Formats an entry as an item of a YAML list. Values are written as JSON, which is valid YAML and has simpler
/// quoting.
fn block(entry: &Value) -> String {
    let line = |(key, value): (&String, &Value)| {
        let is_plain = key.chars().all(|c| c.is_ascii_alphabetic());
        if is_plain { format!("{key}: {value}\n") } else { format!("{}: {value}\n", json!(key)) }
    };
    let lines: Vec<String> = entry.as_object().into_iter().flatten().map(line).collect();
    if lines.is_empty() { "- {}\n".into() } else { format!("- {}", lines.join("  ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THEIRS: &str = "# the operators\n- rolearn: admin\n  groups:\n    - system:masters\n";

    fn holding(roles: &str) -> Value {
        json!({"data": {"mapRoles": roles}})
    }

    fn claim(map: &Value, owner: &str, role: &str, is_wanted: bool) -> Value {
        let groups = is_wanted.then(|| vec!["system:nodes".into()]);
        revise(map, &Claim { owner: owner.into(), role: role.into(), groups, keeps_entry: false })
            .unwrap()
            .unwrap_or(map.clone())
    }

    #[test]
    fn an_entry_goes_with_the_last_group_that_relies_on_it_and_leaves_the_text_as_it_was() {
        let both = claim(&claim(&holding(THEIRS), "web", "node", true), "db", "node", true);
        let one = claim(&both, "web", "node", false);
        assert_eq!(read(&one, "db").unwrap().present, ["admin", "node"].map(String::from).into());
        assert_eq!(text(&claim(&one, "db", "node", false)), THEIRS);
    }

    #[test]
    fn an_entry_that_somebody_else_added_stays() {
        let claimed = claim(&holding(THEIRS), "web", "admin", true);
        assert_eq!(claim(&claimed, "web", "admin", false), holding(THEIRS));
    }

    #[test]
    fn a_list_in_any_layout_takes_an_entry_and_what_is_no_list_is_refused() {
        for (roles, count) in [("", 1), ("[]", 1), (r#"[{"rolearn": "a"}]"#, 2), ("  - rolearn: a", 2)] {
            assert_eq!(
                read(&claim(&holding(roles), "web", "node", true), "web").unwrap().present.len(),
                count
            );
        }
        for roles in ["rolearn: a", "- a", "- {"] {
            assert!(read(&holding(roles), "web").is_err(), "{roles}");
        }
    }
}
