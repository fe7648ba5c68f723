// SPDX-License-Identifier: GPL-2.0

//! UC and UD, which answer nothing and drop what they cannot take.

use roce::responder::GRH_LEN;

use super::*;

impl Qp {
    fn unreliable(service: Service, receives: &[u32]) -> Self {
        let mut qp = Self::init(receives);
        qp.responder.configure(Config { service, ..CONFIG });
        qp
    }

    /// Delivers a batch, which gets no answer, and returns the length of each message so far.
    fn lengths_after(&mut self, service: Service, bursts: &[Burst]) -> Vec<u32> {
        for &burst in bursts {
            let payload = vec![1; (GRH_LEN + burst.length) as usize];
            let burst = Burst { service, ..burst };
            let outcome = (self.responder).receive(&mut self.queue.sink(&payload), &burst);
            assert_eq!((outcome.event, self.responder.take_ack()), (None, None));
        }
        let completed = self.queue.completed.iter();
        completed.map(|it| it.completion.byte_len).collect()
    }
}

#[test]
fn a_gap_loses_its_message_and_the_next_takes_the_receive() {
    let long = send(0, 1000);
    let mut qp = Qp::unreliable(Service::Uc, &[1000]);
    // A packet that comes late does not revive the message.
    let bursts = [nth(long, 0), nth(long, 2), long.slice(1, 3), send(77, 5)];
    assert_eq!(qp.lengths_after(Service::Uc, &bursts), [5]);
    assert_eq!(qp.count(Event::OutOfSequence), 4);
    assert_eq!(qp.responder.expected_psn(), START.plus(78));
}

#[test]
fn a_first_packet_ends_the_message_before_it() {
    let mut qp = Qp::unreliable(Service::Uc, &[1000]);
    let bursts = [nth(send(0, 600), 0), write_imm(1, 300)];
    assert_eq!(qp.lengths_after(Service::Uc, &bursts), [300]);
}

#[test]
fn a_message_with_no_receive_is_dropped_whole() {
    let mut qp = Qp::unreliable(Service::Uc, &[]);
    qp.lengths_after(Service::Uc, &[nth(send(0, 600), 0)]);
    qp.queue.posted.push_back(Receive::new(600));
    let bursts = [send(0, 600).slice(1, 2), send(3, 1)];
    assert_eq!(qp.lengths_after(Service::Uc, &bursts), [1]);
    assert_eq!(qp.count(Event::OutOfBuffer), 1);
}

#[test]
fn a_bad_request_is_a_counted_drop() {
    for (service, burst) in [
        (Service::Uc, with(write(0, 600), |b| b.reth.rkey = 0)),
        (Service::Uc, with(write_imm(0, 1), |b| b.reth.rkey = 0)),
        (Service::Uc, with(write(0, 1), |b| b.reth.length = 2)),
        (Service::Uc, with(send(0, 255), |b| b.last = false)),
        (Service::Ud, with(send(0, 257), |b| b.mtu = Mtu::MAX)),
    ] {
        let mut qp = Qp::unreliable(service, &[999]);
        assert_eq!(qp.lengths_after(service, &[burst, send(9, 1)]).len(), 1);
        assert_eq!((qp.count(Event::InvalidDropped), qp.written()), (1, 0));
        assert_eq!(qp.statuses(), [Success]);
    }
}

#[test]
fn a_datagram_has_any_psn_and_its_network_header_counts() {
    let mut qp = Qp::unreliable(Service::Ud, &[40, 296, 41]);
    let bursts = [send(9, 0), send(9, 256), send(3, 1)];
    assert_eq!(qp.lengths_after(Service::Ud, &bursts), [40, 296, 41]);
}

#[test]
fn a_message_that_is_too_long_uses_no_receive_but_an_srqs() {
    for (service, capacity, length, header) in [
        (Service::Uc, 9, 10, 0),
        (Service::Uc, 300, 1000, 0),
        (Service::Uc, 999, 1000, 0),
        (Service::Ud, 49, 10, GRH_LEN),
    ] {
        for shared in [false, true] {
            let mut qp = Qp::unreliable(service, &[capacity; 3]);
            qp.queue.shared = shared;
            let lengths = qp.lengths_after(service, &[send(0, length), send(4, 5)]);
            assert_eq!(lengths.last(), Some(&(header + 5)));
            assert_eq!(qp.count(Event::InvalidDropped), 1);
            assert_eq!(
                qp.statuses(),
                [LocalLength, Success][usize::from(!shared)..]
            );
        }
    }
}

#[test]
fn a_receive_with_a_bad_key_fails_the_qp() {
    for service in [Service::Uc, Service::Ud] {
        let mut qp = Qp::unreliable(service, &[99, 99]);
        qp.queue.posted[0].writable = 0;
        qp.lengths_after(service, &[send(0, 10)]);
        assert_eq!(qp.statuses(), [LocalProtection, Flushed]);
    }
}
