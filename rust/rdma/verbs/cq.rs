// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use crate::{
    bindings,
    device::{
        self,
        Driver, //
    },
    object::Object,
    udata::Udata,
    upcall::{
        Target,
        Upcall, //
    },
    wr::Completed,
    Unsupported, //
};
use core::marker::PhantomData;
use kernel::{
    error::{
        from_result,
        VTABLE_DEFAULT_ERROR, //
    },
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        barrier::smp_mb,
        Arc, //
    },
};

const DISARMED: u32 = 0;
const ARMED_FOR_SOLICITED: u32 = 1;
const ARMED_FOR_ANY: u32 = 2;

/// Calls a CQ's completion and event handlers, from any context. Dropping it may sleep.
#[pin_data]
pub struct Notifier {
    #[pin]
    upcall: Upcall,
    armed: Atomic<u32>,
}

impl Notifier {
    /// Calls the completion handler if the CQ is armed for this CQE.
    ///
    /// Publish the CQE and issue a full barrier first. That pairs with the one in `req_notify_cq`:
    /// either this sees the CQ armed, or the user's next poll sees the CQE.
    ///
    /// A completion in error counts as `solicited`.
    #[inline]
    pub fn completed(&self, solicited: bool) {
        if self.is_armed_for(solicited) && self.armed.xchg(DISARMED, Relaxed) != DISARMED {
            self.upcall.completion();
        }
    }

    /// Returns whether [`Self::completed`] would call the handler.
    #[inline]
    pub fn is_armed_for(&self, solicited: bool) -> bool {
        let needed = if solicited {
            ARMED_FOR_SOLICITED
        } else {
            ARMED_FOR_ANY
        };
        self.armed.load(Relaxed) >= needed
    }

    /// Reports that the CQ has overflowed.
    pub fn overrun(&self) {
        self.upcall.event(bindings::IB_EVENT_CQ_ERR);
    }

    /// Arms the CQ, for any completion or for a solicited one. `req_notify_cq` does this.
    #[inline]
    pub fn arm(&self, solicited_only: bool) {
        if solicited_only {
            // A CQ that is armed for any completion must stay so.
            let _ = self.armed.cmpxchg(DISARMED, ARMED_FOR_SOLICITED, Relaxed);
        } else {
            self.armed.store(ARMED_FOR_ANY, Relaxed);
        }
    }
}

/// The attributes of a new CQ.
pub struct Init {
    /// The least number of CQEs that the CQ must hold.
    pub entries: u32,
    /// Whether CQEs carry timestamps.
    pub timestamps: bool,
    /// Calls the CQ's completion and event handlers.
    pub notifier: Arc<Notifier>,
}

/// The opcode of a work completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    /// A SEND.
    Send,
    /// A WRITE.
    RdmaWrite,
    /// A READ.
    RdmaRead,
    /// A compare-and-swap.
    CompareSwap,
    /// A fetch-and-add.
    FetchAdd,
    /// A local invalidation.
    LocalInvalidate,
    /// A fast registration.
    Register,
    /// A receive that a SEND consumed.
    Recv,
    /// A receive that an RDMA WRITE with immediate consumed.
    RecvRdmaWithImm,
}

/// What a receive carried besides its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// Nothing.
    None,
    /// An immediate, in network byte order.
    Immediate(u32),
    /// The rkey that a SEND with invalidate has invalidated.
    Invalidated(u32),
}

/// The network of a received datagram, whose receive buffer begins with the IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network {
    /// Whether the header is IPv4's.
    pub is_ipv4: bool,
    /// The VLAN id of the destination GID.
    pub vlan: Option<u16>,
}

/// A work completion for a kernel user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// An `enum ib_wc_status`.
    pub status: u8,
    /// The operation that completed.
    pub opcode: Opcode,
    /// The immediate data or the invalidated rkey.
    pub extra: Extra,
    /// The message's length.
    pub byte_len: u32,
    /// The remote QP's number.
    pub src_qp: u32,
    /// The local port.
    pub port: u8,
    /// The network that a datagram came from.
    pub network: Option<Network>,
}

/// The array that a kernel user polls into.
///
/// # Invariants
///
/// `entries` is the array of a poll of `cq`. It is valid for writes of `capacity` entries, of which
/// the first `len` are written.
pub struct Polled<'a> {
    cq: *mut bindings::ib_cq,
    entries: *mut bindings::ib_wc,
    capacity: usize,
    len: usize,
    /// Makes `'a` invariant, so that a driver cannot swap the arrays of two polls.
    _poll: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl Polled<'_> {
    /// Returns whether the array has no room for another completion.
    pub fn is_full(&self) -> bool {
        self.len == self.capacity
    }

    /// Appends the completion of `request`. If the array is full, the completion is lost.
    ///
    /// As with hardware, the completion is dropped if its QP has since been reset or destroyed. It
    /// is also dropped if it is out of order, or does not match its work request.
    pub fn push(&mut self, request: Completed, completion: &Completion) {
        let Some((qp, wr_id)) = request
            .redeem(self.cq, completion)
            .filter(|_| !self.is_full())
        else {
            return;
        };
        let mut wc = bindings::ib_wc {
            // Kernel users index a table of names with the status.
            status: u32::from(completion.status).min(bindings::IB_WC_GENERAL_ERR),
            opcode: match completion.opcode {
                Opcode::Send => bindings::IB_WC_SEND,
                Opcode::RdmaWrite => bindings::IB_WC_RDMA_WRITE,
                Opcode::RdmaRead => bindings::IB_WC_RDMA_READ,
                Opcode::CompareSwap => bindings::IB_WC_COMP_SWAP,
                Opcode::FetchAdd => bindings::IB_WC_FETCH_ADD,
                Opcode::LocalInvalidate => bindings::IB_WC_LOCAL_INV,
                Opcode::Register => bindings::IB_WC_REG_MR,
                Opcode::Recv => bindings::IB_WC_RECV,
                Opcode::RecvRdmaWithImm => bindings::IB_WC_RECV_RDMA_WITH_IMM,
            },
            byte_len: completion.byte_len,
            qp,
            src_qp: completion.src_qp,
            port_num: completion.port.into(),
            ..Default::default()
        };
        wc.__bindgen_anon_1.wr_id = wr_id;
        match completion.extra {
            Extra::None => {}
            Extra::Immediate(immediate) => {
                wc.wc_flags = bindings::IB_WC_WITH_IMM as c_int;
                wc.ex.imm_data = immediate;
            }
            Extra::Invalidated(key) => {
                wc.wc_flags = bindings::IB_WC_WITH_INVALIDATE as c_int;
                wc.ex.invalidate_rkey = key;
            }
        }
        if let Some(network) = completion.network {
            wc.wc_flags |= (bindings::IB_WC_GRH | bindings::IB_WC_WITH_NETWORK_HDR_TYPE) as c_int;
            wc.network_hdr_type = match network.is_ipv4 {
                true => bindings::RDMA_NETWORK_IPV4,
                false => bindings::RDMA_NETWORK_IPV6,
            } as u8;
            if let Some(vlan) = network.vlan {
                wc.wc_flags |= bindings::IB_WC_WITH_VLAN as c_int;
                wc.vlan_id = vlan;
            }
        }
        // SAFETY: The array is not full, so by the type invariant this entry can be written.
        unsafe { self.entries.add(self.len).write(wc) };
        self.len += 1;
    }
}

/// A driver's data for a CQ.
#[vtable]
pub trait CompletionQueue<T>: Sized + Send + Sync {
    /// Creates a CQ: for a process if there is `udata`, and otherwise for a kernel user.
    fn create(_device: &T, _init: Init, _udata: Option<&mut Udata<'_>>) -> Result<Self> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Returns how many CQEs the CQ can hold.
    fn capacity(&self) -> u32;

    /// Resizes the CQ to at least `entries` CQEs. Only a process can ask, and calls never overlap.
    fn resize(&self, _entries: u32, _udata: &mut Udata<'_>) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Has an event wait for `count` CQEs, but no longer than `period_us` after the first.
    fn moderate(&self, _count: u16, _period_us: u16) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Moves CQEs into a kernel user's array, in any context.
    ///
    /// An error is reported only if no CQE was moved, so it should persist until the next poll.
    fn poll(&self, _polled: &mut Polled<'_>) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Returns whether a poll would find nothing, in any context.
    fn is_empty(&self) -> bool;
}

#[vtable]
impl<T: Driver> CompletionQueue<T> for Unsupported {
    type OwnerModule = <T as Driver>::OwnerModule;

    fn capacity(&self) -> u32 {
        match *self {}
    }

    fn is_empty(&self) -> bool {
        match *self {}
    }
}

pub(crate) struct Data<D> {
    notifier: Arc<Notifier>,
    pub(crate) driver: D,
}

pub(crate) type Raw<T> = Object<bindings::ib_cq, Data<<T as Driver>::Cq>>;

pub(crate) fn install<T: Driver>(ops: &mut bindings::ib_device_ops) {
    if !T::Cq::HAS_CREATE {
        return;
    }
    ops.size_ib_cq = Raw::<T>::SIZE;
    ops.create_cq = Some(create::<T>);
    ops.resize_user_cq = T::Cq::HAS_RESIZE.then_some(resize::<T>);
    ops.modify_cq = T::Cq::HAS_MODERATE.then_some(moderate::<T>);
    ops.pre_destroy_cq = Some(silence::<T>);
    ops.destroy_cq = Some(destroy::<T>);
    ops.poll_cq = T::Cq::HAS_POLL.then_some(poll::<T>);
    ops.req_notify_cq = Some(request_notification::<T>);
}

/// # Safety
///
/// Must be called as `ib_device_ops.create_cq` of a device of `T`.
unsafe extern "C" fn create<T: Driver>(
    cq: *mut bindings::ib_cq,
    attr: *const bindings::ib_cq_init_attr,
    attrs: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    const TIMESTAMPS: u32 = bindings::IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION;

    // SAFETY: A registered device of `T` outlives its objects, and `attr` is valid in this call.
    let (device, attr) = unsafe { (device::data::<T>((*cq).device), &*attr) };
    let create = |udata: Option<&mut Udata<'_>>| {
        if attr.flags & !TIMESTAMPS != 0 {
            return Err(EOPNOTSUPP);
        }
        let user = udata.is_some();
        let notifier = pin_init!(Notifier {
            upcall <- Upcall::new(user),
            armed: Atomic::new(DISARMED),
        });
        let notifier = Arc::pin_init(notifier, GFP_KERNEL_ACCOUNT)?;
        let init = Init {
            entries: attr.cqe,
            timestamps: attr.flags & TIMESTAMPS != 0,
            notifier: notifier.clone(),
        };
        let driver = T::Cq::create(device, init, udata)?;
        notifier.upcall.set_cq_size(driver.capacity())?;
        let capacity = driver.capacity().try_into()?;
        // SAFETY: The CQ is not yet visible to anybody else, and this field is the driver's.
        unsafe { (*cq).cqe = capacity };
        Ok(Data { notifier, driver })
    };

    // SAFETY: The core passes a null or valid bundle.
    let udata = unsafe { bindings::bundle_udata(attrs) };
    // SAFETY: A registered device of `T` outlives its objects.
    let quota = &unsafe { device::quotas::<T>((*cq).device, udata) }.cqs;
    // SAFETY: The core allocated `Raw::SIZE` bytes. The udata is null or this call's.
    let errno = unsafe { Raw::<T>::create_within(quota, cq, udata, create) };
    if errno == 0 {
        // SAFETY: The CQ is now live, and destroying it closes the upcall.
        unsafe { Raw::<T>::data(cq).notifier.upcall.open(Target::Cq(cq)) };
    }
    errno
}

/// # Safety
///
/// Must be called as `ib_device_ops.resize_user_cq` of a device of `T`.
unsafe extern "C" fn resize<T: Driver>(
    cq: *mut bindings::ib_cq,
    entries: c_uint,
    udata: *mut bindings::ib_udata,
) -> c_int {
    let resize = |data: &Data<T::Cq>, udata: Option<&mut Udata<'_>>| {
        let (udata, upcall) = (udata.ok_or(EOPNOTSUPP)?, &data.notifier.upcall);
        // Unread completion events are bounded by the CQ's size, for which the process is charged.
        // So refuse to shrink the CQ below their number.
        upcall.set_cq_size(entries.min(data.driver.capacity()))?;
        let resized = data.driver.resize(entries, udata);
        upcall.set_cq_size(data.driver.capacity())?;
        resized?;
        let capacity = data.driver.capacity().try_into()?;
        // SAFETY: The CQ is live, this field is the driver's, and resizes do not overlap.
        unsafe { (&raw mut (*cq).cqe).write_volatile(capacity) };
        Ok(())
    };
    // SAFETY: The core keeps the CQ live during the call, and passes that call's udata.
    unsafe { Raw::<T>::update(cq, udata, resize) }
}

/// # Safety
///
/// Must be called as `ib_device_ops.modify_cq` of a device of `T`.
unsafe extern "C" fn moderate<T: Driver>(
    cq: *mut bindings::ib_cq,
    count: u16,
    period: u16,
) -> c_int {
    // SAFETY: The caller keeps the CQ live.
    let cq = unsafe { Raw::<T>::data(cq) };
    from_result(|| cq.driver.moderate(count, period).map(|()| 0))
}

/// Stops notifications before `ib_free_cq` cancels the work that they would queue.
///
/// # Safety
///
/// Must be called as `ib_device_ops.pre_destroy_cq` of a device of `T`.
unsafe extern "C" fn silence<T: Driver>(cq: *mut bindings::ib_cq) -> c_int {
    // SAFETY: The CQ is live until `destroy_cq`.
    unsafe { Raw::<T>::data(cq) }.notifier.upcall.close();
    0
}

/// # Safety
///
/// Must be called as `ib_device_ops.destroy_cq` of a device of `T`.
unsafe extern "C" fn destroy<T: Driver>(
    cq: *mut bindings::ib_cq,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The CQ is live. Its handlers can poll it until the upcall is closed, and after that
    // nobody uses it.
    unsafe { Raw::<T>::destroy_after(cq, udata, |data| data.notifier.upcall.close()) }
}

/// # Safety
///
/// Must be called as `ib_device_ops.poll_cq` of a device of `T`.
unsafe extern "C" fn poll<T: Driver>(
    cq: *mut bindings::ib_cq,
    capacity: c_int,
    entries: *mut bindings::ib_wc,
) -> c_int {
    // INVARIANT: The caller passes an array of `capacity` entries.
    let mut polled = Polled {
        cq,
        entries,
        capacity: capacity.try_into().unwrap_or(0),
        len: 0,
        _poll: PhantomData,
    };
    // SAFETY: The caller keeps the CQ live.
    match unsafe { Raw::<T>::data(cq) }.driver.poll(&mut polled) {
        Err(error) if polled.len == 0 => error.to_errno(),
        _ => polled.len as c_int,
    }
}

/// # Safety
///
/// Must be called as `ib_device_ops.req_notify_cq` of a device of `T`.
unsafe extern "C" fn request_notification<T: Driver>(
    cq: *mut bindings::ib_cq,
    flags: bindings::ib_cq_notify_flags,
) -> c_int {
    // SAFETY: The caller keeps the CQ live.
    let cq = unsafe { Raw::<T>::data(cq) };
    (cq.notifier).arm(flags.0 & bindings::IB_CQ_SOLICITED_MASK.0 == bindings::IB_CQ_SOLICITED.0);
    // See `Notifier::completed`.
    smp_mb(Full);
    (flags.0 & bindings::IB_CQ_REPORT_MISSED_EVENTS.0 != 0 && !cq.driver.is_empty()).into()
}
