//! A provider made of the user's own commands.

use std::collections::BTreeMap;

use async_trait::async_trait;
use rollbook_workflows::{
    definition::Command,
    effect::Output,
    limits::VARIABLE_BYTES,
    members::{Member, Shape},
    provider::Tags,
};
use serde_json::{Value, json};

use super::contract::{Answer, Blueprint, Context, Provider};
use crate::{
    command::Job,
    listing,
    report::{End, Report},
};

pub struct UserCommands<'a> {
    pub list: &'a Command,
    pub create: &'a Command,
    pub destroy: &'a Command,
    pub shape: &'a Shape,
    pub context: Context<'a>,
}

impl UserCommands<'_> {
    async fn run(&self, command: &Command, blueprint: Option<&Blueprint<'_>>) -> Answer<Report> {
        let Context { commands, effect, request, purpose, stop, .. } = self.context;
        let stdin = blueprint.map(|blueprint| format!("{}\n", input(blueprint)));
        let mut job = Job::local(command, stdin.as_deref(), request, effect, purpose).map_err(End::failed)?;
        if let Some(blueprint) = blueprint {
            job.env.extend(variables(blueprint).map_err(End::failed)?);
        }
        commands.run(Job { delegates: true, ..job }, stop).await.succeeded()
    }
}

#[async_trait]
impl Provider for UserCommands<'_> {
    async fn list(&self, _tags: &Tags) -> Answer<Vec<Member>> {
        listing::parse(self.run(self.list, None).await?, self.shape, self.context.mask).await
    }

    async fn create(&self, blueprint: &Blueprint<'_>) -> Answer<Output> {
        Ok(self.run(self.create, Some(blueprint)).await?.output)
    }

    async fn destroy(&self, _member: &Member, _is_replaced: bool) -> Answer<Output> {
        Ok(self.run(self.destroy, None).await?.output)
    }
}

fn variables(blueprint: &Blueprint) -> Result<BTreeMap<String, String>, String> {
    let tags: Vec<_> = blueprint.tags.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let mut variables = blueprint.variables()?;
    variables.insert("ROLLBOOK_TAGS".to_owned(), tags.join(","));
    variables.retain(|_, value| value.len() <= VARIABLE_BYTES);
    Ok(variables)
}

fn input(blueprint: &Blueprint) -> Value {
    let Blueprint { key, spec, tags, logical_id, member, init, attachments } = blueprint;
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
