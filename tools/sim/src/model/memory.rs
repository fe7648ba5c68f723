// SPDX-License-Identifier: GPL-2.0

//! What messages do to the region and find there, when each is executed once and in order.

use roce::{
    Atomic,
    Operation, //
};

use crate::{
    queues::Sends,
    scenario::{
        initial_memory,
        Message,
        Mistake, //
    }, //
};

/// Counts the bytes that a message places at the responder.
pub(super) fn placed(message: &Message) -> usize {
    match message.operation() {
        Some(Operation::Atomic(_)) => 8,
        _ => message.payload.len(),
    }
}

/// Applies the first `length` bytes of a message to the region, if it is a WRITE.
pub(super) fn write(memory: &mut [u8], message: &Message, length: usize) {
    assert!(length <= message.payload.len(), "bytes were placed twice");
    if message.operation() == Some(Operation::Write) && length != 0 {
        memory[message.offset()..][..length].copy_from_slice(&message.payload[..length]);
    }
}

/// Applies a whole message to the region.
pub(super) fn apply(memory: &mut [u8], message: &Message) {
    let Some(Operation::Atomic(atomic)) = message.operation() else {
        return write(memory, message, message.payload.len());
    };
    let word: &mut [u8; 8] = memory[message.offset()..].first_chunk_mut().unwrap();
    match atomic {
        Atomic::CompareSwap { compare, swap } => {
            if *word == compare.to_le_bytes() {
                *word = swap.to_le_bytes();
            }
        }
        Atomic::FetchAdd(add) => *word = add.wrapping_add(u64::from_le_bytes(*word)).to_le_bytes(),
        Atomic::Write(bytes) => *word = bytes,
    }
}

/// Checks the buffers of the first `done` messages, which succeeded.
pub(super) fn check_results(messages: &[Message], done: usize, sends: &Sends) {
    let mut memory = initial_memory();
    for (i, message) in messages[..done].iter().enumerate() {
        let result = sends.result(i);
        match message.operation() {
            Some(Operation::Read) if message.request.length != 0 => {
                check_read(&memory, message, &messages[i + 1..], result)
            }
            Some(Operation::Atomic(Atomic::CompareSwap { .. } | Atomic::FetchAdd(_))) => {
                assert_eq!(result, &memory[message.offset()..][..8], "atomic {i}")
            }
            _ => assert_eq!(result, [], "request {i} has no result"),
        }
        apply(&mut memory, message);
    }
}

/// A READ sees all that came before it. Up to the next fence, it may also see what comes `later`.
fn check_read(memory: &[u8], read: &Message, later: &[Message], result: &[u8]) {
    assert_eq!(result.len(), read.request.length as usize, "a short READ");
    let range = read.offset()..read.offset() + result.len();
    if *result == memory[range.clone()] {
        return;
    }
    let mut memory = memory.to_vec();
    let mut unexplained: Vec<_> = range.zip(result).collect();
    let mut later = later.iter().take_while(|m| !m.request.fence);
    loop {
        unexplained.retain(|&(at, &byte)| memory[at] != byte);
        let Some((at, _)) = unexplained.first() else {
            return;
        };
        match later.next() {
            Some(message) if message.mistake == Some(Mistake::Misaligned) => {}
            Some(message) => apply(&mut memory, message),
            None => panic!("a READ returned a byte that was never at {at}"),
        }
    }
}
