// SPDX-License-Identifier: GPL-2.0

//! The requester's rules, one at a time.

mod backoff;
mod congestion;
mod losses;
mod messages;
mod ordering;
mod repairs;
mod responses;
mod unreliable;

use roce::{
    requester::{
        Config,
        Egress,
        Path,
        Request,
        Transmit,
        Verb,
        Wake, //
    },
    Ack,
    AckTimeout,
    Atomic,
    Ece,
    Event,
    Flush,
    Mtu,
    Nak,
    Operation,
    Psn,
    Requester,
    Response,
    RnrTimer,
    Service,
    Status::{
        self,
        *, //
    },
    Syndrome,
    MAX_MESSAGE, //
};
use sim::queues::Sends;

/// The first PSN. Tests count packets from it, and so cross the wrap.
const START: Psn = Psn::new(0xff_fffe);
const CONFIG: Config = Config {
    service: Service::Rc,
    psn: START,
    mtu: Mtu::B256,
    timeout: AckTimeout::new(10).unwrap(),
    retry_count: 2,
    rnr_retry: 2,
    max_rd_atomic: 2,
    window: 256,
    initial_window: 256,
    peer: Ece {
        keeps_early_packets: false,
        answers_marks: false,
    },
};
const TIMEOUT: u64 = 4096 << 10;
const ACK: Syndrome = Syndrome::Ack;
const SEQUENCE: Syndrome = Syndrome::Nak(Nak::Sequence);
const RNR: Syndrome = Syndrome::Rnr(RnrTimer::new(2).unwrap());
const RNR_WAIT: u64 = 20_000;
const ADD: Operation = Operation::Atomic(Atomic::FetchAdd(1));
const STORE: Operation = Operation::Atomic(Atomic::Write([1; 8]));
const FLUSH: Operation = Operation::Flush(Flush {
    global: true,
    persistent: false,
    whole_region: false,
});
const LOCAL: Request = Request {
    verb: Verb::Local,
    ..send_of(0)
};

const fn send_of(length: u32) -> Request {
    Request {
        verb: Verb::Send,
        length,
        immediate: None,
        solicited: false,
        fence: false,
    }
}

fn remote(operation: Operation, length: u32) -> Request {
    Request {
        verb: Verb::Remote {
            operation,
            address: 0x1000,
            rkey: 7,
        },
        ..send_of(length)
    }
}

fn read_of(length: u32) -> Request {
    remote(Operation::Read, length)
}

/// The whole response to a READ that starts at this packet.
fn response(packet: u32, length: u32) -> Response {
    Response {
        psn: START.plus(packet),
        length,
        mtu: CONFIG.mtu,
        first: true,
        last: true,
        msn: 0,
        original: None,
        is_from_copy: false,
    }
}

const ROUND_TRIP: u64 = 80_000;

/// Counts the packets of the bursts that [`Qp::send`] returns.
fn packets(bursts: &[(u32, u32, bool)]) -> u32 {
    bursts.iter().map(|burst| burst.1).sum()
}

fn nth(response: Response, n: usize) -> Response {
    response.packets().nth(n).unwrap().1
}

struct Qp {
    requester: Requester,
    queue: Sends,
}

impl Qp {
    /// A QP in RESET, whose indices are about to wrap.
    fn reset() -> Self {
        Self {
            requester: Requester::new(u32::MAX),
            queue: Sends {
                base: u32::MAX,
                ..Sends::default()
            },
        }
    }

    /// A QP in RTS with SENDs of these many packets posted.
    fn posted(config: Config, packets: &[u32]) -> Self {
        let mut qp = Self::reset();
        qp.requester.start(config);
        packets.iter().for_each(|&n| qp.post(n));
        qp
    }

    /// The same, after a run that sent them.
    fn waiting(config: Config, packets: &[u32]) -> Self {
        let mut qp = Self::posted(config, packets);
        qp.send();
        let _ = qp.timer_after(0);
        qp
    }

    /// A QP that has timed a round trip with packet 0.
    fn timed(config: Config, round_trip: u64) -> Self {
        let mut qp = Self::waiting(config, &[1]);
        qp.queue.now += round_trip;
        qp.answer(ACK, 0);
        qp
    }

    /// Sends all that the window allows, however pacing spreads it, and lets the timer start.
    fn send_paced(&mut self) -> Vec<(u32, u32, bool)> {
        let mut sent = self.send();
        while let Wake::Promptly(time) = self.timer_after(0) {
            self.queue.now = time;
            let _ = self.timer_after(0);
            sent.extend(self.send());
        }
        sent
    }

    /// Lets a round trip pass, and delivers an answer.
    fn answer_later(&mut self, syndrome: Syndrome, packet: u32) {
        self.queue.now += ROUND_TRIP;
        self.answer(syndrome, packet);
    }

    /// A QP in RTS with these requests posted.
    fn with(config: Config, requests: &[Request]) -> Self {
        let mut qp = Self::posted(config, &[]);
        qp.queue.posted.extend(requests.iter().copied().map(Ok));
        qp
    }

    fn post(&mut self, packets: u32) {
        self.queue.posted.push(Ok(send_of(packets * 256)));
    }

    fn peek(&mut self, limit: u32) -> Option<Transmit> {
        self.requester.peek(&mut self.queue, limit)
    }

    /// Sends one burst. Returns its first packet, its size and whether it asks for an ACK.
    fn send_one(&mut self, limit: u32) -> Option<(u32, u32, bool)> {
        let transmit = self.peek(limit)?;
        self.requester.sent(&mut self.queue, &transmit);
        let burst = transmit.burst;
        Some((
            burst.psn.since(START),
            burst.packet_count(),
            burst.ack_request,
        ))
    }

    fn send(&mut self) -> Vec<(u32, u32, bool)> {
        std::iter::from_fn(|| self.send_one(u32::MAX)).collect()
    }

    fn answer(&mut self, syndrome: Syndrome, packet: u32) {
        let ack = Ack {
            psn: START.plus(packet),
            syndrome,
            msn: 0,
        };
        self.requester.handle_ack(&mut self.queue, &ack);
    }

    /// Delivers a response, each byte of which is the number of its packet.
    fn respond(&mut self, response: Response) {
        let first = response.psn.since(START);
        let payload: Vec<_> = (0..response.length)
            .map(|i| (first + i / 256) as u8)
            .collect();
        let mut sink = self.queue.sink(&payload);
        assert_eq!(self.requester.handle_response(&mut sink, &response), Ok(()));
        drop(sink);
        assert_eq!(self.queue.release_kept(&mut self.requester), Ok(()));
    }

    /// Carries out the local request that is due, if any, and returns its place in the queue.
    fn execute(&mut self, result: Result<(), Status>) -> Option<usize> {
        assert_eq!(self.peek(1), None);
        let index = self.requester.local_request()?;
        self.requester.local_done(&mut self.queue, result);
        Some(self.queue.position(index))
    }

    fn timer_after(&mut self, delay: u64) -> Wake {
        self.queue.now += delay;
        self.requester.poll_timer(&mut self.queue)
    }

    /// Lets time pass until the timer has expired, and sends what is then offered.
    fn expire(&mut self) -> Vec<(u32, u32, bool)> {
        let (Wake::At(deadline) | Wake::Promptly(deadline)) = self.timer_after(0) else {
            panic!("no timer is running");
        };
        assert!(deadline > self.queue.now);
        let _ = self.timer_after(deadline - self.queue.now);
        let sent = self.send();
        match self.timer_after(0) {
            // It has put the packet off, so as not to send in step with other QPs.
            Wake::Promptly(time) if sent.is_empty() => {
                self.queue.now = time;
                self.send()
            }
            _ => sent,
        }
    }

    /// Flushes if the QP has failed, and returns every status so far.
    fn statuses(&mut self) -> &[Status] {
        assert!(!self.requester.flush(&mut self.queue, u32::MAX));
        &self.queue.completed
    }

    fn count(&self, event: Event) -> u64 {
        self.queue.counters[event]
    }
}
