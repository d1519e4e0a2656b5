//! A list of members in any format: it is refused, or its ids are filled and differ.

#![no_main]

use std::collections::HashSet;

use rollbook_workflows::members::{Shape, parse};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if rollbook_fuzz::has_large_range(bytes) {
        return;
    }
    for id in [None, Some("zone".to_owned())] {
        let mut seen = HashSet::new();
        for member in parse(bytes, &Shape { id, ..Shape::default() }).unwrap_or_default() {
            assert!(!member.id.trim().is_empty() && seen.insert(member.id));
        }
    }
});
