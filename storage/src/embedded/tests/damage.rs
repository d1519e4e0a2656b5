//! Flipped bytes and missing files: nothing panics, and nothing is lost in silence.

use std::fs;
use std::path::{Path, PathBuf};

use rand::RngExt;

use super::for_seeds;
use super::harness::Harness;
use super::model::{self, Model};
use crate::embedded::findings::Findings;
use crate::embedded::frame::{self, Header, HeaderKind};
use crate::embedded::position::Position;
use crate::embedded::volume::Volume;
use crate::embedded::{files, limits, manifest};

const FLIPS_PER_STORE: usize = 20;

/// A closed store with several segments, which has been pruned or not.
fn store(seed: u64) -> Harness {
    let mut harness = Harness::new(seed, true);
    (0..20).for_each(|_| harness.write().unwrap());
    if harness.random.random() {
        harness.compact().unwrap();
    }
    // For some seeds, the index is left behind the log.
    harness.close();
    (0..harness.random.random_range(1..8)).for_each(|_| harness.write().unwrap());
    if harness.random.random() {
        harness.close()
    } else {
        harness.kill()
    }
    harness
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

/// Asserts that a salvage keeps every run whole or says what it has lost, and returns what it said.
fn assert_salvaged(harness: &Harness) -> Findings {
    let (findings, salvaged) = harness.salvage();
    let is_blind = findings.notes.iter().any(|note| note.contains("the index does not cover"));
    for (id, run) in &harness.model.runs {
        // The damage may have hit a trim, which brings records back.
        let (head, kept) = salvaged.runs.get(id).map_or((0, &[][..]), |kept| {
            let untrimmed = kept.records.get((run.trimmed - kept.trimmed) as usize..);
            (kept.head(), untrimmed.unwrap_or_default())
        });
        assert!(run.records.starts_with(kept), "{id} has records that were never written");
        match findings.losses.iter().find(|loss| loss.run.0 == *id) {
            Some(loss) => {
                assert_eq!(loss.kept, head);
                assert!(!loss.is_exact || loss.had == run.head(), "{id}: {findings:?}");
                assert!(loss.kept > 0 || salvaged.pruned.contains(id));
            }
            None if kept == run.records => {}
            // What is left of such a run can never be continued.
            None => {
                assert!(is_blind && salvaged.runs.get(id).is_none_or(|it| it.finished), "{id}: {findings:?}")
            }
        }
    }
    if !is_blind {
        assert_eq!(salvaged.cells, harness.model.cells);
        assert!(salvaged.pruned.is_superset(&harness.model.pruned));
        assert!(findings.losses.iter().all(|loss| loss.is_exact));
    }
    findings
}

/// Asserts that each run reads as it was written, or gives an error that names the file.
fn assert_whole_or_named(harness: &mut Harness, file: &Path, offset: usize) {
    for (id, run) in harness.model.runs.clone() {
        let error = match harness.with(|state| model::records(state, &id)) {
            Ok(records) => {
                assert_eq!(records, run.records, "{id}");
                continue;
            }
            Err(error) => error.to_string(),
        };
        assert!(error.contains(name(file)), "{error}");
        if name(file) != "manifest" {
            let named: usize =
                error.split_once("at offset ").unwrap().1.split_once(':').unwrap().0.parse().unwrap();
            assert!(named <= offset, "{error}");
        }
    }
    if let Ok(found) = harness.with(Model::of) {
        assert_eq!(found, harness.model);
    }
    harness.kill();
}

/// Flips one byte at a time, each in the store as it was.
fn flip_log(harness: &mut Harness) {
    let (good, index, spare) =
        (harness.volume.machine().clone(), harness.path("index"), harness.path("spare"));
    let contents = good.contents();
    let last = contents.keys().rfind(|path| name(path).ends_with(".log")).unwrap();
    files::copy_folder(&index, &spare).unwrap();
    for flip in 0..FLIPS_PER_STORE {
        // Most cases have no index, so that the damage must be found from the log alone.
        match flip {
            0..3 => files::remove(&index).and_then(|()| files::copy_folder(&spare, &index)).unwrap(),
            _ => harness.drop_index(),
        }
        *harness.volume.machine() = good.clone();
        let (file, bytes) = contents.iter().nth(harness.random.random_range(0..contents.len())).unwrap();
        let written = frame::without_padding(bytes).len();
        let (offset, bits) =
            (harness.random.random_range(0..written), harness.random.random_range(1..=255u8));
        harness.volume.machine().spoil(file, |bytes| bytes[offset] ^= bits);

        match harness.check() {
            Err(error) => assert!(error.to_string().contains("manifest is in format"), "{error}"),
            Ok(found) => {
                let is_named =
                    found.damage.iter().any(|it| it.file == *file && it.offset <= Some(offset as u64));
                // A damaged last seal cannot be told from one that a power cut has lost.
                assert!(
                    is_named || file == last && offset >= written - 20,
                    "{file:?} at {offset}: {found:?}"
                );
                let spoilt = harness.volume.machine().clone();
                assert_salvaged(harness);
                *harness.volume.machine() = spoilt;
            }
        }
        assert_whole_or_named(harness, file, offset);
    }
}

#[test]
fn a_thousand_flipped_bytes_in_the_log_and_manifest_are_named_and_salvaged() {
    for_seeds(50, |seed| flip_log(&mut store(seed)));
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn flipped_bytes_in_the_index_change_no_answer() {
    for_seeds(15, |seed| {
        let mut harness = store(seed);
        // This writes many bundles at many different times, so that sled has older values to fall back on.
        for _ in 0..4 {
            harness.verify().unwrap();
            for _ in 0..5 {
                (0..8).for_each(|_| harness.write().unwrap());
                harness.with(|state| state.index()).unwrap();
            }
            if harness.random.random() { harness.close() } else { harness.kill() }
        }
        let (log, model) = (harness.volume.machine().clone(), harness.model.clone());
        let (index, spare) = (harness.path("index"), harness.path("spare"));
        files::copy_folder(&index, &spare).unwrap();
        let paths = files_under(&index);
        for _ in 0..FLIPS_PER_STORE {
            files::remove(&index).and_then(|()| files::copy_folder(&spare, &index)).unwrap();
            let any = &paths[harness.random.random_range(0..paths.len())];
            let path = if harness.random.random_ratio(2, 3) { &index.join("db") } else { any };
            let mut bytes = fs::read(path).unwrap();
            // Most of sled's file is padding, and it writes from the start of each half megabyte.
            let used =
                bytes.chunks(64).enumerate().filter(|(_, chunk)| *chunk != [0; 64]).map(|(n, _)| n * 64);
            let used: Vec<_> = used.collect();
            let offset = (used[harness.random.random_range(0..used.len())]
                + harness.random.random_range(0..64))
                % bytes.len();
            bytes[offset] ^= harness.random.random_range(1..=255u8);
            fs::write(path, bytes).unwrap();

            harness.verify().unwrap();
            harness.write().unwrap();
            harness.close();
            harness.verify().unwrap();
            harness.kill();
            *harness.volume.machine() = log.clone();
            harness.model = model.clone();
        }
    });
}

#[test]
fn any_missing_or_shortened_file_is_named_and_the_rest_is_salvaged() {
    for_seeds(6, |seed| {
        let mut harness = store(seed);
        harness.verify().unwrap();
        harness.close();
        let good = harness.volume.machine().clone();
        let contents = good.contents();
        let last = contents.keys().rfind(|path| name(path).ends_with(".log")).unwrap();
        for has_index in [true, false] {
            for (file, is_missing) in contents.keys().flat_map(|file| [(file, true), (file, false)]) {
                *harness.volume.machine() = good.clone();
                match is_missing {
                    true => harness.volume.remove(file).unwrap(),
                    false => harness
                        .volume
                        .machine()
                        .spoil(file, |bytes| bytes.truncate(frame::without_padding(bytes).len() / 2)),
                }
                // Only the index can tell a last segment that was cut short from a torn write.
                if file == last && !is_missing && !has_index {
                    continue;
                }
                let error = harness.with(|_| Ok(())).unwrap_err().to_string();
                assert!(error.contains(name(file)), "{error}");
                let findings = assert_salvaged(&harness);
                assert!(findings.damage.iter().any(|damage| damage.file == *file), "{file:?}: {findings:?}");
                // Without the manifest, nothing says that a full last segment had no successor.
                let is_end_known = has_index && (contents[last].len() as u64) < limits::SEGMENT_BYTES;
                assert!(
                    name(file) != "manifest" || !is_end_known || findings.losses.is_empty(),
                    "{findings:?}"
                );
            }
            harness.drop_index();
        }
    });
}

#[test]
fn a_last_frame_that_is_whole_and_cannot_be_read_is_damage_to_a_check_as_to_an_open() {
    let mut harness = store(0);
    // Opening cuts off any padding.
    harness.verify().unwrap();
    harness.kill();
    let contents = harness.volume.machine().contents();
    let (last, bytes) = contents.iter().rfind(|(path, _)| name(path).ends_with(".log")).unwrap();
    let manifest = String::from_utf8_lossy(&contents[&last.parent().unwrap().with_file_name("manifest")]);
    let salt = manifest.lines().find_map(|line| line.strip_prefix("salt ")).unwrap().parse().unwrap();
    let segment = name(last).trim_end_matches(".log").parse().unwrap();
    let (body, at) = (b"no entry", Position { segment, offset: bytes.len() as u64 });
    let frame = [&Header::of(body).encode(HeaderKind::Frame, salt, at)[..], body].concat();
    harness.volume.machine().spoil(last, |bytes| bytes.extend(&frame));

    let found = harness.check().unwrap();
    assert!(!found.is_usable() && found.damage[0].offset == Some(at.offset), "{found:?}");
    assert_salvaged(&harness);
    assert!(harness.with(Model::of).unwrap_err().to_string().contains("the log is damaged"));
}

#[test]
fn a_newer_format_is_refused_and_left_as_it_is() {
    let mut harness = store(1);
    let path = manifest::path(&harness.path(""));
    harness.volume.machine().spoil(&path, |bytes| *bytes = b"rollbook store format 3\nanything".to_vec());
    let steps = harness.volume.machine().steps;
    for error in [harness.check().unwrap_err(), harness.write().unwrap_err()] {
        assert!(error.to_string().contains("is in format 3, and this version"), "{error}");
    }
    assert_eq!(harness.volume.machine().steps, steps);
}

#[test]
fn a_salvage_of_a_sound_store_is_a_copy() {
    for_seeds(5, |seed| {
        let harness = store(seed);
        let (findings, salvaged) = harness.salvage();
        assert!(findings.damage.is_empty() && findings.losses.is_empty(), "{findings:?}");
        assert_eq!(salvaged, harness.model);
    });
}
