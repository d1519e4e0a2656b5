//! A provider made of the user's own commands.

use rollbook_workflows::{definition::Command, limits::VARIABLE_BYTES, members::Shape};

use super::contract::{NewMember, Provider, Result};
use crate::{command::Job, listing, prelude::*};

pub struct UserCommands<'a> {
    pub list: &'a Command,
    pub create: &'a Command,
    pub destroy: &'a Command,
    pub shape: &'a Shape,
    pub context: Context<'a>,
}

impl UserCommands<'_> {
    async fn run(&self, command: &Command, new: Option<&NewMember<'_>>) -> Result<Report> {
        let stdin = new.map(|new| format!("{}\n", input(new)));
        let mut job = Job::local(command, stdin.as_deref(), self.context).map_err(End::failed)?;
        if let Some(new) = new {
            job.env.extend(variables(new).map_err(End::failed)?);
        }
        self.context.host.commands.run(Job { delegates: true, ..job }, self.context.stop).await.succeeded()
    }
}

#[async_trait]
impl Provider for UserCommands<'_> {
    async fn list(&self, _tags: &Tags) -> Result<Vec<Member>> {
        listing::parse(self.run(self.list, None).await?, self.shape, self.context.mask).await
    }

    async fn create(&self, new: &NewMember<'_>) -> Result<Output> {
        Ok(self.run(self.create, Some(new)).await?.output)
    }

    async fn destroy(&self, _member: &Member, _is_replaced: bool) -> Result<Output> {
        Ok(self.run(self.destroy, None).await?.output)
    }
}

fn variables(new: &NewMember) -> Result<BTreeMap<String, String>, String> {
    let tags: Vec<_> = new.tags.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let mut variables = new.variables()?;
    variables.insert("ROLLBOOK_TAGS".to_owned(), tags.join(","));
    variables.retain(|_, value| value.len() <= VARIABLE_BYTES);
    Ok(variables)
}

fn input(new: &NewMember) -> Value {
    let NewMember { key, spec, tags, logical_id, member, init, attachments } = new;
    let mut input = json!({"key": key, "spec": spec, "tags": tags});
    if let Some(id) = logical_id {
        input["logical_id"] = json!(id);
    }
    if let Some(member) = member {
        input["member"] = json!(member.fields);
        input["member"]["id"] = json!(member.id);
    }
    if let Some(init) = init {
        input["init"] = json!(init);
    }
    if !attachments.is_empty() {
        input["attachments"] = json!(attachments);
    }
    input
}
