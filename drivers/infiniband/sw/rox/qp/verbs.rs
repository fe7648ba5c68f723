// SPDX-License-Identifier: GPL-2.0

//! A QP as the RDMA core knows it.

use super::{
    create,
    modify::Control,
    Qp, //
};
use crate::{
    device::Rox,
    queue::{
        Mode,
        Posted,
        RecvHeader,
        SendHeader, //
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::Mutex, //
};
use rdma::{
    bh,
    qp::{
        Attributes,
        Capacity,
        Changes,
        Init,
        QueuePair,
        Type, //
    },
    table::Entry,
    udata::Udata,
    wr::{
        RecvList,
        SendList, //
    },
};

/// Dropping this unpublishes the QP, waits for its runners, and cancels its timer and work.
pub(crate) struct Handle {
    qp: Entry<Qp>,
    control: Pin<KBox<Mutex<Control>>>,
    capacity: Capacity,
}

impl QueuePair<Rox> for Handle {
    fn create(rox: &Rox, init: Init<'_, Rox>, udata: Option<&mut Udata<'_>>) -> Result<Self> {
        let port = match init.kind {
            Type::Rc => 1,
            Type::Gsi => init.port,
            Type::Uc | Type::Ud => return Err(EOPNOTSUPP),
        };
        let capacity = create::capacity(init.capacity, udata.is_some())?;
        Ok(Self {
            control: KBox::pin_init(new_mutex!(Control::new(port)), GFP_KERNEL_ACCOUNT)?,
            qp: create::create(&rox.device, init, capacity, port, udata)?,
            capacity,
        })
    }

    fn number(&self) -> u32 {
        self.qp.number
    }

    fn capacity(&self) -> Capacity {
        self.capacity
    }

    fn modify(&self, changes: &Changes<'_>) -> Result {
        self.control.lock().modify(&self.qp, changes)
    }

    fn query(&self) -> Attributes {
        self.control.lock().query(&self.qp)
    }

    fn post_send(&self, requests: &mut SendList<'_>) -> Result {
        let Posted::Kernel(queue) = &self.qp.sq else {
            return Err(EINVAL);
        };
        let mut slots = queue.lock();
        // It takes this lock, so it finds whatever part of the list is accepted.
        self.qp.bh_work.schedule();
        while let Some((header, request)) = requests.first() {
            let header = SendHeader::from(header);
            // Draining posts a WRITE to any type of QP.
            if slots.mode() != Mode::Flushing && !self.qp.may_post(&header) {
                return Err(EOPNOTSUPP);
            }
            slots.push(header, request)?;
        }
        Ok(())
    }

    fn post_recv(&self, requests: &mut RecvList<'_>) -> Result {
        let Posted::Kernel(queue) = &self.qp.rq else {
            return Err(EINVAL);
        };
        let mut slots = queue.lock();
        if slots.mode() == Mode::Flushing {
            self.qp.bh_work.schedule();
        }
        while let Some(request) = requests.first() {
            slots.push(RecvHeader, request)?;
        }
        Ok(())
    }

    fn doorbell(&self) {
        bh::without(|bh| self.qp.run(bh));
    }
}
