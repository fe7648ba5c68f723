// SPDX-License-Identifier: GPL-2.0

//! Seeded runs between two endpoints. [`explore`] checks each one against the model.

use roce::{
    Event,
    Operation,
    Service::{
        Rc,
        Uc,
        Ud, //
    },
    Status, //
};
use sim::{
    explore,
    scenario::{
        Harm,
        Message,
        Path, //
    },
    shrink::shrink,
    Rng,
    Scenario,
    World, //
};

const PATHS: [Path; 3] = [Path::Wire, Path::Direct, Path::Mixed];

fn reliable(rng: &mut Rng, paths: &[Path]) -> Scenario {
    let path = rng.pick(paths);
    Scenario::new(rng, Rc, path)
}

fn unreliable(rng: &mut Rng, paths: &[Path]) -> Scenario {
    let (service, path) = (rng.pick(&[Uc, Uc, Ud]), rng.pick(paths));
    Scenario::new(rng, service, path)
}

#[test]
fn a_clean_link_needs_no_recovery() {
    let make = |rng: &mut Rng| reliable(rng, &[Path::Wire]).with_pauses(rng);
    explore(500, make, |_, ends| {
        for end in ends {
            assert_eq!(end.sends.counters, Default::default());
            assert_eq!(end.receives.counters[Event::DuplicateRequest], 0);
            assert_eq!(end.receives.counters[Event::OutOfSequence], 0);
        }
    });
}

#[test]
fn the_direct_path_needs_no_recovery_and_a_clock_only_for_a_long_read() {
    let make = |rng: &mut Rng| reliable(rng, &[Path::Direct]);
    explore(500, make, |scenario, ends| {
        for (flow, end) in scenario.flows.iter().zip(ends) {
            assert_eq!(end.sends.counters, Default::default());
            // The rest of a response that outlasts a run's budget is left to a later run.
            let is_long = |m: &Message| m.request.length > 5 * flow.config.mtu.bytes();
            let mut reads =
                (flow.messages.iter()).filter(|m| m.operation() == Some(Operation::Read));
            assert!(end.sends.clock_reads == 0 || reads.any(is_long));
        }
    });
}

#[test]
fn late_receives_cost_one_nak_each_wait_and_no_time_out() {
    let make = |rng: &mut Rng| reliable(rng, &[Path::Wire, Path::Direct]).with_late_receives(rng);
    explore(500, make, |_, ends| {
        for (sender, receiver) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
            let counters = &sender.sends.counters;
            let refused = receiver.receives.counters[Event::OutOfBuffer];
            assert_eq!(counters[Event::RnrNak], refused);
            assert_eq!(counters[Event::AckTimeout], 0);
            assert_eq!(counters[Event::SequenceNak], 0);
            assert_eq!(counters[Event::ImpliedNak], 0);
        }
    });
}

#[test]
fn everything_arrives_over_a_harmful_link() {
    let make = |rng: &mut Rng| reliable(rng, &[Path::Wire]).with_harm(rng);
    explore(1500, make, |_, _| {});
}

#[test]
fn everything_arrives_despite_all_troubles_and_a_changing_path() {
    let make = |rng: &mut Rng| {
        let scenario = reliable(rng, &PATHS);
        scenario.with_troubles(rng)
    };
    explore(2500, make, |_, _| {});
}

#[test]
fn too_few_resources_cause_no_wrong_result_and_without_loss_no_error() {
    let make = |rng: &mut Rng| {
        let scenario = reliable(rng, &PATHS).with_too_few_resources(rng);
        scenario.with_troubles(rng)
    };
    explore(1000, make, |_, _| {});
}

#[test]
fn a_mistake_fails_its_own_request_and_flushes_the_rest() {
    let make = |rng: &mut Rng| {
        let scenario = reliable(rng, &PATHS).with_mistake(rng);
        scenario.with_troubles(rng)
    };
    explore(3000, make, |_, _| {});
}

#[test]
fn a_cut_link_ends_in_an_error() {
    let make = |rng: &mut Rng| reliable(rng, &[Path::Wire]).with_harm(rng).with_cut(rng);
    explore(300, make, |scenario, [sender, _]| {
        let is_cut_off =
            |m: &Message| m.operation().is_some() && Some(m.post_at) >= scenario.cut_at;
        if scenario.flows[0].messages.iter().any(is_cut_off) {
            assert!(sender.sends.completed.contains(&Status::RetryExceeded));
        }
    });
}

#[test]
fn without_loss_every_unreliable_message_arrives() {
    let make = |rng: &mut Rng| {
        let scenario = unreliable(rng, &[Path::Wire, Path::Direct]);
        scenario.with_stalls(rng).with_pauses(rng)
    };
    explore(700, make, |_, ends| {
        for end in ends {
            assert_eq!(end.sends.counters, Default::default());
            assert_eq!(end.sends.clock_reads, 0);
            assert_eq!(end.receives.counters[Event::OutOfSequence], 0);
        }
    });
}

#[test]
fn an_unreliable_message_arrives_whole_or_not_at_all() {
    let make = |rng: &mut Rng| {
        let scenario = unreliable(rng, &PATHS).with_harm(rng);
        scenario.with_troubles(rng)
    };
    explore(1500, make, |_, _| {});
}

#[test]
fn an_unreliable_qp_recovers_from_a_mistake() {
    let make = |rng: &mut Rng| {
        let scenario = unreliable(rng, &PATHS).with_mistake(rng);
        scenario.with_troubles(rng)
    };
    explore(1000, make, |_, _| {});
}

/// Recovery that the scenarios never provoke would pass every check.
#[test]
fn the_scenarios_reach_every_kind_of_recovery() {
    let mut missing = vec![
        Event::Retransmitted,
        Event::DuplicateRequest,
        Event::OutOfSequence,
        Event::OutOfBuffer,
        Event::SequenceNak,
        Event::ImpliedNak,
        Event::RnrNak,
        Event::AckTimeout,
        Event::UnexpectedAck,
    ];
    let rng = &mut Rng::new(0);
    for _ in 0..50 {
        let scenario = reliable(rng, &PATHS);
        for end in World::play(&scenario.with_troubles(rng), false) {
            missing.retain(|&e| end.sends.counters[e] + end.receives.counters[e] == 0);
        }
    }
    assert_eq!(missing, []);
}

#[test]
fn a_scenario_shrinks_to_what_its_failure_needs() {
    let loses_a_response = |scenario: &Scenario| {
        let [sender, _] = World::play(scenario, false);
        sender.sends.counters[Event::ImpliedNak] != 0
    };
    let rng = &mut Rng::new(0);
    let mut scenarios = std::iter::repeat_with(|| {
        let mut scenario = reliable(rng, &[Path::Wire]).with_pauses(rng);
        scenario.harm.loss = 20;
        scenario.harm.duplication = 5;
        scenario
    });
    let large = scenarios.find(|s| s.flows[0].messages.len() > 10 && loses_a_response(s));

    let small = shrink(large.unwrap(), loses_a_response);
    assert!(loses_a_response(&small));
    assert!(small.flows[0].messages.len() <= 2, "{small}");
    assert!(small.flows[1].messages.is_empty(), "{small}");
    let harm = Harm {
        loss: 20,
        ..Harm::default()
    };
    assert_eq!(small.harm, harm);
}
