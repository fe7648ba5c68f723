// SPDX-License-Identifier: GPL-2.0

//! What only processes have: contexts, udata, mappings and pinned memory.

pub mod context;
mod dmabuf;
pub(crate) mod mmap;
pub(crate) mod pmem;
pub mod privilege;
pub mod udata;
pub mod umem;
