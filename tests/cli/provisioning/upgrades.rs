//! The `crd` strategy. The tests play the other controller.

use std::sync::Once;

use super::{
    fleet::{Fleet, cluster},
    *,
};

const DEFINITION: &str = "
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: refreshes.example.com}
    spec:
      group: example.com
      scope: Namespaced
      names: {kind: Refresh, plural: refreshes}
      versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]";

/// A running fleet under the `crd` strategy with these further fields, whose `web.yaml` has the second image.
fn outdated(name: &'static str, fields: Value) -> Fleet {
    static DEFINED: Once = Once::new();
    DEFINED.call_once(|| {
        cluster().apply(DEFINITION);
        cluster().kubectl("wait crd refreshes.example.com --for condition=Established --timeout 60s");
    });
    let fleet = Fleet::new(name);
    fleet.kubectl("create role refresh --resource refreshes.example.com --verb list,watch,create,delete");
    fleet.kubectl("create rolebinding refresh --role refresh --serviceaccount rollbook:rollbook");
    fleet.edit(strategy(fields));
    fleet.start();
    fleet.use_image(1);
    fleet
}

fn strategy(fields: Value) -> Value {
    let template = "apiVersion: example.com/v1\nkind: Refresh\nmetadata: {generateName: web-, namespace: {{ .InstanceGroup.Namespace }} }\n\
                    spec: {group: {{ .InstanceGroup.Status.ActiveScalingGroupName }}, most: {{ .InstanceGroup.Spec.EKSSpec.MaxSize }} }";
    let mut crd = json!({
        "crdName": "refreshes",
        "spec": template,
        "statusJSONPath": ".status.phase",
        "statusSuccessString": "done",
        "statusFailureString": "error",
    });
    merge(&mut crd, fields);
    json!({"spec": {"strategy": {"type": "crd", "crd": crd}}})
}

impl Fleet {
    fn refreshes(&self) -> Vec<Value> {
        list(&self.cluster.get(&format!("refreshes -n {}", self.name))["items"]).to_vec()
    }

    /// Waits until there are this many resources, and gives the name of the one that has no status.
    #[track_caller]
    fn await_refresh(&self, count: usize) -> String {
        until("a submission", || self.refreshes().len() == count);
        let active = Vec::from_iter(self.refreshes().into_iter().filter(|it| it["status"].is_null()));
        assert_eq!(active.len(), 1);
        text(&active[0]["metadata"]["name"]).into()
    }

    fn end_refresh(&self, name: &str, phase: &str) {
        self.kubectl(&format!(
            "patch refresh {name} --type merge -p '{}'",
            json!({"status": {"phase": phase}})
        ));
    }

    fn replace_instances(&self) {
        for id in self.instance_ids() {
            let input = json!({"InstanceId": id, "ShouldDecrementDesiredCapacity": false});
            self.aws.ask("autoscaling", "terminate_instance_in_auto_scaling_group", input);
        }
    }
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn a_resource_is_submitted_once_through_kills_and_again_after_a_failure_within_its_bound() {
    let fleet = outdated("crd-retries", json!({"maxRetries": 1}));
    fleet.ok("plan web.yaml").says("submit a Refresh to replace 2 outdated instances");
    let engine = fleet.spawn("run web.yaml --id roll");
    let first = fleet.await_refresh(1);
    assert_eq!(fleet.refreshes()[0]["spec"], json!({"group": fleet.own(), "most": 4}));
    engine.kill();
    let engine = fleet.spawn("resume roll");
    until("the wait", || fleet.ok("logs roll").has(&format!("waiting for Refresh {first}")));
    engine.kill();
    fleet.end_refresh(&first, "Error");

    let engine = fleet.spawn("resume roll");
    let second = fleet.await_refresh(2);
    fleet.end_refresh(&second, "error");
    engine
        .exits(3)
        .says("was attempt 2 of 2")
        .says(&format!("kubectl delete refreshes {second} -n crd-retries"));
    assert_eq!((fleet.refreshes().len(), fleet.images()), (2, vec![0, 0]));

    // A success that has replaced nothing is not believed.
    fleet.kubectl(&format!("delete refresh {second}"));
    fleet.ok("retry roll");
    let engine = fleet.spawn("resume roll");
    fleet.end_refresh(&fleet.await_refresh(2), "done");
    engine.exits(3).says("reports success, but");
    fleet.replace_instances();
    fleet.ok("retry roll");
    fleet.ok("resume roll");
    assert_eq!((fleet.state("roll"), fleet.images()), ("Ready".into(), vec![1, 1]));
    assert!(!fleet.writes().iter().any(|write| write.starts_with("Terminate")));
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn an_earlier_resource_that_is_still_active_is_awaited_or_replaced() {
    let fleet = outdated("crd-policy", json!({}));
    let engine = fleet.spawn("run web.yaml --id first");
    let first = fleet.await_refresh(1);
    fleet.ok("cancel first");
    engine.exits(1);

    let engine = fleet.spawn("run web.yaml --id second");
    fleet.await_status("second", "to exist", |_| true);
    until("the wait", || fleet.ok("logs second").has(&format!("waiting for the earlier Refresh {first}")));
    assert_eq!(fleet.refreshes().len(), 1);
    fleet.ok("cancel second");
    engine.exits(1);

    fleet.edit(json!({"spec": {"strategy": {"crd": {"concurrencyPolicy": "Replace"}}}}));
    let engine = fleet.spawn("run web.yaml --id third");
    until("another resource", || {
        fleet.refreshes().first().is_some_and(|it| it["metadata"]["name"] != *first)
    });
    fleet.replace_instances();
    fleet.end_refresh(&fleet.await_refresh(1), "Done");
    engine.exits(0);
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn under_the_controller_a_corrected_image_does_not_wait_for_the_upgrade_to_the_bad_one() {
    let (fleet, arguments) = super::controller::installed("--upgrade-resource shop/refreshes.example.com");
    fleet.cluster.apply(DEFINITION);
    let _server = fleet.serve(&arguments);
    fleet.edit(strategy(json!({"concurrencyPolicy": "replace"})));
    let apply = |image| {
        fleet.use_image(image);
        fleet.apply("web.yaml");
    };
    apply(0);
    fleet.cluster.await_reason("ig web -n shop", "Ready", "");
    apply(1);
    let bad = fleet.await_refresh(1);
    apply(2);
    until("another resource", || fleet.refreshes().first().is_some_and(|it| it["metadata"]["name"] != *bad));
    fleet.replace_instances();
    fleet.end_refresh(&fleet.await_refresh(1), "done");
    fleet.cluster.await_reason("ig web -n shop", "Ready", "");
    assert_eq!(
        (fleet.images(), fleet.runs()),
        (vec![2, 2], "web succeeded, web cancelled, web succeeded".into())
    );
    assert_eq!(fleet.cluster.refused_calls(), [""; 0]);
}
