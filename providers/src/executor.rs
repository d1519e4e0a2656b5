//! Joins a [`Host`] to the engine.

use std::{collections::BTreeMap, path::Path};

use async_trait::async_trait;
use rollbook_engine::runtime::Executor;
use rollbook_workflows::{
    effect::{Effect, Outcome},
    run::{Context, Run, Submission},
};
use tokio_util::sync::CancellationToken;

use crate::Host;

/// What this process adds to a run: the values of its secrets, or what it lacks.
///
/// An empty secret counts as missing, since that is how CI systems pass one that a job may not read.
pub fn context(submission: &Submission) -> Context {
    let names = &submission.definition.secrets;
    let value =
        |name: &String| Some((name.clone(), std::env::var(name).ok().filter(|value| !value.is_empty())?));
    let secrets: BTreeMap<_, _> = names.iter().filter_map(value).collect();
    let Submission { id, folder, .. } = submission;
    let lacking = match names.iter().find(|name| !secrets.contains_key(*name)) {
        Some(name) => Some(format!("the secret {name} is not set in the environment")),
        None if !Path::new(folder).is_dir() => Some(format!(
            "the folder {folder} is missing; `rollbook resume {id} --dir DIR` names a moved one"
        )),
        None => None,
    };
    Context { secrets, lacking }
}

#[async_trait]
impl Executor<Run> for Host {
    fn site(&self) -> String {
        Host::site(self).to_owned()
    }

    fn context(&self, run: &Run) -> Context {
        context(run.submission())
    }

    async fn perform(
        &self,
        ticket: &str,
        inherited: Option<&str>,
        effect: Effect,
        stop: CancellationToken,
    ) -> Outcome {
        Host::perform(self, ticket, inherited, effect, stop).await
    }

    fn forget(&self, ticket: &str) {
        Host::forget(self, ticket);
    }
}
