//! instance-manager's vectors, played against a whole run.

use std::{collections::BTreeSet, io, path::Path};

use rollbook_engine::{Actor, Core, Ending, Intent, Moment, Time, Workflow, internal::CoreExt};
use serde_json::{Value, json};

use super::{
    resources::{AwsOperation, AwsRequest, Capacity, Discovery, ManagedKind, Names, Owner, ScalingInstance},
    rules::{CLUSTER_TAG, NAME_TAG, NAMESPACE_TAG},
};
use crate::{
    definition::Definition,
    effect::{EffectRequest, Outcome, Output, Request, Target, Work},
    kinds::Body,
    load::{Files, load},
    members::{self, Shape},
    provider::Tags,
    run::{Context, Run, Submission},
};

fn vectors(group: &str) -> Vec<Value> {
    let mut all: Value = serde_json::from_str(include_str!("vectors.json")).unwrap();
    serde_json::from_value(all[group].take()).unwrap()
}

struct Only(String);

impl Files for Only {
    fn read(&self, _: &Path) -> io::Result<Vec<u8>> {
        Ok(self.0.clone().into())
    }
}

fn definition(namespace: &str, name: &str, max_unavailable: &Value) -> Definition {
    let configuration = json!({
        "clusterName": "prod", "subnets": ["a"], "securityGroups": ["b"], "instanceType": "m5.large", "image": "latest",
    });
    let group = json!({
        "apiVersion": "instancemgr.keikoproj.io/v1alpha1",
        "kind": "InstanceGroup",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "provisioner": "eks",
            "strategy": {"rollingUpdate": {"maxUnavailable": max_unavailable}},
            "eks": {"minSize": 1, "maxSize": 9, "configuration": configuration},
        },
    });
    load(Path::new("group.yaml"), &[], &[], &Only(group.to_string())).unwrap()
}

fn owner(namespace: &str, name: &str) -> Owner {
    let Body::Provisioning(group) = definition(namespace, name, &json!(1)).body else { unreachable!() };
    Owner::of(&group)
}

/// The output of a survey that finds a scaling group on another launch template, and a kubeconfig if asked to.
fn surveyed(instances: usize, desired: usize, has_cluster: bool) -> Outcome {
    let settings = json!({"sizes": [1, 9], "subnets": [], "launch": {}, "tags": {}, "trial": "never"});
    let mut survey =
        json!(Discovery { cluster_uid: has_cluster.then(|| "uid".into()), ..Discovery::default() });
    survey["group"]["own"] = json!(["web", {
        "settings": settings, "desired": desired, "processes": [], "metrics": [], "hooks": {},
        "launches": {"old:1": instances}, "warm_launches": [],
    }]);
    Outcome::Done(Output { stdout: survey.to_string(), ..Output::default() })
}

/// A scaling group that launches no replacement.
struct Frozen {
    capacity: Capacity,
    outdated: Names,
    terminated: Vec<String>,
}

impl Frozen {
    fn new(input: &Value) -> Self {
        let ids = |field: &str| serde_json::from_value::<Names>(input[field].clone()).unwrap();
        let instance = |id: String| ScalingInstance {
            flaw: (!ids("ready").contains(&id)).then(|| "not ready".into()),
            id,
            weight: 1,
            zone: String::new(),
            node: None,
        };
        let (desired, instances) =
            (input["desired"].as_u64().unwrap() as usize, ids("instances").into_iter().map(instance));
        Self {
            capacity: Capacity {
                desired,
                instances: instances.collect(),
                launch_error: None,
                is_launch_suspended: false,
            },
            outdated: ids("outdated"),
            terminated: Vec::new(),
        }
    }

    fn asked(request: &Request) -> &AwsRequest {
        let Target::Provisioning(asked) = &request.target else { unreachable!() };
        asked
    }

    fn poll(&self, request: &Request) -> Result<(), String> {
        let asked = Self::asked(request);
        match &asked.operation {
            AwsOperation::Room(_, budget) => self.capacity.has_room(&self.outdated, *budget),
            AwsOperation::Health(_) => {
                self.capacity.health(asked.instance.as_ref().unwrap(), asked.replacement.as_ref())
            }
            _ => self.capacity.is_ready(),
        }
    }

    /// Gives nothing for work that would go on waiting.
    fn perform(&mut self, work: Work) -> Option<Outcome> {
        let done = Outcome::Done(Output::default());
        match work {
            Work::Read(_) | Work::Probe(_) | Work::Fetch(_) => {
                Some(surveyed(self.capacity.instances.len(), self.capacity.desired, false))
            }
            Work::List(..) => {
                let listing = self.capacity.members(&self.outdated).to_string();
                Some(Outcome::Listed(members::parse(listing.as_bytes(), &Shape::default()).unwrap()))
            }
            Work::Gate(gate) => self.poll(&gate.poll).ok().map(|()| done),
            Work::HealthCheck(survey) => survey.until_recovery.is_none().then(|| {
                let down =
                    |(id, poll): (String, Result<Request, _>)| Some((id, self.poll(&poll.unwrap()).err()?));
                Outcome::HealthChecked(survey.polls.into_iter().filter_map(down).collect())
            }),
            Work::Change(request) => {
                let id = Self::asked(&request).instance.clone();
                self.capacity.instances.retain(|instance| Some(&instance.id) != id.as_ref());
                self.terminated.extend(id);
                Some(done)
            }
            Work::Settled(outcome) => Some(outcome),
        }
    }

    /// Runs until nothing more happens, and says whether the run has ended.
    fn play(&mut self, definition: Definition) -> bool {
        let submission = Submission::new("job".into(), "uid".into(), definition, ".".into());
        let (now, context) = (Time::default(), Context::default());
        let actor = Actor::new("test".into(), None);
        let mut core = Core::<Run>::create(submission.into(), actor, now).unwrap();
        core.attach("site".into(), &context, now).unwrap();
        loop {
            core.advance(Moment { now, leaving: false }).unwrap();
            core.take_batch();
            let ended = core.open().clone().into_iter().find_map(|(at, open)| {
                let ending = match (open.intent, core.state().effect(&at, &context)) {
                    (Intent::Effect, Some(EffectRequest::One(effect))) => {
                        Ending::Outcome(self.perform(effect.work)?)
                    }
                    (_, Some(EffectRequest::Permits(request))) => {
                        Ending::Outcome(crate::run::tests::alone(&request))
                    }
                    _ => Ending::Locked { memo: None },
                };
                Some((at, open.seq, ending))
            });
            let Some((at, seq, ending)) = ended else { return core.state().is_finished() };
            core.conclude(&at, seq, &ending, now).unwrap();
        }
    }
}

#[test]
fn a_rollout_takes_the_batches_of_the_vectors_and_never_a_ready_instance_past_the_budget() {
    for vector in vectors("rolling_step") {
        let mut group = Frozen::new(&vector["input"]);
        let done = group.play(definition("shop", "web", &vector["input"]["maxUnavailable"]));
        // With more nodes down than the budget allows, the check may be at fault, so unlike upstream a person is asked.
        let expected = match vector["name"].as_str() {
            Some("replacement not ready" | "no node ready") => &json!({"done": false, "terminated": []}),
            _ => &vector["expected"],
        };
        assert_eq!(&json!({"done": done, "terminated": group.terminated}), expected, "{}", vector["name"]);
    }
}

#[test]
fn a_share_of_the_instances_rounds_up() {
    let ids = ["i-1", "i-2", "i-3"];
    let mut group = Frozen::new(&json!({"instances": ids, "ready": ids, "outdated": ids, "desired": 3}));
    group.play(definition("shop", "web", &json!("34%")));
    assert_eq!(group.terminated, ["i-1", "i-2"]);
}

#[test]
fn a_scaling_group_is_found_only_if_it_has_all_the_tags_itself() {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    for vector in vectors("find_scaling_group") {
        let tagged = |group: &Value| {
            let tags = [
                (CLUSTER_TAG, "prod".into()),
                (NAMESPACE_TAG, text(&group["namespace"])),
                (NAME_TAG, text(&group["name"])),
            ];
            (text(&group["id"]), Tags::from(tags.map(|(key, value)| (key.to_owned(), value))), ())
        };
        let input = &vector["input"];
        let groups = input["groups"].as_array().unwrap().iter().map(tagged).collect();
        let found = owner(&text(&input["namespace"]), &text(&input["name"])).sort(groups).unwrap();
        let expected =
            if vector["upstream_defect"].is_null() { &vector["expected"]["found"] } else { &Value::Null };
        assert_eq!(&json!(found.own.map(|(id, ())| id)), expected);
    }
}

#[test]
fn each_group_has_a_short_name_that_no_other_has_even_in_another_region() {
    let long = "n".repeat(60);
    let owners =
        [("a-b", "c"), ("a", "b-c"), (&*long, "x"), (&*long, "y")].map(|(space, name)| owner(space, name));
    let regional = ["eu-west-1", "us-east-1"].map(|region| owners[0].in_region(region));
    let names: Vec<Vec<String>> = owners.iter().chain(&regional).map(|owner| owner.names(None)).collect();
    assert!(names.iter().flatten().all(|name| name.len() <= 63));
    assert_eq!(names.iter().map(|names| names.last()).collect::<BTreeSet<_>>().len(), 6);
}

#[test]
fn a_fargate_profile_never_has_the_prefix_that_eks_reserves() {
    let owner = Owner { cluster: "eks-prod".into(), ..owner("shop", "web") };
    let names = owner.names(Some(ManagedKind::FargateProfile));
    assert_eq!(names[0], "fp-eks-prod-shop-web");
    assert!(names.iter().all(|name| !name.starts_with("eks-")));
}
