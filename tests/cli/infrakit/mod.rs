//! InfraKit's files against plugins, compared with what InfraKit itself was recorded doing.

mod enrollments;
mod groups;
mod plugins;

use std::{fs, panic};

use serde_json::Value;

use crate::harness::*;

/// Checks every vector of a section, and names all that fail. Those in `differing` must exist.
fn each_vector(section: &str, differing: &[&str], check: fn(&Value)) {
    let vectors =
        fs::read_to_string(format!("{CHECKOUT}/workflows/src/kinds/infrakit/vectors.json")).unwrap();
    let vectors = serde_json::from_str::<Value>(&vectors).unwrap()[section].take();
    let names = column(&vectors, "name");
    assert!(differing.iter().all(|name| names.contains(name)));
    let fails = |vector: &&Value| {
        let is_fault = ["quirk", "upstream_defect"].iter().any(|mark| vector.get(mark).is_some());
        assert!(
            !is_fault || differing.contains(&text(&vector["name"])),
            "{} records a fault",
            vector["name"]
        );
        panic::catch_unwind(|| check(vector)).inspect_err(|_| eprintln!("^ {}\n", vector["name"])).is_err()
    };
    let failed: Vec<_> =
        vectors.as_array().unwrap().iter().filter(fails).map(|it| text(&it["name"])).collect();
    assert!(failed.is_empty(), "{failed:#?}");
}
