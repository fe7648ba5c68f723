// SPDX-License-Identifier: GPL-2.0

//! Seeded runs between two endpoints. [`World::play`] checks each one against the model.

use roce::{
    Event,
    Status, //
};
use sim::{
    for_each_seed,
    scenario::Path,
    Scenario,
    World, //
};

#[test]
fn a_clean_link_needs_no_recovery() {
    for_each_seed(300, |rng| {
        let scenario = Scenario::new(rng, Path::Wire);
        for end in World::play(&scenario, rng) {
            assert_eq!(end.sends.counters, Default::default());
            assert_eq!(end.receives.counters[Event::DuplicateRequest], 0);
            assert_eq!(end.receives.counters[Event::OutOfSequence], 0);
        }
    });
}

#[test]
fn the_direct_path_reads_no_clock() {
    for_each_seed(300, |rng| {
        let scenario = Scenario::new(rng, Path::Direct);
        for end in World::play(&scenario, rng) {
            assert_eq!(end.sends.counters, Default::default());
            assert_eq!(end.sends.clock_reads, 0);
        }
    });
}

#[test]
fn late_receives_cost_one_nak_each_wait_and_no_time_out() {
    for_each_seed(300, |rng| {
        let path = rng.pick(&[Path::Wire, Path::Direct]);
        let scenario = Scenario::new(rng, path).with_late_receives(rng);
        let ends = World::play(&scenario, rng);
        for (sender, receiver) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
            let counters = &sender.sends.counters;
            let refused = receiver.receives.counters[Event::OutOfBuffer];
            assert_eq!(counters[Event::RnrNak], refused);
            assert_eq!(counters[Event::AckTimeout], 0);
            assert_eq!(counters[Event::SequenceNak], 0);
        }
    });
}

#[test]
fn everything_arrives_over_a_harmful_link() {
    for_each_seed(1500, |rng| {
        let scenario = Scenario::new(rng, Path::Wire).with_harm(rng);
        World::play(&scenario, rng);
    });
}

#[test]
fn everything_arrives_despite_harm_late_receives_and_a_changing_path() {
    for_each_seed(1000, |rng| {
        let path = rng.pick(&[Path::Wire, Path::Mixed]);
        let scenario = Scenario::new(rng, path)
            .with_harm(rng)
            .with_late_receives(rng);
        World::play(&scenario, rng);
    });
}

#[test]
fn a_mistake_fails_its_own_request_and_flushes_the_rest() {
    for_each_seed(1500, |rng| {
        let path = rng.pick(&[Path::Wire, Path::Direct, Path::Mixed]);
        let mut scenario = Scenario::new(rng, path).with_mistake(rng);
        if rng.percent(50) {
            scenario = scenario.with_harm(rng).with_late_receives(rng);
        }
        World::play(&scenario, rng);
    });
}

#[test]
fn a_cut_link_ends_in_an_error() {
    for_each_seed(300, |rng| {
        let scenario = Scenario::new(rng, Path::Wire).with_harm(rng).with_cut(rng);
        let [sender, _] = World::play(&scenario, rng);
        assert!(sender.sends.completed.contains(&Status::RetryExceeded));
    });
}
