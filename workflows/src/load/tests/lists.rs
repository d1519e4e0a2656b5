//! What a definition demands of its list of members.

use super::{MAIN, load_all, refused::assert_refused, workflow};
use crate::{
    kinds::Body,
    members::{self, Shape, Source},
};

const DEVICES: (&str, &str) = ("ops/devices.csv", "Name,ID,Rack\nweb-1,182,7\nweb-2,183,8\n");

fn over_devices(rest: &str) -> String {
    format!("kind: rolling-update\nsecrets: [TOKEN]\nmembers: {{file: devices.csv}}\n{rest}")
}

/// The ids that a run finds when its source prints `text`.
fn listed(source: &Source, text: &str) -> Result<Vec<String>, String> {
    let Source::Live { shape, .. } = source else { panic!("{source:?} is not read as the run goes") };
    // A run reads the shape back from the store.
    let shape: Shape = serde_json::from_value(serde_json::to_value(shape).unwrap()).unwrap();
    let members = members::parse(text.as_bytes(), &shape).map_err(|error| error.to_string())?;
    Ok(members.into_iter().map(|member| member.id).collect())
}

#[test]
fn a_sync_reads_its_file_by_the_extension() {
    let sync = "kind: enrollment-sync\nmembers: {file: hosts.ini}\ntarget: {commands: {list: a, create: b, destroy: c}}";
    let hosts = "; our web hosts\nweb1\nweb2\n";
    let Body::Sync(sync) = load_all(&[(MAIN, sync), ("ops/hosts.ini", hosts)], &[]).unwrap().body else {
        panic!()
    };
    assert_eq!(listed(&sync.members, hosts).unwrap(), ["web1", "web2"]);
}

#[test]
fn a_step_that_would_connect_to_a_number_is_refused() {
    for rest in [
        "each: [{ssh: §x}]",
        "each: [{ssh: x, host: §'root@{{ member.id }}'}]",
        "each: [{http: §'http://{{ member.id }}:80/{{ member.name }}?t={{ secrets.TOKEN }}'}]",
        "each: [{run: x}]\nhealth: {tcp: §'{{ member.id }}:{{ member.rack }}'}",
        "each: [{use: child}]\n---\n{kind: workflow, name: child, steps: [{ssh: §x}]}",
    ] {
        let message = "the `id` of the member `182`, but `182` is a number";
        assert_refused(&[(MAIN, &over_devices(rest)), DEVICES], &[], message, "`id: name`");
    }
    let by_rack = over_devices("each: [{ssh: x}]\nssh: {host: §'{{ member.rack }}'}");
    assert_refused(&[(MAIN, &by_rack), DEVICES], &[], "the `rack` of the member `182`, but `7`", "the field");
    for steps in ["[{ssh: x, host: §'10.1'}]", "[{http: §'http://{{ params.wait }}/'}]"] {
        assert_refused(&[(MAIN, &workflow(steps))], &[], "is a number", "its full address");
    }
}

#[test]
fn a_number_may_be_an_id_or_a_part_of_a_host() {
    for rest in [
        "each: [{run: x}]",
        "each: [{ssh: x, host: '{{ member.name }}'}]",
        "each: [{ssh: x, host: 'vm-{{ member.id }}'}]",
        "each: [{ssh: x, host: '10.0.{{ member.rack }}.{{ member.id }}'}]",
        "each: [{ssh: x, host: '{{ member.id if member.name == \"x\" else member.name }}'}]",
        "each: [{ssh: x, if: 'member.name == \"db\"'}]",
        "each: [{http: 'http://netbox/devices/{{ member.id }}'}]",
    ] {
        load_all(&[(MAIN, &over_devices(rest)), DEVICES], &[]).expect(rest);
    }
}

#[test]
fn a_listing_is_refused_whole_if_a_step_would_connect_to_a_number_in_it() {
    let update = "kind: rolling-update\nmembers: {run: list}\neach: [{run: drain}, {ssh: x}]";
    let Body::InPlace(update) = load_all(&[(MAIN, update)], &[]).unwrap().body else { panic!() };
    assert_eq!(listed(&update.members, "web-1\n10.0.0.2").unwrap(), ["web-1", "10.0.0.2"]);
    let error = listed(&update.members, "web-1\n183").unwrap_err();
    assert!(error.starts_with("a step connects to the `id` of the member `183`"), "{error}");
}
