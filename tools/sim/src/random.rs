// SPDX-License-Identifier: GPL-2.0

//! Seeded randomness, and the loop over seeds.

use std::{
    env,
    ops::RangeInclusive,
    panic,
    thread, //
};

/// The SplitMix64 generator. Having our own keeps a seed's meaning fixed.
#[derive(Clone, Debug)]
pub struct Rng {
    state: u64,
    /// Each of these changes one draw, the last first.
    nudges: Vec<u8>,
}

impl Rng {
    /// Starts from a seed.
    pub fn new(seed: u64) -> Self {
        Self::nudged(seed, &[])
    }

    /// Starts from a seed, and lets a fuzzer change each of the first draws by itself.
    pub fn nudged(seed: u64, nudges: &[u8]) -> Self {
        Self {
            state: seed,
            nudges: nudges.iter().rev().copied().collect(),
        }
    }

    /// Returns 64 random bits.
    pub fn bits(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        let nudge = u64::from_ne_bytes([self.nudges.pop().unwrap_or(0); 8]);
        z ^ (z >> 31) ^ nudge
    }

    /// Returns a number in the range.
    pub fn range(&mut self, range: RangeInclusive<u32>) -> u32 {
        let size = u64::from(range.end() - range.start()) + 1;
        range.start() + (self.bits() % size) as u32
    }

    /// Returns true that many times in a hundred.
    pub fn percent(&mut self, chance: u32) -> bool {
        self.range(0..=99) < chance
    }

    /// Returns one of the choices.
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.bits() as usize % choices.len()]
    }

    /// Returns that many random bytes.
    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(len + 8);
        while bytes.len() < len {
            bytes.extend_from_slice(&self.bits().to_le_bytes());
        }
        bytes.truncate(len);
        bytes
    }
}

/// Reads a number from the environment.
fn setting(name: &str) -> Option<u64> {
    let value = env::var(name).ok()?;
    let number = value.trim().parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a decimal number, not {value:?}")))
}

/// Runs `test` for the seeds from 0 to `runs`, and says how to replay one that fails.
///
/// `ROX_SIM_RUNS` overrides `runs`, and `ROX_SIM_SEED` runs that seed alone.
pub fn for_each_seed(runs: u64, mut test: impl FnMut(&mut Rng)) {
    let seeds = match setting("ROX_SIM_SEED") {
        Some(seed) => seed..=seed,
        None => 0..=setting("ROX_SIM_RUNS").unwrap_or(runs).max(1) - 1,
    };
    for seed in seeds {
        let run = panic::AssertUnwindSafe(|| test(&mut Rng::new(seed)));
        if let Err(cause) = panic::catch_unwind(run) {
            let thread = thread::current();
            let name = thread.name().unwrap_or_default();
            eprintln!("replay with: ROX_SIM_SEED={seed} cargo test {name}");
            panic::resume_unwind(cause);
        }
    }
}
