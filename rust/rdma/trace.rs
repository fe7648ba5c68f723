// SPDX-License-Identifier: GPL-2.0

//! Tracepoints that a module defines.
//!
//! `kernel::declare_trace!` can name only those in the kernel's own bindings.

use kernel::prelude::*;

/// What a tracepoint can be given with no further care.
pub trait Argument: sealed::Sealed {
    /// Its type in C.
    type Raw;

    /// Converts it.
    fn into_raw(self) -> Self::Raw;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl sealed::Sealed for $type {}

        impl Argument for $type {
            type Raw = Self;

            fn into_raw(self) -> Self {
                self
            }
        }
    )*};
}

integers!(u8, u32, u64);

impl sealed::Sealed for &'static CStr {}

impl Argument for &'static CStr {
    type Raw = *const c_char;

    fn into_raw(self) -> Self::Raw {
        self.as_char_ptr()
    }
}

/// Returns whether anybody listens to a tracepoint.
///
/// # Safety
///
/// `tracepoint` must be valid.
#[cfg(CONFIG_TRACEPOINTS)]
#[doc(hidden)]
#[inline(always)]
pub unsafe fn is_enabled(tracepoint: *const kernel::bindings::tracepoint) -> bool {
    use kernel::sync::atomic::{
        Atomic,
        Relaxed, //
    };

    // Without jump labels, `static_branch_unlikely!` would be a call.
    // SAFETY: By the safety requirements. C changes the count only atomically.
    let listeners = unsafe {
        Atomic::<i32>::from_ptr((&raw const (*tracepoint).key.key.enabled.counter).cast_mut())
    };
    listeners.load(Relaxed) != 0
}

/// Makes a module for each tracepoint, with the functions `is_enabled` and `emit`.
///
/// `$bindings` must have bindgen's declarations of the `rust_do_trace_*` functions, which a C file
/// defines with `CREATE_RUST_TRACE_POINTS`. Each event must take its pointers for C strings.
#[macro_export]
macro_rules! tracepoints {
    ($bindings:ident; $(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)*) => {$(
        #[allow(unsafe_code)]
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            #[inline(always)]
            pub(super) fn is_enabled() -> bool {
                #[cfg(CONFIG_TRACEPOINTS)]
                ::kernel::macros::paste! {{
                    extern "C" {
                        static [<__tracepoint_ $name>]: ::kernel::bindings::tracepoint;
                    }
                    // SAFETY: `DEFINE_TRACE` gives that name to a static of that type.
                    unsafe { $crate::trace::is_enabled(&raw const [<__tracepoint_ $name>]) }
                }}
                #[cfg(not(CONFIG_TRACEPOINTS))]
                false
            }

            pub(super) fn emit($($argument: $type),*) {
                $(let $argument = $crate::trace::Argument::into_raw($argument);)*
                #[cfg(CONFIG_TRACEPOINTS)]
                ::kernel::macros::paste! {
                    // SAFETY: The arguments are integers and static C strings.
                    unsafe { $bindings::[<rust_do_trace_ $name>]($($argument),*) };
                }
                #[cfg(not(CONFIG_TRACEPOINTS))]
                let _ = ($($argument),*);
            }
        }
    )*};
}
