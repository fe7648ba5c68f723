// SPDX-License-Identifier: GPL-2.0

//! Work requests of every kind, and the mistakes that they can have.

use roce::{
    requester::{
        Request,
        Verb, //
    },
    responder::GRH_LEN,
    Atomic,
    Flush,
    Mtu,
    Operation,
    Service,
    Status, //
};

use super::REGION;
use crate::{
    queues::{
        Receive,
        BASE,
        RKEY, //
    },
    Rng, //
};

/// The operand of most atomics. With so few values, a comparison succeeds as well as fails.
const OPERANDS: [u64; 3] = [0, 1, u64::MAX];

/// How many words at the start of the region most atomics act on. They begin as zeroes.
pub(super) const HOT_WORDS: u32 = 2;

/// A mistake in one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mistake {
    /// The work request is malformed.
    BadRequest,
    /// Its buffer has a bad key after this many bytes.
    BadLocalKey(usize),
    /// A local request cannot be carried out.
    BadBind,
    /// Its remote key is not valid. It has no immediate.
    BadRemoteKey,
    /// A READ's key goes away when more than this many bytes are wanted.
    RevokedKey(usize),
    /// An atomic's address is not aligned.
    Misaligned,
    /// A SEND's receive is too short.
    ShortReceive,
    /// A SEND's receive has a bad key, at least in part.
    BadReceiveKey,
}

/// A work request, and the receive that the peer posts for it.
#[derive(Clone, Debug)]
pub struct Message {
    /// When it is posted.
    pub post_at: u64,
    /// The request. A key other than [`RKEY`] is its own, and is deregistered when it completes.
    pub request: Request,
    /// The payload of a SEND or a WRITE.
    pub payload: Vec<u8>,
    /// The receive that it needs, and when that is posted.
    pub receive: Option<(u64, Receive)>,
    /// What is wrong with it.
    pub mistake: Option<Mistake>,
}

fn random_length(rng: &mut Rng, mtu: Mtu) -> u32 {
    match rng.range(0..=9) {
        0 => 0,
        1..=3 => rng.range(1..=mtu.bytes()),
        4..=6 => mtu.bytes() * rng.range(1..=4) + rng.range(0..=2) - 1,
        7..=8 => rng.range(0..=mtu.bytes() * 8),
        _ => rng.range(0..=REGION),
    }
}

fn random_atomic(rng: &mut Rng) -> Atomic {
    let mut operand = || match rng.percent(80) {
        true => rng.pick(&OPERANDS),
        false => rng.bits(),
    };
    let (first, second) = (operand(), operand());
    rng.pick(&[
        Atomic::FetchAdd(first),
        Atomic::CompareSwap {
            compare: first,
            swap: second,
        },
        Atomic::Write(first.to_le_bytes()),
    ])
}

/// Chooses a verb that the service has, and its length.
fn random_verb(rng: &mut Rng, service: Service, mtu: Mtu, own_key: u32) -> (Verb, u32) {
    let length = random_length(rng, mtu);
    let choice = match service {
        Service::Rc => rng.range(0..=15),
        Service::Uc => rng.range(0..=6),
        Service::Ud => return (Verb::Send, length.min(mtu.bytes())),
    };
    let (operation, length) = match choice {
        0..=2 => return (Verb::Send, length),
        3 => return (Verb::Local, 0),
        4..=6 => (Operation::Write, length),
        7 => return (Verb::SendInvalidate(own_key), length),
        8..=11 => (Operation::Read, length),
        12..=14 => (Operation::Atomic(random_atomic(rng)), 8),
        _ => {
            let flush = Flush {
                global: rng.percent(50),
                persistent: rng.percent(50),
                whole_region: rng.percent(50),
            };
            (Operation::Flush(flush), length)
        }
    };
    let offset = match operation {
        Operation::Atomic(_) if rng.percent(70) => 8 * rng.range(0..=HOT_WORDS - 1),
        Operation::Atomic(_) => 8 * rng.range(0..=REGION / 8 - 1),
        _ if rng.percent(20) => 0,
        _ => rng.range(0..=REGION - length),
    };
    let (address, rkey) = match operation {
        Operation::Write | Operation::Read if length == 0 => (rng.bits(), 0),
        _ if service != Service::Rc => (BASE + u64::from(offset), RKEY),
        _ => (BASE + u64::from(offset), rng.pick(&[RKEY, own_key])),
    };
    let verb = Verb::Remote {
        operation,
        address,
        rkey,
    };
    (verb, length)
}

impl Message {
    /// Makes a good message. `own_key` is a key that no other has.
    pub(super) fn random(rng: &mut Rng, service: Service, mtu: Mtu, own_key: u32) -> Self {
        let (verb, length) = random_verb(rng, service, mtu, own_key);
        let mut message = Self {
            post_at: 0,
            request: Request {
                verb,
                length,
                immediate: None,
                solicited: rng.percent(30),
                fence: rng.percent(15),
            },
            payload: Vec::new(),
            receive: None,
            mistake: None,
        };
        let is_send = match message.operation() {
            Some(Operation::Send) => true,
            Some(Operation::Write) => false,
            _ => return message,
        };
        message.payload = rng.bytes(length as usize);
        if !matches!(verb, Verb::SendInvalidate(_)) && rng.percent(50) {
            message.request.immediate = Some((rng.bits() as u32).to_be_bytes());
        }
        if is_send || message.request.immediate.is_some() {
            // After a loss, an unreliable message takes the receive that was meant for another.
            let capacity = match service {
                Service::Rc if is_send => length + rng.pick(&[0, 0, 1, 5000]),
                Service::Rc => rng.pick(&[0, 16]),
                Service::Uc => REGION,
                Service::Ud => GRH_LEN + mtu.bytes(),
            };
            message.receive = Some((0, Receive::new(capacity)));
        }
        message
    }

    /// Returns what it asks of the peer.
    pub fn operation(&self) -> Option<Operation> {
        match self.request.verb {
            Verb::Send | Verb::SendInvalidate(_) => Some(Operation::Send),
            Verb::Remote { operation, .. } => Some(operation),
            Verb::Local => None,
        }
    }

    /// Tells whether it counts against `max_rd_atomic`.
    pub fn has_response(&self) -> bool {
        matches!(
            self.operation(),
            Some(Operation::Read | Operation::Atomic(_) | Operation::Flush(_))
        )
    }

    /// Returns the key that the peer registers for it alone.
    pub fn own_key(&self) -> Option<u32> {
        match self.request.verb {
            _ if self.mistake == Some(Mistake::BadRemoteKey) => None,
            Verb::Remote { rkey: 0 | RKEY, .. } | Verb::Send | Verb::Local => None,
            Verb::Remote { rkey, .. } | Verb::SendInvalidate(rkey) => Some(rkey),
        }
    }

    /// Returns where in the region its remote memory starts. It must have some.
    pub fn offset(&self) -> usize {
        match self.request.verb {
            Verb::Remote { address, .. } => (address - BASE) as usize,
            verb => panic!("{verb:?} has no remote memory"),
        }
    }

    /// Returns what the send queue says of it.
    pub fn entry(&self) -> Result<Request, Status> {
        match self.mistake {
            Some(Mistake::BadRequest) => Err(Status::LocalQpOperation),
            _ => Ok(self.request),
        }
    }

    /// Returns the part of its payload that can be read.
    pub fn readable(&self) -> &[u8] {
        match self.mistake {
            Some(Mistake::BadLocalKey(good)) if !self.has_response() => &self.payload[..good],
            _ => &self.payload,
        }
    }

    /// Lists the mistakes that it can have, with any bad key starting at byte `cut`.
    fn possible_mistakes(&self, service: Service, cut: usize) -> Vec<Mistake> {
        use Mistake::*;

        let mut mistakes = match self.operation() {
            None => vec![BadBind],
            Some(Operation::Flush(_)) => vec![BadRemoteKey],
            _ if self.request.length == 0 => vec![],
            Some(Operation::Send) if service != Service::Rc => vec![BadLocalKey(cut)],
            Some(Operation::Send) => vec![BadLocalKey(cut), ShortReceive, BadReceiveKey],
            Some(Operation::Write) if self.receive.is_some() => vec![BadLocalKey(cut)],
            Some(Operation::Write) => vec![BadLocalKey(cut), BadRemoteKey],
            Some(Operation::Read) => vec![BadLocalKey(cut), BadRemoteKey, RevokedKey(cut)],
            Some(Operation::Atomic(Atomic::Write(_))) => vec![BadRemoteKey, Misaligned],
            Some(_) => vec![BadLocalKey(cut), BadRemoteKey, Misaligned],
        };
        mistakes.push(match self.request.verb {
            Verb::SendInvalidate(_) => BadRemoteKey,
            _ => BadRequest,
        });
        mistakes
    }

    /// Puts in a mistake that suits it.
    pub(super) fn spoil(&mut self, rng: &mut Rng, service: Service) {
        let cut = rng.range(0..=self.request.length.saturating_sub(1));
        let mistake = rng.pick(&self.possible_mistakes(service, cut as usize));
        match (mistake, &mut self.request.verb, &mut self.receive) {
            (Mistake::BadRemoteKey | Mistake::RevokedKey(_), Verb::Remote { rkey, .. }, _) => {
                *rkey = !RKEY
            }
            (Mistake::Misaligned, Verb::Remote { address, .. }, _) => {
                *address += u64::from(rng.range(1..=7))
            }
            (Mistake::ShortReceive, _, Some((_, receive))) => receive.capacity = Ok(cut),
            (Mistake::BadReceiveKey, _, Some((_, receive))) => receive.writable = cut as usize,
            _ => {}
        }
        self.mistake = Some(mistake);
    }
}
