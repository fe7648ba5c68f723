// SPDX-License-Identifier: GPL-2.0

//! Playing many scenarios, and making one that fails as small as it can be.

use std::{
    cell::RefCell,
    env,
    panic,
    sync::Once, //
};

use roce::{
    Operation,
    Psn, //
};

use crate::{
    for_each_seed,
    scenario::{
        Flow,
        Path, //
    },
    Endpoint,
    Rng,
    Scenario,
    World, //
};

/// Any change to a scenario changes its timing, so a smaller one gets this many schedules to fail.
const SCHEDULES: u64 = 16;

thread_local! {
    /// While a failure is expected: where it happened, if it has.
    static CAUGHT: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Plays the scenario that `make` has for each seed, and passes it to `check` with its outcome.
///
/// If either the model or `check` fails, this shrinks the scenario, prints it, and fails with a
/// trace of that. With `ROX_SIM_SEED`, it also traces a run that passes.
pub fn explore(
    runs: u64,
    make: impl Fn(&mut Rng) -> Scenario,
    check: impl Fn(&Scenario, [Endpoint; 2]),
) {
    let play = |scenario: &Scenario, tracing| check(scenario, World::play(scenario, tracing));
    for_each_seed(runs, |rng| {
        let mut scenario = make(rng);
        if let Some(place) = place_of_panic(|| play(&scenario, false)) {
            let fails = |it: &Scenario| place_of_panic(|| play(it, false)).as_ref() == Some(&place);
            scenario = shrink(scenario, fails);
        } else if env::var_os("ROX_SIM_SEED").is_none() {
            return;
        }
        print!("{scenario}");
        play(&scenario, true);
    });
}

/// Runs `test`, and returns where it panicked, without a word.
fn place_of_panic(test: impl FnOnce()) -> Option<String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            CAUGHT.with_borrow_mut(|caught| match (caught, info.location()) {
                (Some(place), Some(location)) => *place = location.to_string(),
                _ => report(info),
            })
        }));
    });
    CAUGHT.set(Some(String::new()));
    let result = panic::catch_unwind(panic::AssertUnwindSafe(test));
    CAUGHT.take().filter(|_| result.is_err())
}

/// Simplifies a scenario, a step at a time, for as long as it still `fails`.
pub fn shrink(mut scenario: Scenario, fails: impl Fn(&Scenario) -> bool) -> Scenario {
    let failing = |mut candidate: Scenario| {
        for _ in 0..SCHEDULES {
            if fails(&candidate) {
                return Some(candidate);
            }
            candidate.schedule = candidate.schedule.wrapping_add(1);
        }
        None
    };
    while let Some(smaller) = simpler(&scenario).into_iter().find_map(failing) {
        scenario = smaller;
    }
    scenario
}

/// Sets a value, and tells whether that changed it.
fn set<T: PartialEq>(place: &mut T, value: T) -> bool {
    let changed = *place != value;
    *place = value;
    changed
}

/// Lists the scenarios that are one step simpler, the longest steps first.
fn simpler(scenario: &Scenario) -> Vec<Scenario> {
    let mut list = Vec::new();
    let mut offer = |change: &dyn Fn(&mut Scenario) -> bool| {
        let mut candidate = scenario.clone();
        if change(&mut candidate) {
            list.push(candidate);
        }
    };

    for (side, flow) in scenario.flows.iter().enumerate() {
        let count = flow.messages.len();
        let halves = (count > 2).then_some([0..count, count / 2..count, 0..count / 2]);
        let singles = (0..count).map(|i| i..i + 1);
        for range in halves.into_iter().flatten().chain(singles) {
            offer(&|s| s.flows[side].messages.drain(range.clone()).count() != 0);
        }
    }
    offer(&|s| s.path == Path::Mixed && set(&mut s.path, Path::Wire));
    offer(&|s| set(&mut s.ipv6, false));
    offer(&|s| set(&mut s.stalls, 0));
    offer(&|s| set(&mut s.harm.loss, 0));
    offer(&|s| set(&mut s.harm.duplication, 0));
    offer(&|s| set(&mut s.harm.reordering, 0));
    offer(&|s| set(&mut s.harm.delay, 0));
    offer(&|s| set(&mut s.harm.corruption, 0));
    for (side, flow) in scenario.flows.iter().enumerate() {
        offer(&|s| s.flows[side].pauses.pop().is_some());
        offer(&|s| set(&mut s.flows[side].config.psn, Psn::default()));
        offer(&|s| set(&mut s.flows[side].base, 0));
        for i in 0..flow.messages.len() {
            offer(&|s| set(&mut s.flows[side].messages[i].request.fence, false));
            offer(&|s| halve(&mut s.flows[side], i));
        }
    }
    list
}

/// Halves the length of a message, if it stays as valid as it was.
fn halve(flow: &mut Flow, position: usize) -> bool {
    let message = &mut flow.messages[position];
    let length = message.request.length / 2;
    message.payload.truncate(length as usize);
    message.mistake.is_none()
        && !matches!(message.operation(), Some(Operation::Atomic(_)))
        && set(&mut message.request.length, length)
}
