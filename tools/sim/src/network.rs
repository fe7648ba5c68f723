// SPDX-License-Identifier: GPL-2.0

//! Many flows through one bottleneck, in virtual time.
//!
//! Payload goes through the bottleneck, whichever end asked for it, and all else comes back by a
//! way that only delays it and may lose it.

mod queue;
mod roce_flow;
mod tcp;

use std::{
    collections::BTreeMap,
    rc::Rc, //
};

use roce::{
    wire::Body,
    Ecn,
    Operation, //
};

pub use self::queue::Discipline;
use self::{
    queue::Queue,
    roce_flow::RoceFlow,
    tcp::TcpFlow, //
};
use crate::Rng;

/// A millisecond.
pub const MS: u64 = 1_000_000;

/// The most by which a host is late for a packet or a timer.
const JITTER_NS: u32 = 20_000;

/// What runs one end of a RoCE flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// rox's transport.
    Rox,
    /// The peer that behaves as rxe does.
    Rxe,
}

/// A QP that always has more to do, with `timeout` 14, `retry_cnt` 7 and an MTU of 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Roce {
    /// A SEND, a WRITE or a READ.
    pub operation: Operation,
    /// The bytes in each message.
    pub length: u32,
    /// The requester, and the responder.
    pub devices: [Device; 2],
    /// `max_rd_atomic` and `max_dest_rd_atomic`.
    pub depth: u8,
    /// What the traffic class of both ends asks for.
    pub ecn: Ecn,
}

/// One flow's traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// RoCE.
    Roce(Roce),
    /// A model of Linux's TCP with CUBIC, and with ECN.
    Tcp,
}

/// A network and its flows.
#[derive(Clone, Debug)]
pub struct Case {
    /// The bottleneck's rate.
    pub mbit_per_s: u64,
    /// How many packets can wait there.
    pub queue: usize,
    /// What it does as they build up.
    pub discipline: Discipline,
    /// The round-trip time with an empty queue.
    pub round_trip_ns: u64,
    /// How many packets in a thousand are lost at random: of payload, and on the way back.
    pub loss: [u32; 2],
    /// How many in a thousand are late after the bottleneck, and by how long.
    pub reordering: (u32, u64),
    /// The flows, each with its starting time.
    pub flows: Vec<(Traffic, u64)>,
    /// How many devices the requesters are dealt out to.
    pub devices: usize,
    /// How long it runs.
    pub duration_ns: u64,
    /// The seed of all chance.
    pub seed: u64,
}

/// What became of one flow.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    /// The bytes of payload that arrived, each counted once.
    pub delivered: u64,
    /// Those that were sent.
    pub sent: u64,
    /// Its QP failed.
    pub died: bool,
}

/// What became of all of them.
#[derive(Clone, Debug)]
pub struct Report {
    /// Each flow, in the case's order.
    pub flows: Vec<Outcome>,
    /// The bytes that the bottleneck could have carried.
    pub capacity: u64,
    /// How many packets it marked.
    pub marks: u64,
}

impl Report {
    fn sum(&self, of: impl Fn(&Outcome) -> f64) -> f64 {
        self.flows.iter().map(of).sum()
    }

    /// Returns a flow's goodput, as a percentage of the link.
    pub fn share(&self, flow: usize) -> f64 {
        100.0 * self.flows[flow].delivered as f64 / self.capacity as f64
    }

    /// Returns that of all flows.
    pub fn goodput(&self) -> f64 {
        100.0 * self.sum(|it| it.delivered as f64) / self.capacity as f64
    }

    /// Returns the bytes sent for each that was delivered.
    pub fn cost(&self) -> f64 {
        self.sum(|it| it.sent as f64) / self.sum(|it| it.delivered as f64)
    }

    /// Returns Jain's index of fairness.
    pub fn fairness(&self) -> f64 {
        let squares = self.sum(|it| (it.delivered as f64).powi(2));
        self.sum(|it| it.delivered as f64).powi(2) / squares / self.flows.len() as f64
    }

    /// Counts the QPs that failed.
    pub fn deaths(&self) -> usize {
        self.flows.iter().filter(|it| it.died).count()
    }
}

/// The two ends of a flow. `as usize` gives an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    Source,
    Sink,
}

#[derive(Clone, Copy, Debug)]
enum Content {
    /// With when a response's payload was read.
    Roce(Body, u64),
    Tcp(tcp::Segment),
}

#[derive(Clone, Copy, Debug)]
struct Packet {
    content: Content,
    payload: u32,
    /// The bytes of all its headers, from Ethernet's on.
    overhead: u32,
    ecn: Ecn,
}

/// Both ends of a connection.
trait Flow {
    /// Runs one end, with a packet that has arrived or without, and returns when it must run next.
    fn run(
        &mut self,
        end: End,
        now: u64,
        packet: Option<Packet>,
        out: &mut Vec<Packet>,
    ) -> Option<u64>;

    /// Returns the bytes delivered, and whether it has failed.
    fn result(&self) -> (u64, bool);
}

/// A case being played.
struct Play<'a> {
    case: &'a Case,
    rng: Rng,
    queue: Queue,
    /// By time and order of scheduling: a flow, its end, and a packet or else its timer.
    agenda: BTreeMap<(u64, u64), (usize, End, Option<Packet>)>,
    scheduled: u64,
    /// For each end of each flow: when its timer expires, and when the last packet for it arrives.
    times: Vec<[(u64, u64); 2]>,
}

impl Play<'_> {
    fn schedule(&mut self, time: u64, flow: usize, end: End, packet: Option<Packet>) {
        self.scheduled += 1;
        (self.agenda).insert((time, self.scheduled), (flow, end, packet));
    }

    fn jitter(&mut self) -> u64 {
        self.rng.range(0..=JITTER_NS).into()
    }

    fn happens(&mut self, per_thousand: u32) -> bool {
        self.rng.range(0..=999) < per_thousand
    }

    fn carry(&mut self, flow: usize, from: End, now: u64, mut packet: Packet) {
        let (to, left) = match from {
            End::Source => (End::Sink, self.queue.admit(&mut self.rng, now, &mut packet)),
            End::Sink => (End::Source, Some(now)),
        };
        let Some(left) = left.filter(|_| !self.happens(self.case.loss[from as usize])) else {
            return;
        };
        let time = left + self.case.round_trip_ns / 2 + self.jitter();
        let last = &mut self.times[flow][to as usize].1;
        *last = time.max(*last);
        let (time, (chance, delay)) = (*last, self.case.reordering);
        let is_late = from == End::Source && self.happens(chance);
        self.schedule(time + u64::from(is_late) * delay, flow, to, Some(packet));
    }
}

impl Case {
    /// Makes one of four seconds, at 100 Mbit/s with tail drop, whose flows start together.
    pub fn new(queue: usize, round_trip_ns: u64, flows: &[Traffic]) -> Self {
        Self {
            mbit_per_s: 100,
            queue,
            discipline: Discipline::TailDrop,
            round_trip_ns,
            loss: [0; 2],
            reordering: (0, 0),
            flows: flows.iter().map(|it| (*it, 0)).collect(),
            devices: 8,
            duration_ns: 4000 * MS,
            seed: 0,
        }
    }

    /// Plays it.
    pub fn play(&self) -> Report {
        let mut play = Play {
            case: self,
            rng: Rng::new(self.seed),
            queue: Queue::new(self),
            agenda: BTreeMap::new(),
            scheduled: 0,
            times: vec![[(0, 0); 2]; self.flows.len()],
        };
        let devices: Vec<_> = (0..self.devices).map(|_| Rc::default()).collect();
        let mut flows: Vec<Box<dyn Flow>> = Vec::new();
        for (index, (traffic, start)) in self.flows.iter().enumerate() {
            flows.push(match traffic {
                Traffic::Roce(roce) => Box::new(RoceFlow::new(
                    *roce,
                    Rc::clone(&devices[index % devices.len()]),
                )),
                Traffic::Tcp => Box::new(TcpFlow::default()),
            });
            // No clock starts at zero.
            let start = start + 1 + play.jitter();
            for end in [End::Source, End::Sink] {
                play.schedule(start, index, end, None);
            }
        }

        let (mut sent, mut out) = (vec![0; flows.len()], Vec::new());
        while let Some(((now, _), (flow, end, packet))) = play.agenda.pop_first() {
            if now > self.duration_ns {
                break;
            }
            let wake = flows[flow].run(end, now, packet, &mut out);
            for packet in out.drain(..) {
                sent[flow] += u64::from(packet.payload);
                play.carry(flow, end, now, packet);
            }
            // As in the driver, a timer that would expire too early is left to.
            let timer = play.times[flow][end as usize].0;
            if let Some(wake) = wake.filter(|it| timer <= now || *it + u64::from(JITTER_NS) < timer)
            {
                let time = wake.max(now) + play.jitter();
                play.times[flow][end as usize].0 = time;
                play.schedule(time, flow, end, None);
            }
        }

        let outcome = |(flow, sent): (&dyn Flow, u64)| {
            let (delivered, died) = flow.result();
            Outcome {
                delivered,
                sent,
                died,
            }
        };
        Report {
            flows: flows
                .iter()
                .map(Box::as_ref)
                .zip(sent)
                .map(outcome)
                .collect(),
            capacity: self.mbit_per_s * self.duration_ns / 8000,
            marks: play.queue.marks,
        }
    }
}
