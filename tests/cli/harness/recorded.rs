//! The stores in `tests/stores`, which earlier versions wrote. Its README says how to add to them.

use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
};

use super::{Bed, CHECKOUT, text};

/// Copies a file or a folder, if it is there.
fn copy(from: &Path, to: &Path) {
    if let Ok(entries) = fs::read_dir(from) {
        entries
            .map(|entry| entry.unwrap().file_name())
            .for_each(|name| copy(&from.join(&name), &to.join(name)));
    } else if from.exists() {
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(from, to).unwrap();
    }
}

/// Each event of each run, without the words, which may change.
fn outline(bed: &Bed) -> String {
    let runs = bed.json("list --all");
    let events = runs.as_array().unwrap().iter().rev().flat_map(|run| {
        let id = text(&run["id"]).to_owned();
        bed.ok(&format!("history {id} --json")).json_lines().into_iter().map(move |event| {
            let fields = ["time", "type", "step", "member"].map(|name| event[name].as_str().unwrap_or("-"));
            format!("{id} {} {}\n", event["seq"], fields.join(" "))
        })
    });
    events.collect()
}

/// Has `finish` carry on from each recorded store of a kind, in a world that `make` sets up.
///
/// `files` are the parts of the world that are recorded with the store. With `ROLLBOOK_RECORD` naming a
/// folder, it records there what `begin` leaves, and finishes nothing.
pub fn from_recorded<W: Deref<Target = Bed>>(
    kind: &str,
    files: &[&str],
    make: impl Fn(usize) -> W,
    begin: impl FnOnce(&W),
    finish: impl Fn(&W),
) {
    if let Some(folder) = std::env::var_os("ROLLBOOK_RECORD") {
        let (world, folder) = (make(0), PathBuf::from(folder).join(kind));
        begin(&world);
        world.kill_everything();
        let history = outline(&world);
        drop(fs::remove_dir_all(&folder));
        for name in ["store/manifest", "store/log"].iter().chain(files) {
            copy(&world.path(name), &folder.join(name));
        }
        return fs::write(folder.join("history"), history).unwrap();
    }
    let versions = fs::read_dir(format!("{CHECKOUT}/tests/stores")).unwrap();
    let recorded: Vec<_> =
        versions.map(|it| it.unwrap().path().join(kind)).filter(|it| it.exists()).collect();
    assert!(!recorded.is_empty(), "no store of {kind} is recorded");
    for (number, folder) in recorded.iter().enumerate() {
        let world = make(number);
        copy(folder, &world.path(""));
        assert_eq!(outline(&world), world.read("history"), "{}", folder.display());
        finish(&world);
        world.ok("store check");
    }
}
