// SPDX-License-Identifier: GPL-2.0

//! What a seed decides before a run starts: the connection, the work and the trouble.

use roce::{
    requester::{
        self,
        Request,
        Verb, //
    },
    AckTimeout,
    Mtu,
    Operation,
    Psn,
    RnrTimer,
    Service,
    Status, //
};

use crate::{
    queues::{
        Receive,
        BASE,
        RKEY, //
    },
    Rng, //
};

/// The code of every QP's time-out.
const TIMEOUT_CODE: u8 = 8;

/// That time-out.
pub const TIMEOUT: u64 = 4096 << TIMEOUT_CODE;

/// The size of each side's region. It is small, so that WRITEs overlap and their order shows.
pub const REGION: u32 = 48 << 10;

/// How bursts reach the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// As datagrams, over the link.
    Wire,
    /// As they are, with the answer at once.
    Direct,
    /// Either way, chosen for each burst.
    Mixed,
}

/// The chances in a hundred of what the link does to a datagram during a storm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Harm {
    /// It is lost.
    pub loss: u32,
    /// It arrives twice.
    pub duplication: u32,
    /// A few later ones overtake it.
    pub reordering: u32,
    /// It is late by up to several time-outs.
    pub delay: u32,
    /// A bit flips, or its end is cut off.
    pub corruption: u32,
}

/// A mistake in one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mistake {
    /// The work request is malformed.
    BadRequest,
    /// Its payload has a bad key, at least in part.
    BadLocalKey,
    /// A WRITE with no immediate has a bad key.
    BadRemoteKey,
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
    /// The request.
    pub request: Request,
    /// The part of its payload that can be read: all, but for [`Mistake::BadLocalKey`].
    pub payload: Vec<u8>,
    /// The receive that it needs, and when that is posted.
    pub receive: Option<(u64, Receive)>,
    /// What is wrong with it.
    pub mistake: Option<Mistake>,
}

impl Message {
    fn random(rng: &mut Rng, mtu: Mtu, post_at: u64) -> Self {
        let length = match rng.range(0..=9) {
            0 => 0,
            1..=3 => rng.range(1..=mtu.bytes()),
            4..=6 => mtu.bytes() * rng.range(1..=4) + rng.range(0..=2) - 1,
            7..=8 => rng.range(0..=mtu.bytes() * 8),
            _ => rng.range(0..=REGION),
        };
        let verb = match rng.range(0..=1) {
            0 => Verb::Send,
            _ if length == 0 => Verb::Remote {
                operation: Operation::Write,
                address: rng.bits(),
                rkey: 0,
            },
            _ => Verb::Remote {
                operation: Operation::Write,
                address: BASE + u64::from(rng.range(0..=REGION - length)),
                rkey: RKEY,
            },
        };
        let immediate = rng.percent(50).then(|| (rng.bits() as u32).to_be_bytes());
        let capacity = match verb {
            Verb::Send => Some(length + rng.pick(&[0, 0, 1, 5000])),
            _ => immediate.map(|_| rng.pick(&[0, 16])),
        };
        Self {
            post_at,
            request: Request {
                verb,
                length,
                immediate,
                solicited: rng.percent(30),
                fence: false,
            },
            payload: rng.bytes(length as usize),
            receive: capacity.map(|capacity| (0, Receive::new(capacity))),
            mistake: None,
        }
    }

    /// Returns what the send queue says of it.
    pub fn entry(&self) -> Result<Request, Status> {
        match self.mistake {
            Some(Mistake::BadRequest) => Err(Status::LocalQpOperation),
            _ => Ok(self.request),
        }
    }

    /// Puts in a mistake that suits it.
    fn spoil(&mut self, rng: &mut Rng) {
        let length = self.request.length;
        let cut = rng.range(0..=length.saturating_sub(1));
        let choice = if length == 0 { 0 } else { rng.range(0..=4) };
        self.mistake = Some(match (choice, &mut self.request.verb, &mut self.receive) {
            (0, ..) => Mistake::BadRequest,
            (2.., Verb::Remote { rkey, .. }, None) => {
                *rkey ^= 1;
                Mistake::BadRemoteKey
            }
            (2, Verb::Send, Some((_, receive))) => {
                receive.capacity = Ok(cut);
                Mistake::ShortReceive
            }
            (3.., Verb::Send, Some((_, receive))) => {
                receive.writable = cut as usize;
                Mistake::BadReceiveKey
            }
            _ => {
                self.payload.truncate(cut as usize);
                Mistake::BadLocalKey
            }
        });
    }
}

/// The traffic in one direction.
#[derive(Clone, Debug)]
pub struct Flow {
    /// The sender's attributes.
    pub config: requester::Config,
    /// The receiver's `min_rnr_timer`.
    pub min_rnr_timer: RnrTimer,
    /// The first request's index.
    pub base: u32,
    /// How many requests the sender can read at once.
    pub copies: usize,
    /// The messages, in order.
    pub messages: Vec<Message>,
}

impl Flow {
    fn random(rng: &mut Rng, mtu: Mtu) -> Self {
        let mut time = 0;
        let gap = rng.pick(&[0, 50_000, TIMEOUT as u32]);
        let messages = (0..rng.range(1..=16))
            .map(|_| {
                time += u64::from(rng.range(0..=gap));
                Message::random(rng, mtu, time)
            })
            .collect();
        Self {
            config: requester::Config {
                service: Service::Rc,
                // Most runs cross the end or the middle of the PSN space.
                psn: Psn::new(rng.pick(&[0, 0, Psn::HALF, 0x12_3456])).minus(rng.range(0..=100)),
                mtu,
                timeout: AckTimeout::new(TIMEOUT_CODE).unwrap(),
                retry_count: 7,
                rnr_retry: 7,
                max_rd_atomic: 0,
                window: rng.pick(&[1, 3, 16, 64, 100, 256, Psn::HALF]),
            },
            min_rnr_timer: RnrTimer::new(rng.range(5..=16) as u8).unwrap(),
            base: 0u32.wrapping_sub(rng.range(0..=20)),
            copies: rng.pick(&[1, 2, 8, 64]),
            messages,
        }
    }
}

/// All that is fixed before a run.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// What each side sends.
    pub flows: [Flow; 2],
    /// How it travels.
    pub path: Path,
    /// The link's delay in one direction.
    pub latency: u64,
    /// What the link does in a storm.
    pub harm: Harm,
    /// From this time on, the link loses everything.
    pub cut_at: Option<u64>,
}

impl Scenario {
    /// Makes traffic in both directions, with nothing in its way.
    pub fn new(rng: &mut Rng, path: Path) -> Self {
        let mtu = Mtu::from_code(rng.pick(&[1, 1, 1, 2, 3, 4, 5])).unwrap();
        Self {
            flows: [Flow::random(rng, mtu), Flow::random(rng, mtu)],
            path,
            latency: rng.range(1_000..=100_000).into(),
            harm: Harm::default(),
            cut_at: None,
        }
    }

    /// Gives the link storms.
    pub fn with_harm(mut self, rng: &mut Rng) -> Self {
        let mut chance = || rng.pick(&[0, 1, 5, 20]);
        self.harm = Harm {
            loss: chance(),
            duplication: chance(),
            reordering: chance(),
            delay: chance(),
            corruption: chance(),
        };
        self
    }

    /// Posts some receives after their messages, by up to a dozen time-outs.
    pub fn with_late_receives(mut self, rng: &mut Rng) -> Self {
        for flow in &mut self.flows {
            let most = rng.pick(&[1, 1, 12]) * TIMEOUT as u32;
            let mut time = 0;
            for message in &mut flow.messages {
                if let Some((post_at, _)) = &mut message.receive {
                    if rng.percent(30) {
                        time = time.max(message.post_at) + u64::from(rng.range(0..=most));
                    }
                    *post_at = time;
                }
            }
        }
        self
    }

    /// Puts a mistake in one message of the first side.
    pub fn with_mistake(mut self, rng: &mut Rng) -> Self {
        let messages = &mut self.flows[0].messages;
        let victim = rng.range(0..=messages.len() as u32 - 1);
        messages[victim as usize].spoil(rng);
        self
    }

    /// Cuts the link for good before the first side has posted its last message.
    pub fn with_cut(mut self, rng: &mut Rng) -> Self {
        let last = self.flows[0].messages.last().map_or(0, |m| m.post_at);
        self.cut_at = Some(rng.range(0..=last as u32).into());
        self
    }
}
