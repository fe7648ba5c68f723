// SPDX-License-Identifier: GPL-2.0

//! Seeded runs between rox and a peer that behaves as rxe does. Both sides send in each.

use std::collections::BTreeSet;

use roce::{
    Atomic,
    Event,
    Operation,
    Service::{
        self,
        Rc,
        Uc,
        Ud, //
    }, //
};
use sim::{
    explore,
    scenario::{
        Message,
        Mistake,
        Path, //
    },
    Flaw,
    Rng,
    Scenario,
    World, //
};

/// Makes traffic between rox, on either side, and the other peer.
fn mixed(rng: &mut Rng, service: Service) -> Scenario {
    let mut scenario = Scenario::new(rng, service, Path::Wire);
    scenario.foreign = rng.pick(&[[true, false], [false, true]]);
    scenario
}

/// Makes the link lose packets.
fn lossy(mut scenario: Scenario, rng: &mut Rng) -> Scenario {
    scenario.harm.loss = rng.pick(&[5, 20]);
    scenario
}

#[test]
fn a_clean_link_needs_no_recovery() {
    explore(
        300,
        |rng| mixed(rng, Rc).with_pauses(rng),
        |_, ends| {
            for end in ends {
                assert_eq!(end.sends.counters, Default::default());
                assert_eq!(end.flaws(), [].into());
            }
        },
    );
}

#[test]
fn only_reordering_puts_an_ack_inside_a_response() {
    let make = |rng: &mut Rng| {
        let scenario = mixed(rng, Rc).with_harm(rng).with_troubles(rng);
        Scenario {
            keeps_order: true,
            ..lossy(scenario, rng)
        }
    };
    explore(2000, make, |_, ends| {
        for end in ends {
            assert!(!end.flaws().contains(&Flaw::AckInsideResponse));
        }
    });
}

#[test]
fn everything_arrives_despite_all_troubles() {
    let make = |rng: &mut Rng| mixed(rng, Rc).with_harm(rng).with_troubles(rng);
    explore(2000, make, |_, _| {});
}

#[test]
fn a_depth_that_the_peer_rounds_up_loses_no_response() {
    let make = |rng: &mut Rng| {
        let mut scenario = lossy(mixed(rng, Rc), rng);
        for flow in &mut scenario.flows {
            let depth = rng.pick(&[3, 5]);
            (flow.config.max_rd_atomic, flow.max_dest_rd_atomic) = (depth, depth);
            flow.messages.retain(Message::has_response);
        }
        scenario
    };
    explore(500, make, |_, _| {});
}

#[test]
fn a_request_that_is_refused_gets_the_responders_error() {
    let make = |rng: &mut Rng| loop {
        let scenario = mixed(rng, Rc).with_mistake(rng);
        // The other peer's own mistakes would test nothing of rox's.
        let is_local = matches!(
            scenario.flows[0].mistake(),
            Some((
                _,
                Mistake::BadRequest | Mistake::BadLocalKey(_) | Mistake::BadBind
            ))
        );
        if !(is_local && scenario.foreign[0]) {
            return scenario.with_troubles(rng);
        }
    };
    explore(1500, make, |_, _| {});
}

#[test]
fn a_cut_link_ends_every_request() {
    let make = |rng: &mut Rng| mixed(rng, Rc).with_harm(rng).with_cut(rng);
    explore(200, make, |_, _| {});
}

#[test]
fn an_unreliable_message_arrives_whole_or_not_at_all() {
    let make = |rng: &mut Rng| {
        let service = rng.pick(&[Uc, Uc, Ud]);
        mixed(rng, service).with_troubles(rng)
    };
    explore(500, make, |_, _| {});
}

/// Plays the other peer against itself over a harmful link.
fn flaws_against_itself(keep: fn(&Message) -> bool) -> BTreeSet<Flaw> {
    let (rng, mut flaws) = (&mut Rng::new(0), BTreeSet::new());
    let mut retransmitted = 0;
    for _ in 0..300 {
        let mut scenario = Scenario::new(rng, Rc, Path::Wire).with_harm(rng);
        scenario.foreign = [true; 2];
        (scenario.flows.iter_mut()).for_each(|flow| flow.messages.retain(keep));
        for end in World::play(&scenario, false) {
            flaws.extend(end.flaws());
            retransmitted += end.sends.counters[Event::Retransmitted];
        }
    }
    assert_ne!(retransmitted, 0);
    flaws
}

/// Only so can a flaw excuse anything in a run with rox.
#[test]
fn the_peer_meets_each_of_its_flaws_against_itself() {
    let flaws = flaws_against_itself(|message| {
        !matches!(
            message.operation(),
            Some(Operation::Atomic(
                Atomic::CompareSwap { .. } | Atomic::FetchAdd(_)
            ))
        )
    });
    let all = [Flaw::AckInsideResponse, Flaw::StaleReadRefused];
    assert_eq!(flaws, all.into());
}

/// Its responder acknowledges a duplicate with the PSN of a later atomic, as rox's must not.
#[test]
#[should_panic(expected = "atomic")]
fn the_model_notices_an_ack_that_passes_for_a_response() {
    flaws_against_itself(|_| true);
}
