// SPDX-License-Identifier: GPL-2.0

//! Two endpoints, driven as the kernel drives them, in virtual time.
//!
//! An endpoint runs only when a post, a packet, its timer or its own leftover work asks for it.
//! A wake-up that the transport forgets therefore shows as work that never completes.

use std::{
    collections::BTreeMap,
    env,
    fmt,
    mem, //
};

use roce::{
    requester::{
        Transmit,
        Wake, //
    },
    responder,
    wire::{
        Body,
        Headers,
        Ipv4Udp, //
    },
    Ack,
    AsyncEvent,
    Burst,
    Pkey,
    Qpn,
    Requester,
    Status, //
};

use crate::{
    codec,
    link,
    model,
    queues::{
        Receive,
        Receives,
        Sends, //
    },
    scenario::{
        Path,
        REGION, //
    },
    Responder,
    Rng,
    Scenario,
    ALL_RIGHTS, //
};

/// A run with more steps than this is a livelock or a storm of packets.
const MAX_STEPS: u32 = 1_000_000;

/// One side's QP, and what has been seen of it.
pub struct Endpoint {
    requester: Requester,
    responder: Responder,
    /// Its send queue.
    pub sends: Sends,
    /// Its receive queue and memory.
    pub receives: Receives,
    /// The asynchronous events of its failure.
    pub events: Vec<AsyncEvent>,
    /// How often it reported its first request.
    pub first_requests: u32,
    /// How many request packets it sent.
    pub packets_sent: u64,
    inbox: Vec<Vec<u8>>,
    deadline: Option<u64>,
    run_pending: bool,
}

/// Something that happens to one side.
enum Step {
    PostSend,
    PostReceive(Receive),
    Arrive(Vec<u8>),
    Timer,
    Run,
}

/// A scenario being played.
pub struct World<'a> {
    scenario: &'a Scenario,
    rng: &'a mut Rng,
    ends: [Endpoint; 2],
    now: u64,
    /// Steps by time, and then in the order of their scheduling.
    agenda: BTreeMap<(u64, u64), (usize, Step)>,
    scheduled: u64,
    tracing: bool,
}

impl<'a> World<'a> {
    /// Plays a scenario until nothing more happens, checks it against the model, and returns the
    /// endpoints.
    pub fn play(scenario: &'a Scenario, rng: &'a mut Rng) -> [Endpoint; 2] {
        let mut world = Self {
            scenario,
            rng,
            ends: [0, 1].map(|side| Self::endpoint(scenario, side)),
            now: 0,
            agenda: BTreeMap::new(),
            scheduled: 0,
            tracing: env::var_os("ROX_SIM_SEED").is_some(),
        };
        for (side, flow) in scenario.flows.iter().enumerate() {
            world.trace(side, format_args!("{:?}", flow.config));
            for message in &flow.messages {
                if let Some((time, receive)) = message.receive {
                    world.schedule(time, 1 - side, Step::PostReceive(receive));
                }
                world.schedule(message.post_at, side, Step::PostSend);
            }
        }

        for _ in 0..MAX_STEPS {
            let Some(((time, _), (side, step))) = world.agenda.pop_first() else {
                model::check_end(scenario, &world.ends);
                return world.ends;
            };
            world.now = time;
            world.step(side, step);
        }
        panic!("still busy after {MAX_STEPS} steps");
    }

    fn endpoint(scenario: &Scenario, side: usize) -> Endpoint {
        let (outgoing, incoming) = (&scenario.flows[side], &scenario.flows[1 - side]);
        let mut requester = Requester::new(outgoing.base);
        requester.start(outgoing.config);
        let mut responder = Responder::new(Vec::new());
        responder.configure(responder::Config {
            service: incoming.config.service,
            psn: incoming.config.psn,
            mtu: incoming.config.mtu,
            min_rnr_timer: incoming.min_rnr_timer,
            rights: ALL_RIGHTS,
        });
        Endpoint {
            requester,
            responder,
            sends: Sends {
                base: outgoing.base,
                copies: Some(outgoing.copies),
                ..Sends::default()
            },
            receives: Receives::new(REGION as usize),
            events: Vec::new(),
            first_requests: 0,
            packets_sent: 0,
            inbox: Vec::new(),
            deadline: None,
            run_pending: false,
        }
    }

    fn trace(&self, side: usize, what: fmt::Arguments<'_>) {
        if self.tracing {
            println!("{:>10} {} {what}", self.now, ["A", "B"][side]);
        }
    }

    fn schedule(&mut self, time: u64, side: usize, step: Step) {
        self.scheduled += 1;
        self.agenda.insert((time, self.scheduled), (side, step));
    }

    /// Asks for a run, after a delay in which packets can gather.
    fn wake(&mut self, side: usize) {
        if !mem::replace(&mut self.ends[side].run_pending, true) {
            let delay = self.rng.pick(&[0, 0, 1_000, 10_000]);
            self.schedule(self.now + delay, side, Step::Run);
        }
    }

    fn step(&mut self, side: usize, step: Step) {
        let end = &mut self.ends[side];
        match step {
            Step::PostSend => {
                let message = &self.scenario.flows[side].messages[end.sends.posted.len()];
                end.sends.posted.push(message.entry());
            }
            Step::PostReceive(receive) => {
                end.receives.posted.push_back(receive);
                if !end.responder.is_failed() {
                    return;
                }
            }
            Step::Arrive(datagram) => end.inbox.push(datagram),
            Step::Timer if end.deadline == Some(self.now) => end.deadline = None,
            Step::Timer => return,
            Step::Run => return self.run(side),
        }
        self.wake(side);
    }

    fn run(&mut self, side: usize) {
        self.ends[side].run_pending = false;
        self.ends[side].sends.now = self.now;
        self.read_inbox(side);
        self.send(side);

        let end = &mut self.ends[side];
        match end.requester.poll_timer(&mut end.sends) {
            Wake::Never => end.deadline = None,
            Wake::Now => self.wake(side),
            Wake::At(time) => {
                assert!(time > self.now, "a deadline in the past");
                if end.deadline.replace(time) != Some(time) {
                    self.schedule(time, side, Step::Timer);
                }
            }
        }
        self.flush(side);
        model::check_step(self.scenario, &self.ends);
    }

    /// Fails both halves if either has failed, and flushes a little.
    fn flush(&mut self, side: usize) {
        let end = &mut self.ends[side];
        if end.requester.is_failed() || end.responder.is_failed() {
            end.requester.fail();
            end.responder.fail();
            let more_sends = end.requester.flush(&mut end.sends, 3);
            let more_receives = end.responder.flush(&mut end.receives, 3);
            if more_sends || more_receives {
                self.wake(side);
            }
        }
    }

    fn read_inbox(&mut self, side: usize) {
        for datagram in mem::take(&mut self.ends[side].inbox) {
            match codec::decode(&datagram).map(|(packet, payload)| (packet.body, payload)) {
                Ok((Body::Request(burst), payload)) => {
                    assert!(!self.deliver(side, &burst, payload));
                }
                Ok((Body::Ack(ack), _)) => self.acknowledge(side, &ack),
                Ok((body, _)) => panic!("nobody sent {body:?}"),
                Err(why) => self.trace(side, format_args!("drops a datagram: {why:?}")),
            }
            // Batches end anywhere.
            if self.rng.percent(20) {
                self.answer(side);
            }
        }
        self.answer(side);
    }

    /// Gives a burst to a responder, and tells whether its payload could not be read.
    fn deliver(&mut self, side: usize, burst: &Burst, payload: &[u8]) -> bool {
        self.trace(side, format_args!("gets {burst:?}"));
        let end = &mut self.ends[side];
        let sink = &mut end.receives.sink(payload);
        let outcome = end.responder.receive(sink, burst);
        end.events.extend(outcome.event);
        end.first_requests += u32::from(outcome.first_request);
        outcome.source_fault
    }

    fn acknowledge(&mut self, side: usize, ack: &Ack) {
        self.trace(side, format_args!("gets {ack:?}"));
        let end = &mut self.ends[side];
        end.requester.acknowledge(&mut end.sends, ack);
    }

    fn answer(&mut self, side: usize) {
        if let Some(ack) = self.ends[side].responder.take_ack() {
            self.transmit(side, &ack.emit(Qpn::default(), Pkey::DEFAULT), &[]);
        }
    }

    fn transmit(&mut self, side: usize, headers: &Headers, payload: &[u8]) {
        let flow = Ipv4Udp {
            source: [192, 0, 2, 1 + side as u8],
            destination: [192, 0, 2, 2 - side as u8],
            tos: 0,
            ttl: 64,
            source_port: 49152,
        };
        let datagram = codec::encode(&flow, self.rng.bits() as u16, headers, payload);
        for (time, datagram) in link::carry(self.scenario, self.rng, self.now, datagram) {
            self.schedule(time, 1 - side, Step::Arrive(datagram));
        }
    }

    /// Sends bursts until none is offered or the run's budget is spent.
    fn send(&mut self, side: usize) {
        let mut budget = self.rng.pick(&[5, 40, 1000, 1000]);
        while budget != 0 {
            let limit = self.rng.pick(&[1, 7, u32::MAX, u32::MAX]).min(budget);
            let end = &mut self.ends[side];
            let Some(transmit) = end.requester.peek(&mut end.sends, limit) else {
                return;
            };
            assert!(transmit.burst.packet_count() <= limit);
            budget -= transmit.burst.packet_count();

            let message = &self.scenario.flows[side].messages[end.sends.position(transmit.index)];
            let payload = message.payload.get(transmit.offset as usize..);
            let payload = payload.unwrap_or_default();
            let direct = match self.scenario.path {
                Path::Wire => false,
                Path::Direct => true,
                Path::Mixed => self.rng.percent(50),
            };
            if !direct {
                self.send_on_wire(side, &transmit, payload);
            } else if self.rng.percent(90) {
                self.send_directly(side, &transmit, payload);
            } else {
                // Someone else holds the peer's receive half.
                break;
            }
        }
        self.wake(side);
    }

    fn send_on_wire(&mut self, side: usize, transmit: &Transmit, payload: &[u8]) {
        let unreadable = payload.len() < transmit.burst.length as usize;
        if !unreadable {
            for (offset, packet) in transmit.burst.packets() {
                let headers = packet.emit(Qpn::default(), Pkey::DEFAULT);
                let payload = &payload[offset as usize..][..packet.length as usize];
                self.transmit(side, &headers, payload);
            }
        }
        self.commit(side, transmit, unreadable);
    }

    fn send_directly(&mut self, side: usize, transmit: &Transmit, payload: &[u8]) {
        let peer = 1 - side;
        let unreadable = self.deliver(peer, &transmit.burst, payload);
        self.flush(peer);
        self.commit(side, transmit, unreadable);
        if let Some(ack) = self.ends[peer].responder.take_ack() {
            self.acknowledge(side, &ack);
        }
    }

    fn commit(&mut self, side: usize, transmit: &Transmit, unreadable: bool) {
        let verb = if unreadable { "cannot read" } else { "sent" };
        self.trace(side, format_args!("{verb} {transmit:?}"));
        let end = &mut self.ends[side];
        if unreadable {
            end.requester.fault(transmit, Status::LocalProtection);
        } else {
            end.requester.sent(&mut end.sends, transmit);
            end.packets_sent += u64::from(transmit.burst.packet_count());
        }
    }
}
