//! Power cuts, kills, full disks and failed syncs.

use rand::RngExt;

use super::for_seeds;
use super::model::Model;
use super::rig::Rig;
use crate::embedded::call::{Read, Reply, Write};
use crate::embedded::entry::Origin;
use crate::embedded::limits::SEGMENT_BYTES;
use crate::{Error, Query};

/// Makes the process die within the given number of disk operations.
fn doom(rig: &mut Rig, within: u64) {
    let at = rig.volume.machine().steps + rig.random.random_range(0..within);
    rig.volume.machine().dies_at = Some(at);
}

fn until_error(rig: &mut Rig) -> Error {
    std::iter::repeat_with(|| rig.step()).find_map(Result::err).unwrap()
}

/// Asserts that a check finds no damage, that nothing is lost, and that the store goes on.
fn assert_sound(rig: &mut Rig) {
    let findings = rig.check().unwrap();
    assert!(findings.is_usable() && findings.losses.is_empty() && findings.index.is_none(), "{findings:?}");
    rig.verify().unwrap();
    rig.steps(4).unwrap();
    rig.cut_power();
    rig.verify().unwrap();
}

#[test]
fn the_log_agrees_with_the_model_through_restarts_and_prunes() {
    for_seeds(40, |seed| {
        let mut rig = Rig::new(seed, seed % 4 == 0);
        for _ in 0..8 {
            rig.steps(15).unwrap();
            match rig.random.random_range(0..4) {
                0 => rig.close(),
                1 => rig.kill(),
                _ => {}
            }
            rig.verify().unwrap();
        }
        rig.close();
        assert!(rig.check().unwrap().damage.is_empty());
        assert_sound(&mut rig);
    });
}

#[test]
fn a_thousand_power_cuts_lose_nothing_acknowledged() {
    for_seeds(200, |seed| {
        let mut rig = Rig::new(seed, seed % 16 == 0);
        for _ in 0..5 {
            // A kill leaves unsynced writes behind, on which the next process must not build.
            for is_cut in [false, true].into_iter().skip(rig.random.random_range(0..2)) {
                // A crash that comes early interrupts the recovery from the previous crash.
                let within = if rig.random.random_ratio(1, 3) { 8 } else { 60 };
                doom(&mut rig, within);
                let error = rig.verify().err().unwrap_or_else(|| until_error(&mut rig));
                assert!(rig.volume.machine().is_dead(), "{error}");
                if is_cut { rig.cut_power() } else { rig.kill() }
            }
        }
        assert_sound(&mut rig);
    });
}

#[test]
fn the_process_may_die_at_each_write_of_rolls_and_prunes() {
    let life = |rig: &mut Rig| {
        (0..14).try_for_each(|_| rig.write())?;
        rig.steps(10)?;
        rig.compact()
    };
    for_seeds(3, |seed| {
        let mut whole = Rig::new(seed, false);
        life(&mut whole).unwrap();
        let steps = whole.volume.machine().steps;
        for (at, is_cut) in (0..steps).flat_map(|at| [(at, true), (at, false)]) {
            let mut rig = Rig::new(seed, false);
            rig.volume.machine().dies_at = Some(at);
            // Deleting old segments may fail without an error being returned.
            let _ = life(&mut rig);
            assert!(rig.volume.machine().is_dead());
            if is_cut {
                rig.cut_power()
            } else {
                rig.kill()
            }
            assert_sound(&mut rig);
        }
    });
}

#[test]
fn the_power_may_go_at_each_write_of_a_recovery() {
    for_seeds(60, |seed| {
        let mut rig = Rig::new(seed, false);
        doom(&mut rig, 150);
        until_error(&mut rig);
        rig.cut_power();
        let (crashed, model, doubt) = (rig.volume.machine().clone(), rig.model.clone(), rig.doubt.clone());
        for at in crashed.steps.. {
            rig.kill();
            *rig.volume.machine() = crashed.clone();
            (rig.model, rig.doubt) = (model.clone(), doubt.clone());
            rig.volume.machine().dies_at = Some(at);
            let _ = rig.verify();
            let is_dead = rig.volume.machine().is_dead();
            rig.cut_power();
            assert_sound(&mut rig);
            if !is_dead {
                break;
            }
        }
    });
}

#[test]
fn a_read_only_state_follows_rolls_prunes_and_power_cuts_without_a_write() {
    for_seeds(100, |seed| {
        let mut rig = Rig::new(seed, false);
        rig.write().unwrap();
        let mut reader = rig.open_read_only().map_err(Error::from).unwrap();
        let mut read = |rig: &Rig| {
            let steps = rig.volume.machine().steps;
            if !reader.catch_up().map_err(Error::from).unwrap() {
                reader = rig.open_read_only().map_err(Error::from).unwrap();
            }
            let found = Model::of(&mut reader).map_err(Error::from).unwrap();
            assert_eq!(rig.volume.machine().steps, steps);
            found
        };
        for _ in 0..3 {
            for _ in 0..10 {
                rig.step().unwrap();
                assert_eq!(read(&rig), rig.model);
            }
            doom(&mut rig, 60);
            until_error(&mut rig);
            rig.cut_power();
            let before_recovery = read(&rig);
            rig.verify().unwrap();
            assert_eq!(before_recovery, rig.model);
        }
    });
}

#[test]
fn a_full_disk_refuses_writes_until_there_is_room() {
    for_seeds(150, |seed| {
        let mut rig = Rig::new(seed, seed % 16 == 0);
        rig.write().unwrap();
        for _ in 0..3 {
            let capacity = rig.volume.machine().used() + rig.random.random_range(0..3000);
            rig.volume.machine().capacity = Some(capacity);
            for _ in 0..3 {
                let error = until_error(&mut rig).to_string();
                assert!(error.starts_with("cannot ") && error.ends_with("no storage space"), "{error}");
                // A write that was refused for want of room never lands.
                rig.doubt = None;
                rig.verify().unwrap();
            }
            rig.volume.machine().capacity = None;
            if rig.random.random_ratio(1, 3) {
                rig.cut_power();
                rig.verify().unwrap();
            }
            rig.steps(3).unwrap();
        }
        rig.cut_power();
        assert_sound(&mut rig);
    });
}

#[test]
fn a_failed_sync_stops_all_writing_and_the_next_holder_loses_nothing() {
    for_seeds(300, |seed| {
        let mut rig = Rig::new(seed, false);
        rig.write().unwrap();
        rig.volume.machine().good_syncs = Some(rig.random.random_range(0..50));
        let error = until_error(&mut rig);
        assert!(error.to_string().contains("the disk failed; nothing more is written"), "{error}");

        let (steps, doubt) = (rig.volume.machine().steps, rig.doubt.clone());
        assert_eq!(rig.write(), Err(error));
        let _ = rig.compact();
        assert_eq!(rig.with(Model::of).as_ref(), Ok(&rig.model));
        assert_eq!(rig.volume.machine().steps, steps);

        rig.doubt = doubt;
        rig.kill();
        assert_sound(&mut rig);
    });
}

#[test]
fn a_prune_leaves_no_more_than_the_runs_that_are_kept() {
    for_seeds(10, |seed| {
        let mut rig = Rig::new(seed, seed == 0);
        rig.steps(150).unwrap();
        rig.compact().unwrap();
        rig.verify().unwrap();
        let contents = rig.volume.machine().contents();
        for run in &rig.model.pruned {
            let name = [&[0xa0 + run.len() as u8], run.as_bytes()].concat();
            let mentions =
                contents.values().flat_map(|bytes| bytes.windows(name.len())).filter(|it| *it == name);
            assert_eq!(mentions.count(), 1, "only the id of {run} should be left");
        }
        assert!(!rig.model.pruned.is_empty());
        assert!(contents.keys().all(|path| path.ends_with("manifest") || path.extension().unwrap() == "log"));
    });
}

#[test]
fn a_write_that_is_asked_again_after_a_prune_takes_effect_once() {
    let mut rig = Rig::new(1, false);
    while rig.model.pruned.is_empty() || rig.model.runs.is_empty() {
        rig.write().unwrap();
    }
    let send = Write::Send(crate::RunId(rig.model.runs.keys().next().unwrap().clone()), Default::default());
    let origin = Some(Origin { handle: 99, call: 1, oldest: 1 });
    let ask =
        |rig: &mut Rig| match rig.with(|state| state.write([(origin, &send)].into_iter())).unwrap().pop() {
            Some(Ok(Reply::Sent(id))) => id,
            _ => panic!("the message was not sent"),
        };
    let first = ask(&mut rig);
    rig.compact().unwrap();
    rig.kill();
    assert_eq!(ask(&mut rig), first);
}

#[test]
fn idle_restarts_write_nothing_and_read_no_more_of_a_long_log_than_of_a_short_one() {
    let mut rig = Rig::new(1, true);
    (0..300).for_each(|_| rig.write().unwrap());
    rig.close();
    let before = rig.volume.machine().clone();
    assert!(before.used() as u64 > 20 * SEGMENT_BYTES);
    for _ in 0..10 {
        let read = rig.volume.machine().bytes_read;
        rig.with(|state| state.read(&Read::List(Query::default()))).unwrap();
        rig.close();
        assert!(rig.volume.machine().bytes_read - read < 3 * SEGMENT_BYTES);
    }
    assert_eq!(rig.volume.machine().steps, before.steps);
}
