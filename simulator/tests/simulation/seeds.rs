//! Many seeds, and what they come to between them.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use rollbook_simulator::Fault;
use rollbook_workflows::run::State;

use crate::{
    scenarios::{KINDS, Kind},
    trial::Trial,
};

const SEEDS: u64 = 2000;
const THREADS: usize = 2;

/// What the seeds so far have met with.
#[derive(Default)]
struct Coverage {
    seeds: u64,
    events: usize,
    snapshots_loaded: u64,
    faults: BTreeMap<Kind, BTreeSet<Fault>>,
    signals: BTreeSet<&'static str>,
    ends: BTreeMap<Kind, BTreeSet<String>>,
    failures: BTreeMap<u64, String>,
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|error| panic!("{name}: {error}")))
}

fn play(seed: u64) -> (Trial, Result<(), String>) {
    let mut trial = Trial::new(seed);
    let result = match catch_unwind(AssertUnwindSafe(|| trial.play())) {
        Ok(result) => result.map_err(|violation| violation.to_string()),
        Err(_) => Err("it panicked".into()),
    };
    (trial, result)
}

/// Plays the seeds from `first` on, for as long as `goes_on`.
fn sweep(first: u64, goes_on: impl Fn(u64) -> bool + Sync) -> Coverage {
    let (next, coverage) = (AtomicU64::new(first), Mutex::new(Coverage::default()));
    let only = std::env::var("ROLLBOOK_SOAK_KIND").ok();
    let work = || {
        for seed in
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| goes_on(*seed))
        {
            if only.as_ref().is_some_and(|kind| *kind != format!("{:?}", Kind::of(seed))) {
                continue;
            }
            let (Trial { kind, simulation, medium, signals, .. }, result) = play(seed);
            let mut coverage = coverage.lock().unwrap();
            coverage.seeds += 1;
            coverage.events += simulation.runs().map(|run| simulation.history(run).len()).sum::<usize>();
            coverage.snapshots_loaded += medium.0.borrow().snapshots_loaded;
            coverage.faults.entry(kind).or_default().extend(simulation.faults_seen().keys());
            coverage.signals.extend(signals);
            coverage.ends.entry(kind).or_default().insert(simulation.status(0).summary.state.to_string());
            if let Err(failure) = result {
                println!("seed {seed} ({kind:?}): {}", failure.lines().next().unwrap_or_default());
                coverage.failures.insert(seed, failure);
            }
        }
    };
    std::thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(work))));
    let coverage = coverage.into_inner().unwrap();
    println!(
        "{} seeds from {first}, {} events, {} failed",
        coverage.seeds,
        coverage.events,
        coverage.failures.len()
    );
    if let Some((seed, failure)) = coverage.failures.first_key_value() {
        panic!("ROLLBOOK_TEST_SEED={seed} fails with {failure}\n{}", play(*seed).0.story());
    }
    coverage
}

#[test]
fn every_kind_keeps_its_promises_under_every_fault() {
    let (first, minutes) = (setting("ROLLBOOK_TEST_SEED"), setting("ROLLBOOK_SOAK_MINUTES"));
    if let Some(minutes) = minutes {
        let end = Instant::now() + Duration::from_secs(minutes * 60);
        return drop(sweep(first.unwrap_or(SEEDS), |_| Instant::now() < end));
    }
    if let Some(only) = first {
        return drop(sweep(only, |seed| seed == only));
    }
    let coverage = sweep(0, |seed| seed < SEEDS);

    use Fault::*;
    let everywhere = [
        Kill,
        PowerCut,
        Leave,
        CrashBeforeAppend,
        CrashAfterAppend,
        CrashInEffect,
        CrashAfterEffect,
        AppendLost,
        AppendUnanswered,
        Unknown,
        ChangeFailed,
        ReplyLate,
        ClockStepped,
    ];
    for kind in KINDS {
        let own: &[Fault] = match kind {
            Kind::Workflow => &[Collected, NeverStarted, ReplyLost, ChangeStopped, ReadFailed, SecretMissing],
            Kind::InPlace => {
                &[Collected, ReplyLost, MemberBroken, LockBusy, ReadFailed, SecretMissing, Superseded]
            }
            Kind::CrossedLocks => &[LockBusy, LockConflict],
            Kind::Group => {
                &[ListingLagged, ListingEmpty, ReplyLost, MemberBroken, ReadFailed, SecretMissing, Superseded]
            }
            Kind::Infrakit => &[ListingLagged, ListingEmpty, ReplyLost, MemberBroken, ReadFailed],
            Kind::Schedule => &[Collected, LockBusy],
            Kind::Shared => &[PollLost, PermitConflict, Inherited, MemberBroken, LockBusy],
            Kind::Sync | Kind::Destroy => &[ListingLagged, ListingEmpty, ReplyLost, ReadFailed],
            Kind::Withdrawal => &[ListingLagged, LockBusy, MemberBroken],
            Kind::NodeReplacement | Kind::NodeGroup | Kind::Provisioning => &[ReplyLost, ReadFailed],
        };
        let missing: Vec<_> =
            everywhere.iter().chain(own).filter(|it| !coverage.faults[&kind].contains(it)).collect();
        assert!(missing.is_empty(), "{kind:?} never met with {missing:?}");
    }
    for kind in [Kind::Workflow, Kind::InPlace, Kind::Group, Kind::NodeReplacement] {
        assert!(coverage.faults[&kind].contains(&NoData), "{kind:?}");
    }
    for kind in [Kind::Workflow, Kind::InPlace, Kind::Group] {
        let ends =
            [State::Cancelled, State::Failed, State::RolledBack, State::Succeeded].map(|it| it.to_string());
        assert_eq!(coverage.ends[&kind], ends.into(), "{kind:?}");
    }
    let signals = "cancel, pause, redefine, reject, release, remedy, retry, rollback, skip a member, skip a step, unpause";
    assert_eq!(Vec::from_iter(coverage.signals).join(", "), signals);
    assert!(coverage.snapshots_loaded > 100, "{}", coverage.snapshots_loaded);
}

#[test]
fn a_seed_gives_the_same_bytes_on_any_thread_and_another_seed_does_not() {
    let outcome = |seed| {
        let (trial, result) = play(seed);
        (
            trial.medium.0.borrow().runs.clone(),
            trial.simulation.faults_seen().clone(),
            trial.simulation.now(),
            result,
        )
    };
    for seed in 0..2 * KINDS.len() as u64 {
        let again = std::thread::spawn(move || outcome(seed)).join().unwrap();
        assert!(outcome(seed) == again, "seed {seed}");
        assert!(outcome(seed + KINDS.len() as u64) != again, "seed {seed}");
    }
}

#[test]
fn seeds_that_a_soak_has_failed_on_pass() {
    for seed in [
        12, 521, 740, 883, 2287, 2442, 2560, 9996, 11127, 12232, 22786, 24144, 24868, 29431, 32486, 46423,
        49176, 500421, 500465, 501426, 502648, 608026, 614710, 626349, 629062, 633606, 636336, 643577,
        645664, 687332, 693561, 695405, 727167, 733697, 738607, 762306, 872299, 903018, 925534, 926823,
        946362, 982479, 1108717, 1112994, 1115542, 1116580, 1166346, 1334001, 1380674, 1380729, 1353403,
        1375648, 2041380, 3040491, 3147520, 3153383, 3265079, 3329559, 3354350, 4236140, 4257369, 4269927,
        4333393, 9034884, 9085558, 9104980, 9115989, 9129474, 12048050, 12064369, 13006863, 13017510,
        15228599, 15408062, 15414379, 15419338, 15490753, 16236142, 17005475,
    ] {
        assert_eq!(play(seed).1, Ok(()), "seed {seed}");
    }
}
