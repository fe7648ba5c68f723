// SPDX-License-Identifier: GPL-2.0

//! Finding a RoCE card beneath an interface, in sysfs.

use crate::name::Name;
use std::{
    fs::{self, DirEntry},
    os::unix::ffi::OsStrExt,
    path::Path,
};

fn entries(directory: &Path) -> impl Iterator<Item = DirEntry> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

fn reads(file: &Path, text: &str) -> bool {
    fs::read_to_string(file).is_ok_and(|it| it.trim() == text)
}

/// An iWARP card is of another type, and an InfiniBand one has another link layer.
fn is_roce(device: &Path) -> bool {
    reads(&device.join("node_type"), "1: CA")
        && entries(&device.join("ports")).any(|it| reads(&it.path().join("link_layer"), "Ethernet"))
}

fn find(interface: &Path) -> Option<Name> {
    let own = entries(&interface.join("device/infiniband")).find(|it| is_roce(&it.path()));
    own.map(|it| it.file_name().into()).or_else(|| {
        entries(interface)
            .filter(|it| it.file_name().as_bytes().starts_with(b"lower_"))
            .find_map(|lower| find(&lower.path()))
    })
}

/// Returns the RDMA device of a RoCE card that is `interface`, or is beneath it.
pub fn roce_card(interface: &Name) -> Option<Name> {
    find(&Path::new("/sys/class/net").join(interface.as_os_str()))
}
