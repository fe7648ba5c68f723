// SPDX-License-Identifier: GPL-2.0

//! Work queues and completion queues.
//!
//! A work request waits in its [`WorkQueue`]: in a process's ring, or in slots that a kernel user
//! filled. The half of the QP that executes it copies it, once, into a private [`WqeCache`].

pub(crate) mod av;
mod cache;
mod cq;
mod header;
mod kernel_queue;
mod moderator;
mod ring;
mod send_header;
mod srq;
mod user_queue;
mod work_queue;

pub(crate) use self::{
    cache::{
        Wqe,
        WqeCache, //
    },
    cq::{
        Cq,
        CqeInfo,
        KernelCqe, //
    },
    header::RecvHeader,
    kernel_queue::KernelQueue,
    ring::{
        share,
        Ring, //
    },
    send_header::{
        Action,
        SendHeader, //
    },
    srq::Srq,
    user_queue::UserQueue,
    work_queue::{
        PostMode,
        WorkQueue,
        WqShape, //
    },
};
