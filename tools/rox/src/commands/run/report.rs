// SPDX-License-Identifier: GPL-2.0

//! The summary of a run.

use super::ledger::{Finding, QpRecord, Totals};
use crate::{
    commands::fault::{self, Listed},
    latency::Histogram,
    name::Name,
    note,
    output::{self, column, Column, Format, Record, Value},
};
use anyhow::Result;
use std::fmt;

impl QpRecord {
    fn with(&self, value: impl Fn(&Totals) -> u64) -> Value {
        self.totals.as_ref().map(value).into()
    }

    fn sum(&self, names: &[&str]) -> Value {
        self.with(|totals| names.iter().map(|it| totals.get(it)).sum())
    }

    fn latency(&self, time: impl Fn(&Histogram) -> Option<u64>) -> Value {
        let histogram = self.totals.as_ref().and_then(|it| it.latency.as_ref());
        let time = histogram.and_then(time);
        time.map(|it| Value::Nanoseconds(it.into())).into()
    }
}

/// The counters of the peer's requests. A WRITE with immediate is among the WRITEs.
const RECEIVED: [&str; 5] = [
    "rx_send_requests",
    "rx_write_requests",
    "rx_read_requests",
    "rx_atomic_requests",
    "rx_flush_requests",
];

fn flushed(totals: &Totals) -> u64 {
    totals.get("req_cqe_flush_error") + totals.get("resp_cqe_flush_error")
}

/// Ending a connection flushes its receives, which is no error.
fn errors(totals: &Totals) -> u64 {
    (totals.get("req_cqe_error") + totals.get("resp_cqe_error")).saturating_sub(flushed(totals))
}

const QPS: &[Column<QpRecord>] = &[
    column("device", "DEVICE", |it| it.device.as_ref().into()),
    column("port", "", |it| it.port.into()),
    column("qp", "QP", |it| it.number.into()),
    column("type", "TYPE", |it| it.kind.into()),
    column("pid", "PID", |it| it.pid.into()),
    column("process", "PROCESS", |it| it.process.as_ref().into()),
    column("peer", "PEER", |it| {
        it.peer.map(|it| it.0.to_string()).into()
    }),
    column("peer_qp", "PEER-QP", |it| it.peer.map(|it| it.1).into()),
    column("sends", "SENDS", |it| it.sum(&["latency_sends"])),
    column("writes", "WRITES", |it| it.sum(&["latency_writes"])),
    column("reads", "READS", |it| it.sum(&["latency_reads"])),
    column("atomics", "ATOMICS", |it| it.sum(&["latency_atomics"])),
    column("received", "RECEIVED", |it| it.sum(&RECEIVED)),
    column("delivered_bytes", "DELIVERED", |it| match it.kind {
        "RC" => it.sum(&["delivered_bytes"]),
        _ => Value::Missing,
    }),
    column("tx_bytes", "", |it| it.sum(&["tx_bytes"])),
    column("rx_bytes", "", |it| it.sum(&["rx_bytes"])),
    column("retransmits", "RETX", |it| {
        it.sum(&["tx_retransmitted_pkts"])
    }),
    column("errors", "ERRORS", |it| it.with(errors)),
    column("flushed", "", |it| it.with(flushed)),
    column("latency_mean_ns", "", |it| it.latency(Histogram::mean_ns)),
    column("latency_p50_ns", "P50", |it| {
        it.latency(|it| it.percentile_ns(50.0))
    }),
    column("latency_p99_ns", "P99", |it| {
        it.latency(|it| it.percentile_ns(99.0))
    }),
];

/// The program's processes wrote these texts, so they are shown as names are.
fn text(text: &str) -> Name {
    text.as_bytes().into()
}

const FINDINGS: &[Column<Finding>] = &[
    column("kind", "", |it| it.kind().into()),
    column("rule", "", |it| Value::Name(text(&it.broken.rule))),
    column("device", "", |it| it.device.as_ref().into()),
    column("qp", "", |it| it.qp.into()),
    column("wr_id", "", |it| it.broken.wr_id.into()),
    column("pid", "", |it| it.pid.into()),
    column("process", "", |it| it.process.as_ref().into()),
    column("detail", "", |it| Value::Name(text(&it.broken.detail))),
];

impl Finding {
    fn kind(&self) -> &'static str {
        if self.broken.is_hint {
            "hint"
        } else {
            "finding"
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, broken) = (self.kind(), &self.broken);
        let (rule, detail) = (text(&broken.rule), text(&broken.detail));
        write!(
            out,
            "{kind}: QP {}, request {}: {rule}: {detail}",
            self.qp, broken.wr_id
        )
    }
}

/// Only JSON can have all of a QP's counters inside its row.
fn with_counters(qp: &QpRecord) -> Record {
    let counters = qp.totals.iter().flat_map(|it| &it.nonzero);
    let counters = (counters.filter(|(name, _)| !name.starts_with("latency_")))
        .map(|(name, value)| vec![("name", name.as_str().into()), ("value", (*value).into())]);
    let mut record = output::record(QPS, qp);
    record.push(("counters", Value::Records(counters.collect())));
    record
}

fn records<T>(columns: &[Column<T>], rows: &[T]) -> Value {
    Value::Records(rows.iter().map(|it| output::record(columns, it)).collect())
}

pub struct Report {
    pub status: u8,
    /// The seed, if the run was strict.
    pub seed: Option<u64>,
    pub qps: Vec<QpRecord>,
    pub findings: Vec<Finding>,
    pub rules: Vec<Listed>,
}

impl Report {
    fn table(&self) -> String {
        let mut text = String::new();
        if !self.qps.is_empty() {
            text += &output::table(QPS, &[], &self.qps);
        }
        if !self.rules.is_empty() {
            text += &format!(
                "\n{}",
                output::table(fault::COLUMNS, &["left_ns"], &self.rules)
            );
        }
        text.extend(self.findings.iter().map(|it| format!("rox: {it}\n")));
        text
    }

    pub fn render(&self, format: Format) -> Result<Vec<u8>> {
        match format {
            Format::Table => Ok(self.table().into()),
            Format::Csv => output::csv(
                Some(QPS.iter().map(|it| it.key)),
                self.qps.iter().map(|it| output::record(QPS, it)),
            ),
            Format::Json => output::json(vec![
                ("status", u32::from(self.status).into()),
                ("strict", self.seed.is_some().into()),
                ("seed", self.seed.into()),
                (
                    "qps",
                    Value::Records(self.qps.iter().map(with_counters).collect()),
                ),
                ("findings", records(FINDINGS, &self.findings)),
                ("faults", records(fault::COLUMNS, &self.rules)),
            ])
            .map(Into::into),
        }
    }

    /// Tells the user what the summary does not, or has told only a file.
    pub fn remark(&self, is_in_file: bool, format: Format, has_module: bool) {
        if is_in_file || format == Format::Csv {
            self.findings.iter().for_each(note);
        }
        if self.qps.is_empty() {
            note(match has_module {
                true => {
                    "the program made no QP on a rox device; \"rox doctor PROGRAM\" may say why"
                }
                false => "the program made no QP on a rox device, since the module is not loaded",
            });
        }
        if self.qps.iter().any(|it| it.totals.is_none()) {
            note("some QPs have no figures: they were another user's, or their device has gone");
        }
        for rule in self.rules.iter().filter(|it| it.number("hits") == Some(0)) {
            let (fault, device) = (rule.get("fault").unwrap_or_default(), &rule.device);
            let hint = match fault {
                "rnr" | "access" => "; it strikes only requests that arrive, so aim it at the peer",
                _ => "",
            };
            note(format_args!("{fault} never struck on {device}{hint}"));
        }
    }
}
