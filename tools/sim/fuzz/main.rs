// SPDX-License-Identifier: GPL-2.0

//! The fuzzer. `$ROX_FUZZ_TARGET` says what it drives.
//!
//! For `datagram`, an input is an IP datagram. For the others it is a seed of eight bytes, and then
//! a byte for each draw from that, so that a mutation changes one choice and keeps the rest.

#![no_main]

use std::{
    env,
    sync::LazyLock, //
};

use roce::{
    wire::{
        parse,
        Grh,
        IPV4_LEN,
        MAX_HEADER,
        UDP_LEN, //
    },
    Service, //
};
use sim::{
    codec,
    hostile,
    scenario::Path,
    Rng,
    Scenario,
    World, //
};

fn datagram(input: &[u8]) {
    let _ = codec::decode(input);
    if let Some(grh) = Grh::parse(input) {
        grh.emit(input.len());
    }
    // Past the ICRC, which a peer can compute and the fuzzer cannot.
    let bytes = input.get(IPV4_LEN + UDP_LEN..).unwrap_or_default();
    if let Ok(packet) = parse(&bytes[..bytes.len().min(MAX_HEADER)], bytes.len()) {
        hostile::encode_again(packet);
    }
}

fn choices(input: &[u8]) -> Rng {
    let (seed, nudges) = input.split_first_chunk().unwrap_or((&[0; 8], input));
    Rng::nudged(u64::from_le_bytes(*seed), nudges)
}

fn simulation(rng: &mut Rng) {
    let service = rng.pick(&[Service::Rc, Service::Rc, Service::Uc, Service::Ud]);
    let path = rng.pick(&[Path::Wire, Path::Direct, Path::Mixed]);
    World::play(&Scenario::new(rng, service, path).with_troubles(rng), false);
}

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match env::var("ROX_FUZZ_TARGET").as_deref() {
        Ok("datagram") => datagram,
        Ok("requester") => |input| hostile::requester(&mut choices(input)),
        Ok("responder") => |input| _ = hostile::responder(&mut choices(input)),
        Ok("simulation") => |input| simulation(&mut choices(input)),
        other => panic!("ROX_FUZZ_TARGET names no target: {other:?}"),
    });

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
