// SPDX-License-Identifier: GPL-2.0

//! UC and UD, which complete a request when it has been sent.

use super::*;

fn config(service: Service) -> Config {
    Config {
        service,
        window: 0,
        ..CONFIG
    }
}

#[test]
fn a_request_completes_with_its_last_packet_whatever_the_window() {
    let mut qp = Qp::posted(config(Service::Uc), &[70]);
    assert_eq!(qp.send_one(u32::MAX), Some((0, 64, false)));
    qp.answer(Syndrome::Nak(Nak::RemoteAccess), 1);
    assert_eq!(qp.statuses(), []);
    assert_eq!(qp.send(), [(64, 6, false)]);
    assert_eq!(qp.statuses(), [Success]);
    assert_eq!(qp.timer_after(0), Wake::Never);
}

#[test]
fn what_the_service_lacks_fails() {
    let invalidate = Request {
        verb: Verb::SendInvalidate(7),
        ..send_of(1)
    };
    for (service, request, status) in [
        (Service::Uc, read_of(1), LocalQpOperation),
        (Service::Uc, remote(ADD, 8), LocalQpOperation),
        (Service::Uc, remote(STORE, 8), LocalQpOperation),
        (Service::Uc, remote(FLUSH, 8), LocalQpOperation),
        (Service::Uc, invalidate, LocalQpOperation),
        (Service::Ud, invalidate, LocalQpOperation),
        (Service::Ud, remote(Operation::Write, 1), LocalQpOperation),
        (Service::Ud, LOCAL, LocalQpOperation),
        (Service::Ud, send_of(257), LocalLength),
    ] {
        let mut qp = Qp::with(config(service), &[send_of(256), request, send_of(1)]);
        assert_eq!(qp.send(), [(0, 1, false)]);
        assert_eq!(qp.statuses(), [Success, status, Flushed], "{request:?}");
    }
}

#[test]
fn sqe_resumes_after_the_packets_that_may_have_left() {
    let mut qp = Qp::posted(config(Service::Uc), &[5, 1]);
    qp.send_one(1);
    let transmit = qp.peek(2).unwrap();
    qp.requester.fault(&transmit, LocalProtection);
    assert_eq!(qp.statuses(), [LocalProtection, Flushed]);
    qp.post(2);
    qp.requester.recover();
    assert_eq!(qp.send(), [(3, 2, false)]);
    assert_eq!(qp.statuses(), [LocalProtection, Flushed, Success]);
}

#[test]
fn a_reliable_qp_does_not_recover() {
    let mut qp = Qp::posted(CONFIG, &[1]);
    qp.requester.fail();
    qp.requester.recover();
    assert_eq!(qp.statuses(), [Flushed]);
}
