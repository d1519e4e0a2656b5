//! Requests to providers and flavors.

use rollbook_workflows::{
    effect::{Creation, Outcome, ProviderOperation, Request, Target, Work},
    kinds::group::{Allocation, Goal},
    members::{Member, Shape},
    provider::{Backend, Flavor, Tags},
};
use serde_json::{Value, json};

use crate::bed::*;

pub fn operation(backend: &Backend, operation: ProviderOperation) -> Request {
    request(Target::Provider(Box::new(backend.clone()), Box::new(operation)))
}

pub fn tags(pairs: &[(&str, &str)]) -> Tags {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

pub fn member(id: &str, fields: Value) -> Member {
    Member { id: id.into(), fields: serde_json::from_value(fields).unwrap() }
}

pub fn flavor(plugin: &str, properties: Value) -> Flavor {
    Flavor { plugin: plugin.into(), properties }
}

pub fn creation(key: &str, spec: Value) -> Creation {
    let tags = tags(&[("rollbook.group", "web"), ("rollbook.key", key)]);
    Creation { key: key.into(), spec, tags, logical_id: None, member: None, flavor: None }
}

pub fn destruction(id: &str) -> ProviderOperation {
    ProviderOperation::Destroy { member: member(id, json!({})), is_replaced: false }
}

pub fn validation(spec: Value, flavor: Option<Flavor>, allocation: Allocation) -> ProviderOperation {
    ProviderOperation::Validate(Goal { allocation, spec, flavor, hash: String::new() })
}

#[track_caller]
pub fn listed(outcome: Outcome) -> Vec<Member> {
    let Outcome::Listed(members) = outcome else { panic!("{outcome:?}") };
    members
}

#[track_caller]
pub fn created(outcome: Outcome) -> String {
    let Outcome::Done(output) = outcome else { panic!("{outcome:?}") };
    output.stdout.trim().into()
}

impl Bed {
    /// The request, with plugins looked for in this bed alone.
    pub fn confined(&self, mut request: Request) -> Request {
        request.env.insert("INFRAKIT_PLUGINS_DIR".into(), self.path("plugins").display().to_string());
        request.env.entry("INFRAKIT_CLIENT_TIMEOUT".into()).or_default();
        request
    }

    /// Wraps the request in the kind of work that a run would use for it.
    pub fn work(&self, request: Request) -> Work {
        let request = self.confined(request);
        match &request.target {
            Target::Provider(_, operation) if matches!(**operation, ProviderOperation::List(_)) => {
                Work::List(request, Shape::default())
            }
            Target::Provider(_, operation) if matches!(**operation, ProviderOperation::Validate(_)) => {
                Work::Read(request)
            }
            Target::FlavorHealth(..) => Work::Read(request),
            _ => Work::Change(request),
        }
    }

    pub async fn send(&self, request: Request) -> Outcome {
        self.perform(self.work(request)).await
    }

    pub async fn ask(&self, backend: &Backend, what: ProviderOperation) -> Outcome {
        self.send(operation(backend, what)).await
    }

    pub async fn list(&self, backend: &Backend) -> Vec<Member> {
        listed(self.ask(backend, ProviderOperation::List(Tags::new())).await)
    }
}
