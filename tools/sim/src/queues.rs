// SPDX-License-Identifier: GPL-2.0

//! Queues and memory for the state machines, which panic if a trait's contract is broken.

mod receive;
mod send;

use std::ops::Index;

use roce::{
    Event,
    PlaceError, //
};

pub use self::{
    receive::{
        Receive,
        Received,
        Receives,
        BASE,
        RKEY, //
    },
    send::Sends, //
};

/// A count for each [`Event`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters([u64; 32]);

impl Counters {
    fn add(&mut self, event: Event, n: u32) {
        assert_ne!(n, 0, "{event:?} counted for nothing");
        self.0[event as usize] += u64::from(n);
    }
}

impl Index<Event> for Counters {
    type Output = u64;

    fn index(&self, event: Event) -> &u64 {
        &self.0[event as usize]
    }
}

/// How many accesses to memory succeed before one has to wait, if any has to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stall(pub Option<u32>);

impl Stall {
    fn access(&mut self) -> Result<(), PlaceError> {
        let Some(left) = self.0 else {
            return Ok(());
        };
        self.0 = left.checked_sub(1);
        self.0.map(drop).ok_or(PlaceError::Later)
    }
}
