//! Reading an `InstanceGroup` with its defaults. Nothing here reaches AWS.

use serde_json::json;

use crate::harness::*;

/// The example's group in `group.yaml`, and its ConfigMap in `defaults.yaml` with one path misspelt.
fn bed() -> Bed {
    let example = std::fs::read_to_string(format!("{CHECKOUT}/examples/aws/instance-group.yaml")).unwrap();
    let (group, defaults) = example.split_once("---\n").unwrap();
    let bed = Bed::new();
    bed.write("group.yaml", group);
    bed.write("defaults.yaml", &defaults.replace("configuration.tags", "configuration.tagz"));
    bed
}

#[test]
fn validate_gives_the_resource_after_defaults_and_names_a_path_that_matches_no_field() {
    let bed = bed();
    let result = bed.json("validate group.yaml --with defaults.yaml");
    assert_eq!([&result["kind"], &result["name"]], ["InstanceGroup", "web"]);
    let configuration = &result["resolved"]["spec"]["eks"]["configuration"];
    assert_eq!(configuration["subnets"], json!(["private-a", "private-b"]));
    assert_eq!(configuration["labels"], json!({"team": "shop"}));
    assert!(text(&result["warnings"][0]).contains("`spec.eks.configuration.tagz` matches no field"));
    bed.ok("validate group.yaml --with defaults.yaml").says("warning:").says("tagz").says("is valid");
    bed.exits(2, "validate group.yaml").says("group.yaml:17:7").says("clusterName").says("--with");
}

#[test]
fn groups_that_are_steps_share_the_defaults_and_take_settings_as_params() {
    let bed = bed();
    bed.write("batch.yaml", &bed.read("group.yaml").replace("name: web", "name: batch"));
    bed.write(
        "job.yaml",
        "kind: workflow\nsteps: [{use: group.yaml}, {use: batch.yaml, params: {config_retention: 7}}]",
    );
    let result = bed.json("validate job.yaml --with defaults.yaml");
    let resolved = result["resolved"].to_string();
    assert_eq!(resolved.matches(r#""cluster":"prod""#).count(), 2);
    assert_eq!(resolved.matches(r#""template_versions":7"#).count(), 1);
    let misspelt = result["warnings"].as_array().unwrap().iter().filter(|it| text(it).contains("tagz"));
    assert_eq!(misspelt.count(), 1);
}
