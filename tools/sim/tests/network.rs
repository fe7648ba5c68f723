// SPDX-License-Identifier: GPL-2.0

//! What the transport achieves through a bottleneck, beside TCP and rxe.

use roce::{
    Ecn,
    Operation::{
        self,
        Read,
        Send,
        Write, //
    }, //
};
use sim::network::{
    Case,
    Device::{
        self,
        Rox,
        Rxe, //
    },
    Discipline,
    Report,
    Roce,
    Traffic,
    MS, //
};

fn roce(operation: Operation, length: u32, devices: [Device; 2]) -> Roce {
    Roce {
        operation,
        length,
        devices,
        depth: 16,
        ecn: Ecn::NotEct,
    }
}

/// Each operation and each size, between these devices.
fn work(devices: [Device; 2]) -> [Traffic; 4] {
    [(Write, 64), (Send, 1024), (Read, 64), (Read, 1024)]
        .map(|(operation, kib)| Traffic::Roce(roce(operation, kib << 10, devices)))
}

/// Plays a case between rox's own QPs, and checks what must hold in all of them.
#[track_caller]
fn play(case: &Case) -> Report {
    let report = case.play();
    assert_eq!(report.deaths(), 0, "{}", describe(case));
    at_least(1.25, report.cost(), case);
    report
}

fn describe(case: &Case) -> String {
    let flows = case.flows.iter().take(2).copied().collect();
    format!(
        "{} flows of {:?}",
        case.flows.len(),
        Case {
            flows,
            ..case.clone()
        }
    )
}

#[track_caller]
fn at_least(found: f64, least: f64, case: &Case) {
    assert!(
        found >= least,
        "{found:.2} is below {least:.2} with {}",
        describe(case)
    );
}

fn with(case: &Case, traffic: Traffic) -> Case {
    let flows = case.flows.iter().map(|it| (traffic, it.1)).collect();
    Case {
        flows,
        ..case.clone()
    }
}

#[test]
fn one_flow_gets_nine_tenths_of_what_tcp_does() {
    let slow = [(16, 0), (16, 1), (16, 10), (64, 10), (1000, 10)].map(|it| (100, it));
    for (mbit_per_s, (queue, ms)) in slow.into_iter().chain([(20, (16, 10)), (400, (64, 1))]) {
        let tcp = Case {
            mbit_per_s,
            ..Case::new(queue, ms * MS, &[Traffic::Tcp])
        };
        let least = 0.9 * tcp.play().goodput();
        for traffic in work([Rox, Rox]) {
            let case = with(&tcp, traffic);
            at_least(play(&case).goodput(), least, &case);
        }
    }
}

#[test]
fn a_long_fast_link_is_filled() {
    for queue in [1000, 4000] {
        let tcp = Case {
            mbit_per_s: 1000,
            duration_ns: 3000 * MS,
            ..Case::new(queue, 40 * MS, &[Traffic::Tcp])
        };
        let least = tcp.play().goodput().max(60.0);
        // The other two have too little posted.
        for traffic in work([Rox, Rox]).into_iter().skip(1).step_by(2) {
            let case = with(&tcp, traffic);
            at_least(play(&case).goodput(), least, &case);
        }
    }
}

#[test]
fn random_loss_costs_less_than_it_costs_tcp_or_rxe() {
    // TCP's larger packets have fewer headers, which shows when neither is held back.
    let ceiling = 0.975 * 100.0 * 1024.0 / 1082.0;
    for (loss, ms) in [1, 10, 50].map(|it| [(it, 1), (it, 10)]).concat() {
        let tcp = Case {
            loss: [loss, 0],
            ..Case::new(64, ms * MS, &[Traffic::Tcp])
        };
        let least = tcp.play().goodput().min(ceiling);
        for (traffic, rxe) in work([Rox, Rox]).into_iter().zip(work([Rxe, Rxe])) {
            let (case, rxe) = (with(&tcp, traffic), with(&tcp, rxe).play());
            at_least(play(&case).goodput(), least.max(rxe.goodput()), &case);
        }
    }
}

/// About one flow in twenty loses its very first packet here, before it has timed a round trip.
#[test]
fn early_loss_does_not_cripple_a_flow() {
    let tcp = Case {
        loss: [50, 0],
        duration_ns: 1000 * MS,
        ..Case::new(64, 10 * MS, &[Traffic::Tcp])
    };
    // One second is short enough for luck to matter, to TCP too.
    let least = tcp.play().goodput() / 2.0;
    for seed in 0..100 {
        let case = Case {
            seed,
            ..with(&tcp, work([Rox, Rox])[0])
        };
        at_least(case.play().goodput(), least, &case);
    }
}

#[test]
fn mild_reordering_costs_nothing() {
    for traffic in work([Rox, Rox]) {
        let orderly = Case::new(1000, 4 * MS, &[traffic]);
        let case = Case {
            reordering: (50, MS / 2),
            ..orderly.clone()
        };
        let (orderly, report) = (play(&orderly), play(&case));
        at_least(report.goodput(), 0.995 * orderly.goodput(), &case);
        at_least(orderly.cost() + 0.005, report.cost(), &case);
    }
}

#[test]
fn eight_flows_share_the_link_evenly() {
    for (queue, ms) in [(16, 1), (32, 0), (64, 0), (64, 1), (64, 10), (1000, 1)] {
        for traffic in work([Rox, Rox]) {
            let case = Case::new(queue, ms * MS, &[traffic; 8]);
            let report = play(&case);
            at_least(report.goodput(), 90.0, &case);
            at_least(report.fairness(), 0.9, &case);
        }
    }
}

#[test]
fn two_of_eight_flows_do_not_take_a_short_queue_for_themselves() {
    for traffic in work([Rox, Rox]) {
        let case = Case::new(16, 0, &[traffic; 8]);
        at_least(play(&case).fairness(), 0.75, &case);
    }
}

#[test]
fn a_flow_that_loses_its_first_packets_is_not_starved() {
    let traffic = Traffic::Roce(roce(Operation::Write, 64 << 10, [Rox, Rox]));
    for seed in 0..20 {
        let case = Case {
            seed,
            ..Case::new(16, MS, &[traffic; 8])
        };
        at_least(play(&case).fairness(), 0.9, &case);
    }
}

#[test]
fn hundreds_of_flows_fill_the_link() {
    for (flows, queue) in [(64, 16), (64, 64), (256, 16), (256, 256)] {
        for traffic in work([Rox, Rox]) {
            let case = Case::new(queue, MS, &vec![traffic; flows]);
            at_least(play(&case).goodput(), 85.0, &case);
        }
    }
}

#[test]
fn no_qp_dies_when_retries_alone_would_overload_the_link() {
    for (mbit_per_s, flows, devices, queue) in [
        (10, 256, 8, 16),
        (10, 256, 8, 1000),
        (100, 1024, 8, 16),
        (10, 256, 256, 16),
        (10, 256, 256, 64),
        (10, 256, 256, 256),
        (20, 256, 256, 1000),
    ] {
        for traffic in work([Rox, Rox]).into_iter().step_by(2) {
            let case = Case {
                mbit_per_s,
                devices,
                ..Case::new(queue, MS, &vec![traffic; flows])
            };
            assert_eq!(case.play().deaths(), 0, "{}", describe(&case));
        }
    }
}

#[test]
fn tcp_and_a_qp_each_get_three_tenths() {
    let (tail, red) = (Discipline::TailDrop, Discipline::Red(10, 30));
    for (queue, discipline) in [(16, tail), (64, tail), (1000, tail), (256, red)] {
        for traffic in work([Rox, Rox]) {
            let case = Case {
                discipline,
                ..Case::new(queue, MS, &[Traffic::Tcp, traffic])
            };
            let report = play(&case);
            at_least(report.share(0).min(report.share(1)), 30.0, &case);
        }
    }
}

#[test]
fn marks_take_the_place_of_losses() {
    for traffic in work([Rox, Rox]) {
        let case = Case {
            discipline: Discipline::Red(10, 30),
            ..Case::new(256, MS, &[traffic; 4])
        };
        let report = play(&case);
        at_least(report.marks as f64, 100.0, &case);
        at_least(1.01, report.cost(), &case);
    }
}

#[test]
fn a_peer_that_ignores_marks_does_not_make_a_qp_starve_tcp() {
    let traffic = Traffic::Roce(Roce {
        ecn: Ecn::Ect0,
        ..roce(Write, 64 << 10, [Rox, Rxe])
    });
    let case = Case {
        discipline: Discipline::Red(10, 30),
        ..Case::new(1000, MS, &[Traffic::Tcp, traffic])
    };
    at_least(play(&case).share(0), 30.0, &case);
}

#[test]
fn one_read_at_a_time_fills_a_link_whose_queue_can_hold_it() {
    let traffic = Traffic::Roce(Roce {
        depth: 1,
        ..roce(Read, 1 << 20, [Rox, Rox])
    });
    for (queue, least) in [(16, 40.0), (256, 80.0)] {
        let case = Case::new(queue, MS, &[traffic]);
        at_least(play(&case).goodput(), least, &case);
    }
}

#[test]
fn rxe_at_either_end_does_no_worse_than_at_both() {
    for (kind, both) in work([Rxe, Rxe]).into_iter().enumerate() {
        let mut gain = 0.0;
        for (queue, ms, loss) in [(16, 1, 0), (64, 10, 0), (64, 1, 10), (64, 10, 50)] {
            let network = Case {
                loss: [loss, 0],
                ..Case::new(queue, ms * MS, &[both])
            };
            let least = network.play().goodput();
            let case = with(&network, work([Rox, Rxe])[kind]);
            let report = case.play();
            assert_eq!(report.deaths(), 0);
            at_least(report.goodput(), least, &case);

            let report = with(&network, work([Rxe, Rox])[kind]).play();
            assert_eq!(report.deaths(), 0);
            gain += report.goodput() - least;
        }
        // Where rxe asks, its time-outs decide a single case, and can go either way.
        assert!(gain > -0.01, "{gain} with {both:?}");
    }
}
