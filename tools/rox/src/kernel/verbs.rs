// SPDX-License-Identifier: GPL-2.0

//! Safe calls of libibverbs and of rox's direct verbs.

#![expect(unsafe_code)]

use super::sys;
use rustix::io::Errno;
use std::{
    ffi::{c_int, CStr},
    io,
    net::{IpAddr, Ipv6Addr},
    ptr::NonNull,
    rc::Rc,
};

pub use sys::{roxdv_clock_info as ClockPage, roxdv_counter_item as ItemInfo};

/// The most items that the kernel reads in one call.
const ITEMS_PER_CALL: usize = 8191;

fn check(error: c_int) -> io::Result<()> {
    match error {
        0 => Ok(()),
        _ => Err(io::Error::from_raw_os_error(error)),
    }
}

fn non_null<T>(pointer: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(io::Error::last_os_error)
}

/// Calls `visit` with the index of each rox device, and a pointer that is valid during the call.
fn visit_devices(mut visit: impl FnMut(u32, *mut sys::ibv_device)) -> io::Result<()> {
    let mut count = 0;
    // SAFETY: `count` is writable.
    let list = non_null(unsafe { sys::ibv_get_device_list(&mut count) })?.as_ptr();
    // SAFETY: The list has `count` devices, which are valid until it is freed, after its last use.
    unsafe {
        for &device in std::slice::from_raw_parts(list, count as usize) {
            if sys::roxdv_is_supported(device) {
                visit(sys::ibv_get_device_index(device) as u32, device);
            }
        }
        sys::ibv_free_device_list(list);
    }
    Ok(())
}

/// Returns the netlink indices of the rox devices.
pub fn rox_devices() -> io::Result<Vec<u32>> {
    let mut indices = Vec::new();
    visit_devices(|index, _| indices.push(index))?;
    Ok(indices)
}

pub struct Port {
    pub state: String,
    pub mtu: u32,
    gid_count: u32,
}

impl Port {
    pub fn is_active(&self) -> bool {
        self.state == "active"
    }
}

pub struct Gid {
    pub index: u32,
    pub address: IpAddr,
}

/// An open rox device. The pointer is valid until this is dropped.
pub struct Context(NonNull<sys::ibv_context>);

impl Context {
    pub fn open(index: u32) -> io::Result<Self> {
        let mut context = Err(Errno::NODEV.into());
        visit_devices(|candidate, device| {
            if candidate == index {
                // SAFETY: `device` is valid during this call.
                context = non_null(unsafe { sys::ibv_open_device(device) }).map(Self);
            }
        })?;
        context
    }

    fn attributes(&self) -> io::Result<sys::roxdv_device_attr> {
        let mut attributes = Default::default();
        let size = size_of_val(&attributes);
        // SAFETY: The context is valid, and `size` bytes are writable.
        check(unsafe { sys::roxdv_query_device(self.0.as_ptr(), &mut attributes, size) })?;
        Ok(attributes)
    }

    pub fn has_write_imm(&self) -> io::Result<bool> {
        Ok(self.attributes()?.qp_caps & sys::ROXDV_QP_CAP_WRITE_IMM != 0)
    }

    pub fn items(&self) -> io::Result<Vec<ItemInfo>> {
        let query = |index| {
            let mut item = ItemInfo::default();
            let size = size_of_val(&item);
            // SAFETY: The context is valid, and `size` bytes are writable.
            check(unsafe {
                sys::roxdv_query_counter_item(self.0.as_ptr(), index, &mut item, size)
            })?;
            Ok(item)
        };
        (0..self.attributes()?.num_counter_items)
            .map(query)
            .collect()
    }

    pub fn port(&self, number: u32) -> io::Result<Port> {
        let mut port = sys::ibv_port_attr::default();
        // SAFETY: The context is valid, and `port` is writable.
        check(unsafe { sys::___ibv_query_port(self.0.as_ptr(), number as u8, &mut port) })?;
        // SAFETY: For any state, this returns a static string.
        let state = unsafe { CStr::from_ptr(sys::ibv_port_state_str(port.state)) };
        Ok(Port {
            state: state.to_string_lossy().into(),
            mtu: 128 << port.active_mtu,
            gid_count: port.gid_tbl_len as u32,
        })
    }

    /// `ibv_query_gid_table` cannot be given room for the tables of two ports.
    pub fn gids(&self, port: u32) -> io::Result<Vec<Gid>> {
        let mut gids = Vec::new();
        for index in 0..self.port(port)?.gid_count {
            let mut entry = sys::ibv_gid_entry::default();
            // SAFETY: The context is valid, and `entry` is writable.
            let error =
                unsafe { sys::ibv_query_gid_ex(self.0.as_ptr(), port, index, &mut entry, 0) };
            if error != Errno::NODATA.raw_os_error() {
                check(error)?;
                // SAFETY: Both views of a GID are 16 bytes of any value.
                let address = Ipv6Addr::from(unsafe { entry.gid.raw }).to_canonical();
                gids.push(Gid { index, address });
            }
        }
        Ok(gids)
    }

    pub fn clock_page(&self) -> io::Result<ClockPage> {
        let mut page = ClockPage::default();
        let size = size_of_val(&page);
        // SAFETY: The context is valid, and `size` bytes are writable.
        check(unsafe { sys::roxdv_get_clock_info(self.0.as_ptr(), &mut page, size) })?;
        Ok(page)
    }

    pub fn ticks(&self) -> io::Result<u64> {
        let mut values = sys::ibv_values_ex {
            comp_mask: sys::IBV_VALUES_MASK_RAW_CLOCK,
            ..Default::default()
        };
        // SAFETY: The context is valid, and `values` is writable.
        check(unsafe { sys::ibv_query_rt_values_ex(self.0.as_ptr(), &mut values) })?;
        Ok(values.raw_clock.tv_nsec as u64)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: The context is valid, and each of its objects would have kept `self` alive.
        unsafe { sys::ibv_close_device(self.0.as_ptr()) };
    }
}

impl ClockPage {
    pub fn ticks_to_ns(&self, ticks: u64) -> u64 {
        // SAFETY: This only reads `self`.
        unsafe { sys::roxdv_ticks_to_ns(self, ticks) }
    }

    pub fn bits(&self) -> u32 {
        self.mask.count_ones()
    }
}

pub fn port_item(port: u32, counter: u16) -> u64 {
    // SAFETY: This is arithmetic.
    unsafe { sys::roxdv_port_item(port, counter) }
}

pub fn qp_item(qp: u32, counter: u16) -> u64 {
    // SAFETY: This is arithmetic.
    unsafe { sys::roxdv_qp_item(qp, counter) }
}

pub fn kept_qp_item(qp: u32, counter: u16) -> u64 {
    // SAFETY: This is arithmetic.
    unsafe { sys::roxdv_kept_qp_item(qp, counter) }
}

pub fn gsi_item(port: u32, counter: u16) -> u64 {
    // SAFETY: This is arithmetic.
    unsafe { sys::roxdv_gsi_item(port, counter) }
}

/// A counters object. The pointer is valid until this is dropped.
pub struct Counters {
    object: NonNull<sys::ibv_counters>,
    _context: Rc<Context>,
}

impl Counters {
    pub fn new(context: &Rc<Context>) -> io::Result<Self> {
        // SAFETY: The context is valid, and so are attributes of zero.
        let object =
            unsafe { sys::ibv_create_counters(context.0.as_ptr(), &mut Default::default()) };
        Ok(Self {
            object: non_null(object)?,
            _context: context.clone(),
        })
    }

    /// Returns each item's value and timestamp.
    pub fn read(&self, items: &[u64]) -> io::Result<Vec<(u64, u64)>> {
        let mut samples = Vec::with_capacity(items.len());
        for items in items.chunks(ITEMS_PER_CALL) {
            let (mut values, mut timestamps) = (vec![0; items.len()], vec![0; items.len()]);
            // SAFETY: The object is valid, and the three arrays have the length that is passed.
            check(unsafe {
                sys::ibv_read_counters_ex(
                    self.object.as_ptr(),
                    items.as_ptr(),
                    values.as_mut_ptr(),
                    timestamps.as_mut_ptr(),
                    items.len() as u32,
                    0,
                )
            })?;
            samples.extend(values.into_iter().zip(timestamps));
        }
        Ok(samples)
    }
}

impl Drop for Counters {
    fn drop(&mut self) {
        // SAFETY: The object and its context are valid, and nothing uses the object after this.
        unsafe { sys::ibv_destroy_counters(self.object.as_ptr()) };
    }
}
