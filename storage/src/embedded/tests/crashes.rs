//! Power cuts, kills, full disks and failed syncs.

use rand::RngExt;

use super::for_seeds;
use super::harness::Harness;
use super::model::Model;
use crate::embedded::call::{Read, Reply, Write};
use crate::embedded::entry::Origin;
use crate::embedded::limits::SEGMENT_BYTES;
use crate::{Error, Query};

/// Makes the process die within the given number of disk operations.
fn doom(harness: &mut Harness, within: u64) {
    let at = harness.volume.machine().steps + harness.random.random_range(0..within);
    harness.volume.machine().dies_at = Some(at);
}

fn until_error(harness: &mut Harness) -> Error {
    std::iter::repeat_with(|| harness.step()).find_map(Result::err).unwrap()
}

/// Asserts that a check finds no damage, that nothing is lost, and that the store goes on.
fn assert_sound(harness: &mut Harness) {
    let findings = harness.check().unwrap();
    assert!(findings.is_usable() && findings.losses.is_empty() && findings.index.is_none(), "{findings:?}");
    harness.verify().unwrap();
    harness.steps(4).unwrap();
    harness.cut_power();
    harness.verify().unwrap();
}

#[test]
fn the_log_agrees_with_the_model_through_restarts_and_prunes() {
    for_seeds(40, |seed| {
        let mut harness = Harness::new(seed, seed % 4 == 0);
        for _ in 0..8 {
            harness.steps(15).unwrap();
            match harness.random.random_range(0..4) {
                0 => harness.close(),
                1 => harness.kill(),
                _ => {}
            }
            harness.verify().unwrap();
        }
        harness.close();
        assert!(harness.check().unwrap().damage.is_empty());
        assert_sound(&mut harness);
    });
}

#[test]
fn a_thousand_power_cuts_lose_nothing_acknowledged() {
    for_seeds(200, |seed| {
        let mut harness = Harness::new(seed, seed % 16 == 0);
        for _ in 0..5 {
            // A kill leaves unsynced writes behind, on which the next process must not build.
            for is_cut in [false, true].into_iter().skip(harness.random.random_range(0..2)) {
                // A crash that comes early interrupts the recovery from the previous crash.
                let within = if harness.random.random_ratio(1, 3) { 8 } else { 60 };
                doom(&mut harness, within);
                let error = harness.verify().err().unwrap_or_else(|| until_error(&mut harness));
                assert!(harness.volume.machine().is_dead(), "{error}");
                if is_cut { harness.cut_power() } else { harness.kill() }
            }
        }
        assert_sound(&mut harness);
    });
}

#[test]
fn the_process_may_die_at_each_write_of_rolls_and_prunes() {
    let life = |harness: &mut Harness| {
        (0..14).try_for_each(|_| harness.write())?;
        harness.steps(10)?;
        harness.compact()
    };
    for_seeds(3, |seed| {
        let mut whole = Harness::new(seed, false);
        life(&mut whole).unwrap();
        let steps = whole.volume.machine().steps;
        for (at, is_cut) in (0..steps).flat_map(|at| [(at, true), (at, false)]) {
            let mut harness = Harness::new(seed, false);
            harness.volume.machine().dies_at = Some(at);
            // Deleting old segments may fail without an error being returned.
            let _ = life(&mut harness);
            assert!(harness.volume.machine().is_dead());
            if is_cut {
                harness.cut_power()
            } else {
                harness.kill()
            }
            assert_sound(&mut harness);
        }
    });
}

#[test]
fn the_power_may_go_at_each_write_of_a_recovery() {
    for_seeds(60, |seed| {
        let mut harness = Harness::new(seed, false);
        doom(&mut harness, 150);
        until_error(&mut harness);
        harness.cut_power();
        let (crashed, model, doubt) =
            (harness.volume.machine().clone(), harness.model.clone(), harness.doubt.clone());
        for at in crashed.steps.. {
            harness.kill();
            *harness.volume.machine() = crashed.clone();
            harness.model = model.clone();
            harness.doubt = doubt.clone();
            harness.volume.machine().dies_at = Some(at);
            let _ = harness.verify();
            let is_dead = harness.volume.machine().is_dead();
            harness.cut_power();
            assert_sound(&mut harness);
            if !is_dead {
                break;
            }
        }
    });
}

#[test]
fn a_read_only_state_follows_rolls_prunes_and_power_cuts_without_a_write() {
    for_seeds(100, |seed| {
        let mut harness = Harness::new(seed, false);
        harness.write().unwrap();
        let mut reader = harness.open_read_only().map_err(Error::from).unwrap();
        let mut read = |harness: &Harness| {
            let steps = harness.volume.machine().steps;
            if !reader.catch_up().map_err(Error::from).unwrap() {
                reader = harness.open_read_only().map_err(Error::from).unwrap();
            }
            let found = Model::of(&mut reader).map_err(Error::from).unwrap();
            assert_eq!(harness.volume.machine().steps, steps);
            found
        };
        for _ in 0..3 {
            for _ in 0..10 {
                harness.step().unwrap();
                assert_eq!(read(&harness), harness.model);
            }
            doom(&mut harness, 60);
            until_error(&mut harness);
            harness.cut_power();
            let before_recovery = read(&harness);
            harness.verify().unwrap();
            assert_eq!(before_recovery, harness.model);
        }
    });
}

#[test]
fn a_full_disk_refuses_writes_until_there_is_room() {
    for_seeds(150, |seed| {
        let mut harness = Harness::new(seed, seed % 16 == 0);
        harness.write().unwrap();
        for _ in 0..3 {
            let capacity = harness.volume.machine().used() + harness.random.random_range(0..3000);
            harness.volume.machine().capacity = Some(capacity);
            for _ in 0..3 {
                let error = until_error(&mut harness).to_string();
                assert!(error.starts_with("cannot ") && error.ends_with("no storage space"), "{error}");
                // A write that was refused for want of room never lands.
                harness.doubt = None;
                harness.verify().unwrap();
            }
            harness.volume.machine().capacity = None;
            if harness.random.random_ratio(1, 3) {
                harness.cut_power();
                harness.verify().unwrap();
            }
            harness.steps(3).unwrap();
        }
        harness.cut_power();
        assert_sound(&mut harness);
    });
}

#[test]
fn a_failed_sync_stops_all_writing_and_the_next_writer_loses_nothing() {
    for_seeds(300, |seed| {
        let mut harness = Harness::new(seed, false);
        harness.write().unwrap();
        harness.volume.machine().good_syncs = Some(harness.random.random_range(0..50));
        let error = until_error(&mut harness);
        assert!(error.to_string().contains("the disk failed; nothing more is written"), "{error}");

        let (steps, doubt) = (harness.volume.machine().steps, harness.doubt.clone());
        assert_eq!(harness.write(), Err(error));
        let _ = harness.compact();
        assert_eq!(harness.with(Model::of).as_ref(), Ok(&harness.model));
        assert_eq!(harness.volume.machine().steps, steps);

        harness.doubt = doubt;
        harness.kill();
        assert_sound(&mut harness);
    });
}

#[test]
fn a_prune_leaves_no_more_than_the_runs_that_are_kept() {
    for_seeds(10, |seed| {
        let mut harness = Harness::new(seed, seed == 0);
        harness.steps(150).unwrap();
        harness.compact().unwrap();
        harness.verify().unwrap();
        let contents = harness.volume.machine().contents();
        for run in &harness.model.pruned {
            let name = [&[0xa0 + run.len() as u8], run.as_bytes()].concat();
            let mentions =
                contents.values().flat_map(|bytes| bytes.windows(name.len())).filter(|it| *it == name);
            assert_eq!(mentions.count(), 1, "only the id of {run} should be left");
        }
        assert!(!harness.model.pruned.is_empty());
        assert!(contents.keys().all(|path| path.ends_with("manifest") || path.extension().unwrap() == "log"));
    });
}

#[test]
fn a_write_that_is_asked_again_after_a_prune_takes_effect_once() {
    let mut harness = Harness::new(1, false);
    while harness.model.pruned.is_empty() || harness.model.runs.is_empty() {
        harness.write().unwrap();
    }
    let send =
        Write::Send(crate::RunId(harness.model.runs.keys().next().unwrap().clone()), Default::default());
    let origin = Some(Origin { handle: 99, call: 1, oldest: 1 });
    let write = |state: &mut crate::embedded::state::State| state.write([(origin, &send)].into_iter());
    let ask = |harness: &mut Harness| match harness.with(write).unwrap().pop() {
        Some(Ok(Reply::Sent(id))) => id,
        _ => panic!("the message was not sent"),
    };
    let first = ask(&mut harness);
    harness.compact().unwrap();
    harness.kill();
    assert_eq!(ask(&mut harness), first);
}

#[test]
fn idle_restarts_write_nothing_and_read_no_more_of_a_long_log_than_of_a_short_one() {
    let mut harness = Harness::new(1, true);
    (0..300).for_each(|_| harness.write().unwrap());
    harness.close();
    let before = harness.volume.machine().clone();
    assert!(before.used() as u64 > 20 * SEGMENT_BYTES);
    for _ in 0..10 {
        let read = harness.volume.machine().bytes_read;
        harness.with(|state| state.read(&Read::List(Query::default()))).unwrap();
        harness.close();
        assert!(harness.volume.machine().bytes_read - read < 3 * SEGMENT_BYTES);
    }
    assert_eq!(harness.volume.machine().steps, before.steps);
}
