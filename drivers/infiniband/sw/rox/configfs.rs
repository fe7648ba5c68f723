// SPDX-License-Identifier: GPL-2.0

//! Devices with several ports or other settings, as directories in configfs.

use crate::{
    base::{
        ClockSettings,
        Settings, //
    },
    debug::parse,
    driver::Driver, //
};
use kernel::{
    configfs::{
        AttributeOperations,
        Group,
        GroupOperations,
        Subsystem, //
    },
    configfs_attrs,
    fmt::Write as _,
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    str::{
        CString,
        Formatter, //
    },
    sync::{
        aref::ARef,
        Mutex, //
    },
};
use rdma::device::Device;
use support::net::NetDevice;

pub(crate) fn subsystem() -> impl PinInit<Subsystem<Root>, Error> {
    let item_type = configfs_attrs! {
        container: Subsystem<Root>,
        data: Root,
        child: Directory,
        attributes: [],
    };
    Subsystem::new(c"rdma_rox", item_type, Ok(Root))
}

pub(crate) struct Root;

#[vtable]
impl GroupOperations for Root {
    type Child = Directory;

    fn make_group(&self, name: &CStr) -> Result<impl PinInit<Group<Directory>, Error>> {
        let item_type = configfs_attrs! {
            container: Group<Directory>,
            data: Directory,
            attributes: [
                enable: 0,
                netdevs: 1,
                clock_khz: 2,
                clock_bits: 3,
                clock_start: 4,
                write_imm: 5,
                same_device: 6,
                gso: 7,
                hardware_gso: 8,
            ],
        };
        let state = State {
            name: name.try_into()?,
            netdevs: KVec::new(),
            settings: Settings::default(),
            device: None,
        };
        let directory = try_pin_init!(Directory { state <- new_mutex!(state) });
        Ok(Group::new(name.try_into()?, item_type, directory))
    }
}

#[pin_data]
pub(crate) struct Directory {
    #[pin]
    state: Mutex<State>,
}

struct State {
    name: CString,
    netdevs: KVec<CString>,
    settings: Settings,
    /// `rdma link delete` or the loss of an interface may have removed it since.
    device: Option<Device>,
}

impl State {
    fn is_enabled(&self) -> bool {
        self.device.as_ref().is_some_and(Device::is_registered)
    }

    fn find_netdevs(&self) -> Result<KVec<ARef<NetDevice>>> {
        let name = &*self.name;
        let mut netdevs = KVec::<ARef<NetDevice>>::new();
        for interface in &self.netdevs {
            let interface = &**interface;
            let Some(netdev) = NetDevice::by_name(interface) else {
                pr_err!("{name}: not added: there is no interface {interface}\n");
                return Err(ENODEV);
            };
            if netdevs.iter().any(|it| core::ptr::eq(&**it, &*netdev)) {
                pr_err!("{name}: not added: netdevs names {interface} twice\n");
                return Err(EINVAL);
            }
            netdevs.push(netdev, GFP_KERNEL)?;
        }
        if netdevs.is_empty() {
            pr_err!("{name}: not added: netdevs names no interface\n");
            return Err(EINVAL);
        }
        Ok(netdevs)
    }

    fn enable(&mut self) -> Result {
        if self.is_enabled() {
            return Ok(());
        }
        // A removal that somebody else began still has the name and the interfaces.
        self.disable();
        if let Some(conflict) = self.settings.clock.conflict() {
            pr_err!("{}: not added: {conflict}\n", &*self.name);
            return Err(ERANGE);
        }
        let netdevs = self.find_netdevs()?;
        self.device = Some(Driver::add_device(&self.name, &netdevs, &self.settings)?);
        Ok(())
    }

    fn disable(&mut self) {
        if let Some(device) = self.device.take() {
            device.remove();
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.disable();
    }
}

impl Directory {
    fn change(&self, setting: &str, change: impl FnOnce(&mut State)) -> Result {
        let mut state = self.state.lock();
        if state.is_enabled() {
            pr_err!("{}: disable it to change {setting}\n", &*state.name);
            return Err(EBUSY);
        }
        change(&mut state);
        Ok(())
    }
}

fn show_number(page: &mut [u8], number: impl Into<u64>) -> Result<usize> {
    let mut page = Formatter::new(page);
    page.write_fmt(fmt!("{}\n", number.into()))?;
    Ok(page.bytes_written())
}

#[vtable]
impl AttributeOperations<0> for Directory {
    type Data = Self;

    fn show(this: &Self, page: &mut [u8; PAGE_SIZE]) -> Result<usize> {
        show_number(page, this.state.lock().is_enabled())
    }

    fn store(this: &Self, text: &[u8]) -> Result {
        if parse::boolean("enable", text)? {
            this.state.lock().enable()
        } else {
            this.state.lock().disable();
            Ok(())
        }
    }
}

#[vtable]
impl AttributeOperations<1> for Directory {
    type Data = Self;

    fn show(this: &Self, page: &mut [u8; PAGE_SIZE]) -> Result<usize> {
        let mut page = Formatter::new(page);
        for (index, name) in this.state.lock().netdevs.iter().enumerate() {
            if index != 0 {
                page.write_char(' ')?;
            }
            page.write_str(name.to_str()?)?;
        }
        page.write_char('\n')?;
        Ok(page.bytes_written())
    }

    fn store(this: &Self, text: &[u8]) -> Result {
        let names = parse::interfaces("netdevs", text)?;
        this.change("netdevs", |state| state.netdevs = names)
    }
}

/// Makes attribute `$id` show and set a field of [`Settings`], through a function of [`parse`].
macro_rules! setting {
    ($id:literal, $name:literal, $($field:ident).+, $parse:path $(, $range:expr)?) => {
        #[vtable]
        impl AttributeOperations<$id> for Directory {
            type Data = Self;

            fn show(this: &Self, page: &mut [u8; PAGE_SIZE]) -> Result<usize> {
                show_number(page, this.state.lock().settings.$($field).+)
            }

            fn store(this: &Self, text: &[u8]) -> Result {
                let value = $parse($name, text $(, $range)?)?;
                this.change($name, |state| state.settings.$($field).+ = value)
            }
        }
    };
}

setting!(2, "clock_khz", clock.khz, parse::number, ClockSettings::KHZ);
setting!(
    3,
    "clock_bits",
    clock.bits,
    parse::number,
    ClockSettings::BITS
);
setting!(4, "clock_start", clock.start, parse::number, 0..=u64::MAX);
setting!(5, "write_imm", write_imm, parse::boolean);
setting!(6, "same_device", same_device, parse::boolean);
setting!(7, "gso", gso, parse::boolean);
setting!(8, "hardware_gso", hardware_gso, parse::boolean);
