//! The name of a snapshot's layout, which the build script derives from the sources.

use rollbook_engine::Workflow;
use rollbook_workflows::run::Run;

#[path = "../build.rs"]
#[allow(dead_code, reason = "only the hash is tested")]
mod build_script;

#[test]
fn the_layout_name_changes_with_any_source_file_and_so_with_the_state() {
    let sources = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    assert!(Run::LAYOUT.ends_with(&format!("{:016x}", build_script::hash_of(&sources).unwrap())));

    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("kind")).unwrap();
    let hash_with = |state: &str| {
        std::fs::write(folder.path().join("kind/machine.rs"), state).unwrap();
        build_script::hash_of(folder.path()).unwrap()
    };
    assert_eq!(hash_with("struct State { a: u8 }"), hash_with("struct State { a: u8 }"));
    assert_ne!(hash_with("struct State { a: u8 }"), hash_with("struct State { a: u8, b: u8 }"));
}
