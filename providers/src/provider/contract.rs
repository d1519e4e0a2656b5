//! The trait that every provider implements, and the member that a provider is asked to create.

use rollbook_workflows::members::variable_name;

use crate::prelude::*;

/// The result of a provider call. An error is the report of any end other than success.
pub type Result<T, E = Report> = std::result::Result<T, E>;

/// Lists, creates and destroys instances or entries.
///
/// Each method is one attempt. The run does the lookups by key, the retries and the waits for consistency. A
/// change ends as `Failed` only when it is known to be over, and as `Unknown` when it was sent and may have
/// happened, or may still happen.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Checks a spec before anything is made from it.
    async fn validate(&self, _spec: &Value) -> Result<()> {
        Ok(())
    }

    /// Returns at least the members that have all of `tags`. Fails rather than return a list that may be
    /// partial.
    async fn list(&self, tags: &Tags) -> Result<Vec<Member>>;

    /// Creates a member, and returns its id as standard output.
    async fn create(&self, new: &NewMember<'_>) -> Result<Output>;

    /// Destroys a member. If the provider can tell that the member is gone already, that is a success.
    async fn destroy(&self, member: &Member, is_replaced: bool) -> Result<Output>;

    /// Adds tags to a member.
    async fn label(&self, id: &str, _tags: &Tags) -> Result<()> {
        Err(End::failed(format!("this provider cannot change the tags of `{id}`")).into())
    }
}

/// The member to create, after the group's flavor has prepared it.
pub struct NewMember<'a> {
    pub key: &'a str,
    pub spec: Value,
    pub tags: Tags,
    pub logical_id: Option<String>,
    pub member: Option<&'a Member>,
    /// The flavor's start-up script, if there is a flavor.
    pub init: Option<String>,
    /// The flavor's `{ID, Type}` pairs.
    pub attachments: Vec<Value>,
}

impl NewMember<'_> {
    /// Describes the member in environment variables.
    pub fn variables(&self) -> Result<BTreeMap<String, String>, String> {
        let mut variables = BTreeMap::from([("SPEC".to_owned(), self.spec.to_string())]);
        for (field, value) in self.spec.as_object().into_iter().flatten() {
            let text = match value {
                Value::String(text) => text.clone(),
                Value::Null => String::new(),
                value => value.to_string(),
            };
            let name = variable_name("SPEC", field);
            if variables.insert(name.clone(), text).is_some() {
                return Err(format!("`{field}` and another field of the spec would both be {name}"));
            }
        }
        variables.extend(self.logical_id.clone().map(|id| ("MEMBER_LOGICAL_ID".to_owned(), id)));
        variables.extend(self.init.clone().map(|init| ("INIT".to_owned(), init)));
        if !self.attachments.is_empty() {
            variables.insert("ATTACHMENTS".to_owned(), json!(self.attachments).to_string());
        }
        match variables.iter().find(|(_, value)| value.contains('\0')) {
            Some((name, _)) => Err(format!("the variable {name} holds a NUL byte")),
            None => Ok(variables),
        }
    }
}
