// SPDX-License-Identifier: GPL-2.0

//! Makes bindings from rdma-core's headers, with the `bindgen` program that Linux needs too.

use std::{env, fs, process::Command};

const HEADERS: &str = "
#include <infiniband/roxdv.h>
#include <rdma/rdma_netlink.h>
";

const FUNCTIONS: &str = "roxdv_(is_supported|query_device|query_counter_item|(port|gsi)_item|\
    (kept_)?qp_item|get_clock_info|ticks_to_ns)|___ibv_query_port|ibv_((get|free)_device_list|\
    get_device_index|(open|close)_device|(create|destroy)_counters|read_counters_ex|\
    query_rt_values_ex|query_gid_ex|port_state_str)";

const CONSTANTS: &str = "roxdv_.*|ROXDV_.*|ibv_(values_mask|qp_type|qp_state)|\
    rdma_nldev_(command|attr)|RDMA_NL_NLDEV";

fn main() {
    let out = env::var("OUT_DIR").expect("Cargo sets OUT_DIR");
    let [header, bindings, wrappers, sources] =
        ["headers.h", "bindings.rs", "wrappers.c", "sources"].map(|name| format!("{out}/{name}"));
    fs::write(&header, HEADERS).expect("OUT_DIR is writable");

    let status = Command::new("bindgen")
        .args([&header, "--output", &bindings, "--depfile", &sources])
        .args(["--allowlist-function", FUNCTIONS])
        .args(["--allowlist-type", CONSTANTS, "--allowlist-var", CONSTANTS])
        .args(["--opaque-type", "ibv_(context|device|counters)"])
        .args(["--with-derive-default", "--no-prepend-enum-name"])
        .args(["--no-doc-comments", "--formatter", "none"])
        // Several verbs are inline functions.
        .args(["--experimental", "--wrap-static-fns"])
        .args(["--wrap-static-fns-path", &wrappers])
        .status()
        .expect("bindgen must be installed");
    assert!(
        status.success(),
        "the headers of rdma-core with rox's provider must be on C_INCLUDE_PATH"
    );
    cc::Build::new().file(wrappers).compile("wrappers");

    let sources = fs::read_to_string(sources).expect("bindgen lists what it read");
    for source in sources.split_whitespace() {
        if source.contains("/infiniband/") {
            println!("cargo::rerun-if-changed={source}");
        }
    }
    println!("cargo::rerun-if-env-changed=C_INCLUDE_PATH");
    println!("cargo::rustc-link-lib=ibverbs");
    println!("cargo::rustc-link-lib=rox");
}
