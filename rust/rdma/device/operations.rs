// SPDX-License-Identifier: GPL-2.0

//! The [`Driver`] trait, and the attributes that `query_device` reports.

use super::data;
use crate::{
    ah,
    bindings,
    comp_cntr,
    context::{
        self,
        Context as _, //
    },
    counters,
    cq,
    mr,
    pd,
    port,
    qp,
    statistic,
    udata::{
        Query,
        Udata, //
    }, //
};
use core::marker::PhantomData;
use kernel::{
    error::{
        from_result,
        VTABLE_DEFAULT_ERROR, //
    },
    fmt::Write,
    impl_flags,
    prelude::*,
    str::Formatter, //
};
use support::ptp;

/// A device's identity and limits.
#[derive(Default)]
pub struct Attributes {
    /// The device's capability flags.
    pub capabilities: Capabilities,
    /// The vendor's OUI.
    pub vendor_id: u32,
    /// The vendor's number for the model.
    pub vendor_part_id: u32,
    /// The major, minor and patch numbers that tools show as the firmware's version.
    pub firmware_version: [u16; 3],
    /// The maximum number of QPs.
    pub max_qp: u32,
    /// The maximum number of work requests in a work queue.
    pub max_qp_wr: u32,
    /// The maximum number of SGEs in a work request.
    pub max_sge: u32,
    /// The maximum number of outstanding RDMA READs and atomics of a QP, in each direction.
    pub max_rd_atomic: u32,
    /// The maximum number of SRQs. `max_qp_wr` and `max_sge` apply to SRQs too.
    pub max_srq: u32,
    /// The maximum number of AHs.
    pub max_ah: u32,
    /// The maximum number of multicast groups.
    pub max_groups: u32,
    /// The maximum number of QPs in a multicast group.
    pub max_group_members: u32,
    /// The maximum number of CQs.
    pub max_cq: u32,
    /// The maximum number of CQEs in a CQ.
    pub max_cqe: u32,
    /// The maximum number of completion counters.
    pub max_comp_cntr: u32,
    /// The maximum number of MRs.
    pub max_mr: u32,
    /// The maximum number of MWs.
    pub max_mw: u32,
    /// The maximum size of an MR, in bytes.
    pub max_mr_size: u64,
    /// The maximum number of PDs.
    pub max_pd: u32,
    /// The longest time before an ACK is sent, encoded as a QP's time-out is.
    pub ack_delay: u8,
    /// The rate of the clock that stamps completions, in kHz.
    pub core_clock_khz: u64,
    /// The valid bits of a completion timestamp.
    pub timestamp_mask: u64,
}

impl_flags!(
    /// A device's capability flags, besides those that follow from the operations it implements.
    #[derive(Clone, Copy, Default)]
    pub struct Capabilities(usize);

    /// One of the `IB_DEVICE_*` flags.
    #[expect(clippy::enum_clike_unportable_variant)]
    #[derive(Clone, Copy)]
    pub enum Capability {
        /// A responder without a receive WQE sends an RNR NAK.
        RnrNak = bindings::IB_DEVICE_RC_RNR_NAK_GEN,
        /// Ports count packets with a wrong P_Key.
        BadPkeyCounter = bindings::IB_DEVICE_BAD_PKEY_CNTR,
        /// Ports count datagrams with a wrong Q_Key.
        BadQkeyCounter = bindings::IB_DEVICE_BAD_QKEY_CNTR,
        /// A QP in SQD can change its port.
        ChangePort = bindings::IB_DEVICE_CHANGE_PHY_PORT,
        /// A datagram's AH must have its QP's port.
        AhPortEnforced = bindings::IB_DEVICE_UD_AV_PORT_ENFORCE,
        /// An SRQ can be resized.
        SrqResize = bindings::IB_DEVICE_SRQ_RESIZE,
        /// MWs of type 1 can be bound.
        Mw = bindings::IB_DEVICE_MEM_WINDOW,
        /// MWs of type 2B can be bound.
        MwType2B = bindings::IB_DEVICE_MEM_WINDOW_TYPE_2B,
        /// RC QPs have ATOMIC WRITE.
        AtomicWrite = bindings::IB_DEVICE_ATOMIC_WRITE,
        /// RC QPs have FLUSH for global visibility.
        FlushGlobal = bindings::IB_DEVICE_FLUSH_GLOBAL,
        /// RC QPs have FLUSH for persistence.
        FlushPersistent = bindings::IB_DEVICE_FLUSH_PERSISTENT,
    }
);

/// A value of `enum rdma_driver_id`.
#[derive(Clone, Copy)]
pub struct DriverId(u32);

impl DriverId {
    /// Makes an id above those of all drivers in C.
    ///
    /// A lower id panics, which in a constant is a build error.
    pub const fn new(id: u32) -> Self {
        assert!(id > bindings::RDMA_DRIVER_IONIC);
        Self(id)
    }

    /// Takes over the id of a driver in C, for a driver that replaces it.
    ///
    /// # Safety
    ///
    /// The kernel must not have that driver, which would treat devices with its id as its own.
    pub const unsafe fn replacing(id: u32) -> Self {
        Self(id)
    }
}

/// A driver's data for one device, which also names the types of the device's main objects.
///
/// The data is dropped when the device has been removed, after all its objects.
#[vtable]
pub trait Driver: port::Ports + Sized + Send + Sync + 'static {
    /// The data for a context.
    type Context: context::Context<Self>;
    /// The data for a PD.
    type Pd: pd::ProtectionDomain<Self>;
    /// The data for an MR, or [`Unsupported`](crate::Unsupported).
    type Mr: mr::MemoryRegion<Self>;
    /// The data for a CQ, or [`Unsupported`](crate::Unsupported).
    type Cq: cq::CompletionQueue<Self>;
    /// The data for a QP, or [`Unsupported`](crate::Unsupported).
    type Qp: qp::QueuePair<Self>;

    /// The id by which rdma-core finds the driver's provider.
    const ID: DriverId;
    /// The version of the driver's user ABI.
    const ABI_VERSION: u32;
    /// The node description of the driver's devices.
    const DESCRIPTION: &'static CStr;

    /// Returns the device's identity and limits.
    ///
    /// Creating a PD, CQ, SRQ, AH or completion counter beyond its limit fails with `ENOMEM`.
    /// Kernel users' objects are counted apart from those of processes.
    fn attributes(&self) -> Attributes;

    /// Declares the optional kinds of object that the driver supports, such as MWs.
    fn add_objects(_objects: &mut Objects<'_, Self>) {}

    /// Returns a PTP clock that agrees with the wall-clock time of the device's completions.
    fn ptp_clock(&self) -> Result<KBox<dyn ptp::Clock>> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Checks the address vector of a new AH. Without `udata` this must not sleep.
    fn create_ah(&self, _av: &qp::AddressVector, _udata: Option<&mut Udata<'_>>) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}

/// The kinds of object that a driver can add, each with the type of its data.
pub struct Objects<'a, T> {
    ops: &'a mut bindings::ib_device_ops,
    _driver: PhantomData<fn(T) -> T>,
}

impl<T: Driver> Objects<'_, T> {
    /// Adds MWs.
    pub fn windows<W: mr::MemoryWindow<T>>(&mut self) {
        mr::window::install::<T, W>(self.ops);
    }

    /// Adds counters objects.
    pub fn counters<C: counters::Counters<T>>(&mut self) {
        counters::install::<T, C>(self.ops);
    }

    /// Adds the counters of `rdma statistic qp`.
    pub fn statistics<S: statistic::Statistic<T>>(&mut self) {
        statistic::install::<T, S>(self.ops);
    }

    /// Adds completion counters.
    pub fn completion_counters<C: comp_cntr::CompletionCounter<T>>(&mut self) {
        comp_cntr::install::<T, C>(self.ops);
    }
}

pub(super) fn table<T: Driver>() -> Result<KBox<bindings::ib_device_ops>> {
    let mut ops = KBox::new(bindings::ib_device_ops::default(), GFP_KERNEL)?;
    ops.owner = kernel::module::this_module::<<T as Driver>::OwnerModule>()
        .as_ptr()
        .cast();
    ops.driver_id = T::ID.0;
    ops.uverbs_abi_ver = T::ABI_VERSION;
    ops.set_uverbs_robust_udata(1);
    ops.query_device = Some(query::<T>);
    ops.get_dev_fw_str = Some(firmware_string::<T>);
    port::install::<T>(&mut ops);
    context::install::<T>(&mut ops);
    pd::install::<T>(&mut ops);
    cq::install::<T>(&mut ops);
    qp::install::<T>(&mut ops);
    ah::install::<T>(&mut ops);
    mr::install::<T>(&mut ops);
    T::add_objects(&mut Objects {
        ops: &mut ops,
        _driver: PhantomData,
    });
    Ok(ops)
}

/// # Safety
///
/// Must be called as `ib_device_ops.query_device` of a device of `T`.
unsafe extern "C" fn query<T: Driver>(
    device: *mut bindings::ib_device,
    attr: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The device is registered or being registered, and the core passes null or its
        // system call's udata.
        unsafe {
            let device = data::<T>(device);
            Query::answer(udata, |query| match T::Context::HAS_QUERY_DEVICE {
                true => T::Context::query_device(device, query),
                false => Ok(()),
            })
        }?;
        // SAFETY: The device is registered or being registered, and its GUID does not change.
        let (ours, guid) = unsafe { (data::<T>(device).attributes(), (*device).node_guid) };
        let [major, minor, patch] = ours.firmware_version.map(u64::from);
        let mut attributes = bindings::ib_device_attr {
            fw_ver: (major << 32) | (minor << 16) | patch,
            sys_image_guid: guid,
            vendor_id: ours.vendor_id,
            vendor_part_id: ours.vendor_part_id,
            device_cap_flags: (usize::from(ours.capabilities)
                | bindings::IB_DEVICE_SYS_IMAGE_GUID
                | bindings::IB_DEVICE_CURR_QP_STATE_MOD
                | bindings::IB_DEVICE_PORT_ACTIVE_EVENT) as u64,
            kernel_cap_flags: bindings::IBK_ALLOW_USER_UNREG.into(),
            max_qp: ours.max_qp,
            max_qp_wr: ours.max_qp_wr,
            max_send_sge: ours.max_sge,
            max_recv_sge: ours.max_sge,
            max_sge_rd: ours.max_sge,
            max_qp_rd_atom: ours.max_rd_atomic,
            max_qp_init_rd_atom: ours.max_rd_atomic,
            max_res_rd_atom: ours
                .max_rd_atomic
                .saturating_mul(ours.max_qp)
                .min(i32::MAX as u32),
            atomic_cap: match ours.max_rd_atomic {
                0 => bindings::IB_ATOMIC_NONE,
                _ => bindings::IB_ATOMIC_HCA,
            },
            max_srq: ours.max_srq,
            max_srq_wr: ours.max_qp_wr,
            max_srq_sge: ours.max_sge,
            max_ah: ours.max_ah,
            max_mcast_grp: ours.max_groups,
            max_mcast_qp_attach: ours.max_group_members,
            max_total_mcast_qp_attach: ours.max_groups.saturating_mul(ours.max_group_members),
            max_cq: ours.max_cq,
            max_cqe: ours.max_cqe,
            max_mr: ours.max_mr,
            max_mw: ours.max_mw,
            max_mr_size: ours.max_mr_size,
            max_pd: ours.max_pd,
            max_pkeys: 1,
            local_ca_ack_delay: ours.ack_delay,
            hca_core_clock: ours.core_clock_khz,
            timestamp_mask: ours.timestamp_mask,
            ..Default::default()
        };
        if <T::Cq as cq::CompletionQueue<T>>::HAS_MODERATE {
            attributes.cq_caps.max_cq_moderation_count = u16::MAX;
            attributes.cq_caps.max_cq_moderation_period = u16::MAX;
        }
        mr::describe::<T>(&mut attributes);
        // SAFETY: The core passes an output that is valid for writes.
        unsafe { attr.write(attributes) };
        Ok(0)
    })
}

/// # Safety
///
/// Must be called as `ib_device_ops.get_dev_fw_str` of a device of `T`.
unsafe extern "C" fn firmware_string<T: Driver>(device: *mut bindings::ib_device, to: *mut c_char) {
    // SAFETY: The sysfs file and the netlink command that call this are disabled before the
    // device's data is dropped.
    let [major, minor, patch] = unsafe { data::<T>(device) }.attributes().firmware_version;
    let mut text = [0; bindings::IB_FW_VERSION_NAME_MAX as usize];
    // Three numbers of 16 bits always fit, and leave a terminator.
    let _ = Formatter::new(&mut text).write_fmt(fmt!("{major}.{minor}.{patch}"));
    // SAFETY: The core passes a buffer of `IB_FW_VERSION_NAME_MAX` bytes.
    unsafe { to.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
}
