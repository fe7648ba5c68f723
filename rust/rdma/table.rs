// SPDX-License-Identifier: GPL-2.0

//! Objects that the data path finds by number.
//!
//! A lookup takes no lock and writes only to the object that it finds. Removal waits for the
//! object's current holders, never for a grace period, and then drops the object in the remover's
//! own context. So a value may sleep when dropped although softirqs use it.

use crate::{
    bindings,
    random, //
};
use core::{
    marker::PhantomData,
    mem::ManuallyDrop,
    ops::{
        Deref,
        RangeInclusive, //
    },
    ptr::NonNull, //
};
use kernel::{
    prelude::*,
    sync::{
        rcu,
        Arc,
        Completion, //
    },
    types::{
        Opaque,
        ScopeGuard, //
    },
};

#[repr(C)]
#[pin_data]
struct Node<T> {
    /// Counts the [`Entry`] and every [`Hold`].
    #[pin]
    header: Opaque<bindings::rdma_table_node>,
    /// Completed by a [`Hold`] that is the last to go.
    #[pin]
    released: Completion,
    #[pin]
    value: T,
}

/// A map from numbers to values of `T`.
///
/// # Invariants
///
/// `nodes` is initialised. Each of its entries is a reservation, or a `Node<T>` that is freed no
/// sooner than a grace period after it is erased, and whose value lives while it has holders.
#[pin_data(PinnedDrop)]
pub struct Table<T> {
    #[pin]
    nodes: Opaque<bindings::xarray>,
    /// Where the search for a free number begins. The lock of `nodes` protects it.
    #[pin]
    next: Opaque<u32>,
    numbers: RangeInclusive<u32>,
    /// Whether each search begins at random instead.
    scattered: bool,
    /// Invariant, because a shared table takes values as well as gives them.
    _values: PhantomData<fn(T) -> T>,
}

// SAFETY: An XArray belongs to no thread, and the table owns no value.
unsafe impl<T: Send + Sync> Send for Table<T> {}

// SAFETY: The XArray does its own locking, and the values that it shares are `Sync`.
unsafe impl<T: Send + Sync> Sync for Table<T> {}

impl<T: Send + Sync> Table<T> {
    /// Makes an empty table that hands out `numbers` in turn, reusing each as late as it can.
    pub fn new(numbers: RangeInclusive<u32>) -> Result<Arc<Self>> {
        Self::create(numbers, false)
    }

    /// Makes an empty table that hands out `numbers` at random, so that they are hard to guess.
    ///
    /// While the table is sparse, most values have a node of the XArray to themselves.
    pub fn scattered(numbers: RangeInclusive<u32>) -> Result<Arc<Self>> {
        Self::create(numbers, true)
    }

    fn create(numbers: RangeInclusive<u32>, scattered: bool) -> Result<Arc<Self>> {
        let table = pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and pinned.
            nodes <- Opaque::ffi_init(|slot| unsafe { bindings::table_init(slot) }),
            next: Opaque::new(0),
            numbers,
            scattered,
            _values: PhantomData,
        });
        Arc::pin_init(table, GFP_KERNEL)
    }

    /// Adds the value that `init` makes for a free number. May sleep.
    ///
    /// Fails with `ENOMEM` if no number is free.
    pub fn insert<I>(self: &Arc<Self>, init: impl FnOnce(u32) -> I) -> Result<Entry<T>>
    where
        I: PinInit<T, Error>,
    {
        let nodes = self.nodes.get();
        let (min, max) = (*self.numbers.start(), *self.numbers.end());
        let mut number = 0;
        let mut anywhere;
        let next = if self.scattered {
            anywhere = min + random::u32() % max.saturating_sub(min).saturating_add(1);
            &raw mut anywhere
        } else {
            self.next.get()
        };
        // SAFETY: `nodes` is initialised, and `next` is only ever used by this call.
        if unsafe { bindings::table_reserve(nodes, &mut number, min, max, next) } < 0 {
            return Err(ENOMEM);
        }
        let reservation = ScopeGuard::new(|| self.erase(number));

        let node = try_pin_init!(Node {
            header: Opaque::zeroed(),
            released <- Completion::new(),
            value <- init(number),
        });
        let node = KBox::try_pin_init(node, GFP_KERNEL_ACCOUNT)?;
        // SAFETY: The node is never moved: `Entry` drops its value in place.
        let node = NonNull::from(KBox::leak(unsafe { Pin::into_inner_unchecked(node) }));

        // INVARIANT: The `Entry` erases the node, waits for its holders and frees it through RCU.
        // SAFETY: `number` is reserved, and the header is the first field of a valid node.
        unsafe { bindings::table_publish(nodes, number, node.as_ptr().cast()) };
        reservation.dismiss();
        Ok(Entry {
            hold: ManuallyDrop::new(Hold {
                node,
                _table: PhantomData,
            }),
            table: self.clone(),
            number,
        })
    }

    /// Finds a value, in any context.
    #[inline]
    pub fn get(&self, number: u32) -> Option<Hold<'_, T>> {
        // SAFETY: By the type invariant the entries are nodes that RCU protects.
        let node = unsafe { bindings::table_hold(self.nodes.get(), number) };
        // INVARIANT: The helper counted one more holder.
        NonNull::new(node.cast()).map(|node| Hold {
            node,
            _table: PhantomData,
        })
    }

    /// Yields the values in the order of their numbers. Others can come and go meanwhile.
    pub fn values(&self) -> impl Iterator<Item = Hold<'_, T>> {
        let mut next = 0;
        core::iter::from_fn(move || {
            // SAFETY: `nodes` is initialised by the type invariant.
            let found = unsafe { bindings::table_find(self.nodes.get(), &mut next) };
            let number = next as u32;
            next += 1;
            found.then_some(number)
        })
        .filter_map(|number| self.get(number))
    }
}

impl<T> Table<T> {
    fn erase(&self, number: u32) {
        // SAFETY: `nodes` is initialised by the type invariant.
        unsafe { bindings::xa_erase(self.nodes.get(), number as usize) };
    }
}

#[pinned_drop]
impl<T> PinnedDrop for Table<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: `nodes` is initialised, and empty because each entry keeps the table alive.
        unsafe { bindings::xa_destroy(self.nodes.get()) };
    }
}

/// Keeps a value in use. Whoever removes the value waits for this, so hold it briefly.
///
/// # Invariants
///
/// This counts as one holder of `node`.
pub struct Hold<'a, T> {
    node: NonNull<Node<T>>,
    _table: PhantomData<&'a ()>,
}

// SAFETY: A hold shares its value, and any thread may give its count up.
unsafe impl<T: Sync> Send for Hold<'_, T> {}

impl<T> Hold<'_, T> {
    /// Lets the hold be stored apart from its table, which the value's [`Entry`] keeps anyway.
    #[inline]
    pub fn detach<'a>(self) -> Hold<'a, T> {
        // INVARIANT: The count passes to the result.
        Hold {
            node: ManuallyDrop::new(self).node,
            _table: PhantomData,
        }
    }

    #[inline]
    fn node(&self) -> &Node<T> {
        // SAFETY: A node is whole while it has a holder, which this is.
        unsafe { self.node.as_ref() }
    }
}

impl<T> Deref for Hold<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.node().value
    }
}

impl<T> Drop for Hold<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let node = self.node.as_ptr();
        // SAFETY: Gives up the count of the type invariant.
        if unsafe { bindings::table_release(node.cast()) } {
            // The waiter can free the node before `complete_all` has returned.
            let _rcu = rcu::read_lock();
            // SAFETY: The `Entry` keeps the node until it is woken, and then for a grace period.
            unsafe { (*node).released.complete_all() };
        }
    }
}

/// Owns a value in a [`Table`]. Dropping it removes the value, and sleeps.
pub struct Entry<T> {
    hold: ManuallyDrop<Hold<'static, T>>,
    table: Arc<Table<T>>,
    number: u32,
}

// SAFETY: The entry shares its value with other threads and may drop it on any.
unsafe impl<T: Send + Sync> Send for Entry<T> {}

// SAFETY: A shared entry gives only shared access to its value.
unsafe impl<T: Send + Sync> Sync for Entry<T> {}

impl<T> Deref for Entry<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.hold
    }
}

impl<T> Entry<T> {
    /// Sleeps until the value has no holder, after which lookups do not find it.
    ///
    /// # Safety
    ///
    /// `self.hold` must not be used again until its count has been restored.
    unsafe fn close(&mut self) -> *mut Node<T> {
        let node = self.hold.node.as_ptr();
        // SAFETY: Gives up the count of `self.hold`, which is never dropped.
        if !unsafe { bindings::table_release(node.cast()) } {
            // SAFETY: Only dropping the entry frees the node.
            unsafe { (*node).released.wait_for_completion() };
        }
        node
    }

    /// Sleeps until the value has no holder, and changes it. Meanwhile lookups do not find it.
    pub fn update<R>(&mut self, change: impl FnOnce(&mut T) -> R) -> R
    where
        T: Unpin,
    {
        let (nodes, number) = (self.table.nodes.get(), self.number);
        // SAFETY: `number` is ours. Without this, overlapping holders could go on for ever.
        unsafe { bindings::table_replace(nodes, number, core::ptr::null_mut()) };
        // SAFETY: The count is restored below.
        let node = unsafe { self.close() };
        // SAFETY: The count is zero, and no lookup raises it from there.
        let result = change(unsafe { &mut (*node).value });
        // SAFETY: The node is valid, and a `Completion` is the C structure and nothing else.
        unsafe { bindings::table_reopen(node.cast(), (&raw mut (*node).released).cast()) };
        // SAFETY: `number` is still reserved for this node, which is whole again.
        unsafe { bindings::table_replace(nodes, number, node.cast()) };
        result
    }
}

static_assert!(size_of::<Completion>() == size_of::<bindings::completion>());

impl<T> Drop for Entry<T> {
    fn drop(&mut self) {
        self.table.erase(self.number);
        // SAFETY: The entry is not used again.
        let node = unsafe { self.close() };
        // SAFETY: The count has reached zero and cannot rise again, so nobody else has the value.
        unsafe { (&raw mut (*node).value).drop_in_place() };
        // SAFETY: The node came from `kmalloc`, and only lookups under RCU can still see it.
        unsafe { bindings::table_free(node.cast()) };
    }
}
