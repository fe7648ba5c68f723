// SPDX-License-Identifier: GPL-2.0

//! Saying why a rule may never strike. It is set anyway, since its QP or its traffic may come.

use super::Listed;
use crate::{
    device::Device,
    items::Scope,
    kernel::netlink::Qp,
    meter::{Meter, Object},
    note,
};
use anyhow::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    Set,
    Listed,
}

/// Returns the counters of the arriving requests that a fault needs, if it needs any.
fn arrivals(fault: &str) -> Option<&'static [&'static str]> {
    match fault {
        "rnr" => Some(&["rx_send_requests", "rx_write_imm_requests"]),
        "access" => Some(&[
            "rx_write_requests",
            "rx_read_requests",
            "rx_atomic_requests",
            "rx_flush_requests",
        ]),
        _ => None,
    }
}

/// Returns whether a QP that the rule covers has counted any of `names`.
fn has_counted(meter: &mut Meter, qps: &[Qp], names: &[&str]) -> Result<bool> {
    let counters = meter.catalog.select(Scope::Qp, names)?;
    let readings = meter.read(qps.iter().map(Object::from), &counters)?;
    Ok((readings.into_iter().flatten().flatten()).any(|it| it.value != 0))
}

fn doubt(device: &Device, rule: &Listed, when: When) -> Result<Option<String>> {
    let (name, fault) = (&device.name, rule.get("fault").unwrap_or_default());
    if rule.number("seen") != Some(0) || (rule.get("qp").is_none() && arrivals(fault).is_none()) {
        return Ok(None);
    }
    let mut meter = Meter::open(device.clone())?;
    let mut qps = meter.qps()?;
    let (number, port) = (rule.number("qp"), rule.number("port"));
    // Every device has a QP 1 that receives, and that says nothing of the programs on it.
    qps.retain(|qp| number.map_or(qp.number != Qp::GSI, |it| it == u64::from(qp.number)));
    if let (Some(number), []) = (number, &qps[..]) {
        return Ok(Some(format!(
            "{name} has no QP {number}; \"rox top\" lists the QPs"
        )));
    }
    qps.retain(|qp| {
        port.zip(qp.port)
            .is_none_or(|(it, own)| it == u64::from(own))
    });
    if let (Some(number), Some(port), []) = (number, port, &qps[..]) {
        return Ok(Some(format!("QP {number} is not on port {port}")));
    }
    let Some(names) = arrivals(fault) else {
        return Ok(None);
    };
    // A rule that has only just been set has had no time to see them.
    if when == When::Set && has_counted(&mut meter, &qps, names)? {
        return Ok(None);
    }
    let who = number.map_or(name.to_string(), |it| format!("QP {it}"));
    Ok(Some(format!(
        "{fault} strikes only requests that arrive, and {who} has had none; \
         for those that it sends, set the rule on its peer"
    )))
}

pub fn voice(device: &Device, rules: &[Listed], when: When) {
    for rule in rules {
        // The rule stands even if its QPs cannot be looked at.
        if let (Ok(Some(doubt)), Some(id)) = (doubt(device, rule, when), rule.number("id")) {
            note(format_args!("rule {id} cannot strike yet: {doubt}"));
        }
    }
}
