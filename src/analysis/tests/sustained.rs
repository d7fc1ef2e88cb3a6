//! `sustained`, on seeded queues whose capacity is known.

use super::records::{analyse, answered};
use crate::random::Rng;
use crate::results::{Request, RunSpec};

/// Four slots, and replies of 200 ms on average.
const CAPACITY: f64 = 20.0;
const TRIALS: u32 = 200;

/// Poisson arrivals, served in order. A reply takes from 100 to 300 ms.
fn queue(rate: f64, arrivals: u64, seed: u32) -> Vec<Request> {
    let mut rng = Rng::named(&[&seed]);
    let mut free_at = [0.0f64; 4];
    let mut now = 0.0;
    let mut requests = Vec::new();
    for index in 0..arrivals {
        let slot = free_at.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
        let wait = (*slot - now).max(0.0);
        let service = 100.0 + rng.below(200) as f64;
        *slot = now + wait + service;
        requests.push(answered(index, now, &[wait + 20.0, wait + service]));
        now += (rng.gamma(1.0) * 1e3 / rate).round();
    }
    requests
}

fn sustained(rate: f64, requests: &[Request]) -> Option<bool> {
    let spec = RunSpec {
        open_loop: true,
        rate: Some(rate),
        streams: 4096,
        ..RunSpec::default()
    };
    analyse(spec, requests).is_sustained()
}

fn share_called_growing(load: f64, arrivals: u64) -> f64 {
    let rate = load * CAPACITY;
    let growing =
        (0..TRIALS).filter(|seed| sustained(rate, &queue(rate, arrivals, *seed)) == Some(false));
    let share = growing.count() as f64 / f64::from(TRIALS);
    println!(
        "{:.0}% of capacity, {arrivals} arrivals: {:.1}% not sustained",
        load * 100.0,
        share * 100.0
    );
    share
}

#[test]
fn a_stable_queue_is_seldom_called_growing() {
    for arrivals in [30, 600] {
        assert_eq!(share_called_growing(0.5, arrivals), 0.0);
        assert!(share_called_growing(0.8, arrivals) <= 0.03);
    }
    assert!(share_called_growing(0.9, 600) <= 0.03);
}

#[test]
fn an_overloaded_queue_is_found() {
    assert!(share_called_growing(1.1, 600) >= 0.7);
    assert!(share_called_growing(1.2, 600) >= 0.97);
    assert!(share_called_growing(2.0, 30) >= 0.8);
}

#[test]
fn a_batch_that_keeps_slowing_is_not_sustained_though_nothing_waits_for_a_slot() {
    let request = |index: u32| {
        answered(
            index.into(),
            f64::from(index) * 50.0,
            &[20.0, 200.0 + f64::from(index) * 20.0],
        )
    };
    let requests: Vec<Request> = (0..100).map(request).collect();
    assert_eq!(sustained(20.0, &requests), Some(false));
}

#[test]
fn a_run_that_ends_before_the_server_has_filled_shows_nothing() {
    let requests: Vec<Request> = (0..20)
        .map(|index| answered(index, index as f64, &[20.0, 1000.0]))
        .collect();
    assert_eq!(sustained(1000.0, &requests), None);
}
