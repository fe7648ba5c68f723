// SPDX-License-Identifier: GPL-2.0

//! A link that harms datagrams.

use crate::{
    scenario::{
        Harm,
        TIMEOUT, //
    },
    Rng,
    Scenario, //
};

/// Tells whether the link does harm at this time.
///
/// A storm lasts four time-outs and the calm two. Seven retries outlast that, so a correct
/// transport always finishes, and the model need not excuse bad luck.
pub(crate) fn is_stormy(now: u64) -> bool {
    now < storm_end(now)
}

/// Returns the end of the latest storm that has begun.
fn storm_end(now: u64) -> u64 {
    now - now % (6 * TIMEOUT) + 4 * TIMEOUT
}

/// Returns each copy of a datagram that will arrive, after its time of arrival.
///
/// `last_arrival` is that of the datagram before it in the same direction.
pub(crate) fn carry(
    scenario: &Scenario,
    rng: &mut Rng,
    now: u64,
    last_arrival: &mut u64,
    datagram: Vec<u8>,
) -> Vec<(u64, Vec<u8>)> {
    let harm = if is_stormy(now) {
        scenario.harm
    } else {
        Harm::default()
    };
    if scenario.cut_at.is_some_and(|cut| now >= cut) || rng.percent(harm.loss) {
        return Vec::new();
    }

    let copies = 1 + usize::from(rng.percent(harm.duplication));
    let mut arrivals = vec![(now + scenario.latency, datagram); copies];
    for (time, datagram) in &mut arrivals {
        if rng.percent(harm.reordering) {
            *time += u64::from(rng.range(1..=30_000));
        }
        if rng.percent(harm.delay) {
            *time += u64::from(rng.range(0..=4 * TIMEOUT as u32));
        }
        if scenario.keeps_order {
            // The queue drains when the storm ends, or it would hold up the calm too.
            let latest = storm_end(now).max(now) + scenario.latency;
            *time = (*time).clamp(*last_arrival, latest);
        }
        *last_arrival = *time;
        if rng.percent(harm.corruption) {
            // Half of the damage is aimed at the headers, which are a small part of the bytes.
            let reach = rng.pick(&[80, usize::MAX]).min(datagram.len());
            let at = rng.range(0..=reach as u32 - 1) as usize;
            if rng.percent(20) {
                datagram.truncate(at);
            } else {
                datagram[at] ^= 1 << rng.range(0..=7);
            }
        }
    }
    arrivals
}
