//! How often `worse_than_rest` raises a false alarm, and how often it catches a doubling. `docs/reference/waves-and-guards.md` has the figures.

use std::f64::consts::TAU;

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::guards::comparison::{change, compare};

const HOSTS: usize = 50;
/// The running totals of `waves: [1, 10%, 50%]`. The last wave has nothing to be compared with.
const WAVES: [usize; 3] = [1, 5, 25];
const MARGIN: f64 = 0.2;

/// Times, in samples of 15 seconds.
const BAKE: usize = 60;
const UPDATE_AND_WARM_UP: usize = 20;
const DAY: f64 = 5760.0;
const SAMPLES: usize = BAKE + WAVES.len() * (UPDATE_AND_WARM_UP + BAKE);

/// The noise of a sample, as a standard deviation of its log, and its correlation with the sample before.
const NOISES: [(f64, f64); 3] = [(0.1, 0.8), (0.2, 0.9), (0.3, 0.95)];

fn normal(rng: &mut Xoshiro256PlusPlus) -> f64 {
    (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt() * (TAU * rng.random::<f64>()).cos()
}

/// Hosts differ in their level and in how noisy they are, and all go through a daily swing of 50% either way.
fn fleet(rng: &mut Xoshiro256PlusPlus, (noise, correlation): (f64, f64)) -> Vec<Vec<f64>> {
    let start = DAY * rng.random::<f64>();
    let swing =
        Vec::from_iter((0..SAMPLES).map(|time| 1.0 + 0.5 * (TAU * (start + time as f64) / DAY).sin()));
    let host = |_| {
        let (level, noise) = ((0.5 * normal(rng)).exp(), noise * rng.random_range(0.75..1.25));
        let (mut drift, innovation) = (normal(rng), (1.0 - correlation * correlation).sqrt());
        let sample = |swing: &f64| {
            drift = correlation * drift + innovation * normal(rng);
            level * swing * (noise * drift).exp()
        };
        swing.iter().map(sample).collect()
    };
    (0..HOSTS).map(host).collect()
}

/// The first wave in which the guard trips for a good release, and for one that doubles the values.
fn trips(fleet: &[Vec<f64>]) -> [Option<usize>; 2] {
    let (mut trips, mut updated) = ([None; 2], 0);
    for (wave, total) in WAVES.into_iter().enumerate() {
        let began = BAKE + wave * (UPDATE_AND_WARM_UP + BAKE);
        let warm = began + UPDATE_AND_WARM_UP;
        for now in [1, 2, 3].map(|third| warm + BAKE * third / 3) {
            let of_host =
                |samples: &Vec<f64>| change(&samples[began - BAKE..began], &samples[warm..now]).unwrap();
            let changes = Vec::from_iter(fleet[updated..].iter().map(of_host));
            let (of_wave, of_rest) = changes.split_at(total - updated);
            for (trip, factor) in trips.iter_mut().zip([1.0_f64, 2.0]) {
                let of_wave = Vec::from_iter(of_wave.iter().map(|change| change + factor.ln()));
                *trip = trip.or(compare(&of_wave, of_rest, MARGIN, false).is_worse.then_some(wave));
            }
        }
        updated = total;
    }
    trips
}

#[test]
#[ignore = "simulates 15,000 rollouts, which takes a minute"]
fn at_most_one_good_release_in_a_hundred_is_stopped_and_a_doubling_is_caught() {
    const ROLLOUTS: usize = 5000;
    for (noise, seed) in NOISES.into_iter().zip(0..) {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let trips = Vec::from_iter((0..ROLLOUTS).map(|_| trips(&fleet(&mut rng, noise))));
        let percent = |release: usize, by_wave: usize| {
            let stopped = trips.iter().filter(|trips| trips[release].is_some_and(|wave| wave <= by_wave));
            100.0 * stopped.count() as f64 / ROLLOUTS as f64
        };
        let (false_alarms, caught) = (percent(0, WAVES.len()), [0, 1, 2].map(|wave| percent(1, wave)));
        println!(
            "noise and correlation {noise:?}: {false_alarms}% false alarms; caught by each wave: {caught:?}%"
        );
        assert!(false_alarms <= 1.0 && caught[2] >= 95.0);
    }
}
