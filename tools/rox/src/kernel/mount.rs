// SPDX-License-Identifier: GPL-2.0

//! Finding the module's directories in configfs and debugfs.

use rustix::mount::{fsconfig_create, fsmount, fsopen, FsMountFlags, FsOpenFlags, MountAttrFlags};
use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::PathBuf,
};

pub struct ModuleDir {
    pub path: PathBuf,
    _private_mount: Option<OwnedFd>,
}

impl ModuleDir {
    /// Where the file system is not mounted, as under `ip netns exec`, this makes a mount that is
    /// attached nowhere and ends with the process.
    pub fn open(file_system: &str, usual_place: &str) -> io::Result<Self> {
        let mut path = PathBuf::from(format!("{usual_place}/rdma_rox"));
        let mut private_mount = None;
        if !path.try_exists()? {
            let context = fsopen(file_system, FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_create(&context)?;
            let mount = fsmount(
                context,
                FsMountFlags::FSMOUNT_CLOEXEC,
                MountAttrFlags::empty(),
            )?;
            path = format!("/proc/self/fd/{}/rdma_rox", mount.as_raw_fd()).into();
            private_mount = Some(mount);
        }
        Ok(Self {
            path,
            _private_mount: private_mount,
        })
    }

    /// Keeps other runs of this program from changing the directory, until the result is dropped.
    pub fn lock(&self) -> io::Result<File> {
        let directory = File::open(&self.path)?;
        rustix::fs::flock(&directory, rustix::fs::FlockOperation::LockExclusive)?;
        Ok(directory)
    }
}
