//! A cluster that has what `rollbook manifests` prints, and the resources in it as kubectl shows them.

use std::time::Duration;

use serde_json::Value;

use super::{Bed, Cluster, within};

/// A resource may need a whole run, on a busy machine, to come to what a test waits for.
const PATIENCE: Duration = Duration::from_secs(180);

impl Cluster {
    /// Applies the manifests for these options, and gives the bed's processes their rights and no others. Returns the
    /// arguments that the workload gives `serve`.
    pub fn install(&self, bed: &Bed, options: &str) -> String {
        self.apply_strictly(&bed.ok(&format!("manifests {options}")).stdout);
        self.kubectl("wait crd --all --for condition=Established --timeout 60s");
        self.admit(bed);
        bed.set_env("KUBECONFIG", self.kubeconfig_of("rollbook-controller").to_str().unwrap());
        let workload = self.get("statefulset rollbook -n rollbook");
        let arguments = workload["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
        assert_eq!(arguments[0], "serve");
        shlex::try_join(arguments[1..].iter().map(|word| word.as_str().unwrap())).unwrap()
    }

    /// Waits until the condition `Ready` of a resource, such as `ig web -n shop`, is about its present generation and
    /// has this reason and these words. Returns the status.
    #[track_caller]
    pub fn await_reason(&self, resource: &str, reason: &str, words: &str) -> Value {
        let (mut last, mut status) = (Value::Null, Value::Null);
        within(PATIENCE, &format!("{resource} to be {reason}, with `{words}`"), || {
            let mut object = self.get(resource);
            status = object["status"].take();
            let ready = &status["conditions"][0];
            if *ready != last {
                last = ready.clone();
                eprintln!("{resource}: {ready}");
            }
            status["observedGeneration"] == object["metadata"]["generation"]
                && ready["reason"] == reason
                && ready["message"].as_str().is_some_and(|message| message.contains(words))
        });
        status
    }

    #[track_caller]
    pub fn await_gone(&self, resource: &str) {
        let get = format!("get {resource} --ignore-not-found -o name");
        within(PATIENCE, &format!("{resource} to go"), || self.kubectl(&get).is_empty());
    }

    /// How many calls rollbook has made that change something.
    pub fn writes(&self) -> usize {
        self.calls()
            .iter()
            .filter(|call| !["get", "list", "watch"].iter().any(|verb| call["verb"] == *verb))
            .count()
    }

    /// The calls that RBAC has refused, other than by an API server that had just started.
    pub fn refused_calls(&self) -> Vec<String> {
        let calls = self.calls();
        let call = |it: &Value| {
            format!("{} {} {}", it["verb"], it["objectRef"]["resource"], it["objectRef"]["subresource"])
        };
        let of = |is_refused| {
            calls.iter().filter(move |it| (it["responseStatus"]["code"] == 403) == is_refused).map(call)
        };
        let allowed = Vec::from_iter(of(false));
        of(true).filter(|refused| !allowed.contains(refused)).collect()
    }
}

impl Bed {
    /// The runs in the store, the oldest first, such as `"web succeeded, web running"`.
    pub fn runs(&self) -> String {
        let runs = self.json("list --all");
        let line = |run: &Value| format!("{} {}", super::text(&run["name"]), super::text(&run["state"]));
        Vec::from_iter(runs.as_array().unwrap().iter().rev().map(line)).join(", ")
    }
}
