// SPDX-License-Identifier: GPL-2.0

//! Seeded runs of what the fuzzer also drives.

use sim::{
    for_each_seed,
    hostile, //
};

#[test]
fn whatever_parses_is_encoded_as_something_that_parses_the_same() {
    for_each_seed(50_000, hostile::parser);
}

#[test]
fn a_responder_survives_any_request() {
    let (mut runs, mut deep_runs) = (0, 0);
    for_each_seed(3000, |rng| {
        runs += 1;
        deep_runs += u32::from(hostile::responder(rng));
    });
    assert!(deep_runs >= runs / 20, "too few packets were valid");
}

#[test]
fn a_requester_survives_any_answer_and_completes_each_request_once() {
    for_each_seed(3000, hostile::requester);
}
