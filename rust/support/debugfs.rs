// SPDX-License-Identifier: GPL-2.0

//! Files in debugfs that hold a number or a text.
//!
//! The files of `kernel::debugfs` have no owner, so closing one after its module was unloaded reads
//! freed memory. Here a number's file can stay open across unloading, and an open text file keeps
//! the module loaded. As usual, a failure of debugfs is not an error.

use crate::bindings;
use core::{
    marker::PhantomData,
    ptr::NonNull, //
};
use kernel::{
    bindings::{
        debugfs_short_fops,
        file,
        file_operations,
        inode,
        loff_t,
        seq_file, //
    },
    error::{
        from_err_ptr,
        from_result, //
    },
    prelude::*,
    seq_file::SeqFile,
    sizes::SZ_4K,
    str::CString,
    sync::Arc,
    uaccess::UserSlice, //
};

/// A directory, which is removed after everything in it. Dropping it may sleep.
///
/// # Invariants
///
/// `dentry` is what debugfs returned, which may be an error pointer, and has not been removed.
pub struct Dir {
    dentry: *mut bindings::dentry,
    _parent: Option<Arc<Dir>>,
}

// SAFETY: Any thread may remove a directory.
unsafe impl Send for Dir {}

// SAFETY: debugfs does its own locking.
unsafe impl Sync for Dir {}

impl Dir {
    /// Makes a directory in `parent`, or at the top.
    pub fn new(name: &CStr, parent: Option<&Arc<Self>>) -> Result<Arc<Self>> {
        let raw_parent = parent.map_or(core::ptr::null_mut(), |parent| parent.dentry);
        // INVARIANT: The parent stays as long as this does.
        let dir = Self {
            // SAFETY: `name` is a C string, and the parent is null or valid by its invariant.
            dentry: unsafe { bindings::debugfs_create_dir(name.as_char_ptr(), raw_parent) },
            _parent: parent.cloned(),
        };
        Ok(Arc::new(dir, GFP_KERNEL)?)
    }

    /// Returns whether the directory has an entry called `name`.
    pub fn contains(&self, name: &CStr) -> bool {
        // SAFETY: `name` is a C string, and the directory is valid by the type invariant.
        let found = unsafe { bindings::debugfs_lookup(name.as_char_ptr(), self.dentry) };
        let Some(found) = from_err_ptr(found).ok().and_then(NonNull::new) else {
            return false;
        };
        // SAFETY: Gives up the reference that the lookup took.
        unsafe { bindings::dput(found.as_ptr()) };
        true
    }
}

impl Drop for Dir {
    fn drop(&mut self) {
        // SAFETY: The directory has not been removed, by the type invariant.
        unsafe { bindings::debugfs_remove(self.dentry) };
    }
}

/// What a file shows: a number, or if it has [`Value::show`], a text.
#[vtable]
pub trait Value: Send + Sync + 'static {
    /// Returns the number.
    fn get(&self) -> u64 {
        0
    }

    /// Prints the text. Opening such a file needs `CAP_NET_ADMIN`.
    fn show(&self, _file: &SeqFile) {}

    /// Handles a write to the file.
    fn set(&self, _text: &[u8]) -> Result {
        Err(EPERM)
    }

    /// Handles a write, for a value that needs to know through which open file it came.
    fn write(&self, _from: OpenFile, text: &[u8]) -> Result {
        self.set(text)
    }

    /// Learns that a text file has been closed for the last time, unless it was removed before.
    fn close(&self, _file: OpenFile) {}
}

/// Identifies an open file among those that are open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct OpenFile(usize);

/// A file with one [`Value`]. Dropping it may sleep.
///
/// # Invariants
///
/// `dentry` is what debugfs returned for `_value`, and has not been removed.
pub struct File<V: Value> {
    dentry: *mut bindings::dentry,
    _value: Arc<V>,
    _parent: Arc<Dir>,
}

// SAFETY: Any thread may remove a file, and `V` is `Send`.
unsafe impl<V: Value> Send for File<V> {}

// SAFETY: A shared reference gives access to nothing.
unsafe impl<V: Value> Sync for File<V> {}

impl<V: Value> File<V> {
    /// Makes a file in `parent`.
    pub fn new(name: &CStr, parent: &Arc<Dir>, value: V) -> Result<Self> {
        let value = Arc::new(value, GFP_KERNEL)?;
        let (name, data) = (name.as_char_ptr(), Arc::as_ptr(&value).cast_mut().cast());
        // SAFETY: `name` is a C string, and the parent is valid. The operations are static, and
        // expect a `V`, which they only share.
        let dentry = unsafe {
            if V::HAS_SHOW {
                let text: &'static file_operations = &Operations::<V>::TEXT;
                bindings::debugfs_create_file(
                    name,
                    0o600,
                    parent.dentry,
                    data,
                    core::ptr::from_ref(text).cast(),
                )
            } else {
                let number: &'static debugfs_short_fops = &Operations::<V>::NUMBER;
                let mode = if V::HAS_SET { 0o644 } else { 0o444 };
                bindings::debugfs_create_short_file(
                    name,
                    mode,
                    parent.dentry,
                    data,
                    core::ptr::from_ref(number).cast(),
                )
            }
        };
        // INVARIANT: The parent and the value stay as long as this does.
        Ok(Self {
            dentry,
            _value: value,
            _parent: parent.clone(),
        })
    }
}

impl<V: Value> Drop for File<V> {
    fn drop(&mut self) {
        // SAFETY: The file has not been removed. This waits for reads and writes in progress.
        unsafe { bindings::debugfs_remove(self.dentry) };
    }
}

/// The operations of a [`File`]. Once it is removed, debugfs calls none of them but `release`.
struct Operations<V>(PhantomData<V>);

impl<V: Value> Operations<V> {
    const NUMBER: debugfs_short_fops = debugfs_short_fops {
        read: Some(Self::read),
        write: Some(Self::write),
        llseek: Some(kernel::bindings::default_llseek),
    };

    const TEXT: file_operations = file_operations {
        owner: crate::this_module(),
        open: Some(Self::open),
        read: Some(kernel::bindings::seq_read),
        write: Some(Self::write),
        llseek: Some(kernel::bindings::seq_lseek),
        release: Some(Self::release),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// `file` must be open on a `File<V>` that is not removed during `'a`.
    unsafe fn value<'a>(file: *const file) -> &'a V {
        // SAFETY: By the safety requirements the inode's private data is a live `V`.
        unsafe { &*(*(*file).f_inode).i_private.cast() }
    }

    /// # Safety
    ///
    /// Must be called by debugfs, as installed.
    unsafe extern "C" fn read(
        file: *mut file,
        buffer: *mut c_char,
        count: usize,
        position: *mut loff_t,
    ) -> isize {
        // SAFETY: debugfs holds off the removal during the call, and `position` is the caller's.
        let (value, position) = unsafe { (Self::value(file), &mut *position) };
        from_result(|| {
            let text = CString::try_from_fmt(fmt!("{}\n", value.get()))?;
            let mut out = UserSlice::new(UserPtr::from_ptr(buffer.cast()), count).writer();
            Ok(out.write_slice_file(text.to_bytes(), position)? as isize)
        })
    }

    /// # Safety
    ///
    /// Must be called by debugfs, as installed.
    unsafe extern "C" fn write(
        file: *mut file,
        buffer: *const c_char,
        count: usize,
        _position: *mut loff_t,
    ) -> isize {
        // SAFETY: debugfs holds off the removal during the call.
        let value = unsafe { Self::value(file) };
        from_result(|| {
            if count > SZ_4K {
                return Err(EINVAL);
            }
            let mut text = KVec::new();
            UserSlice::new(UserPtr::from_ptr(buffer.cast_mut().cast()), count)
                .read_all(&mut text, GFP_KERNEL)?;
            value.write(OpenFile(file.addr()), &text)?;
            Ok(count as isize)
        })
    }

    /// # Safety
    ///
    /// Must be called by debugfs, as installed.
    unsafe extern "C" fn open(inode: *mut inode, file: *mut file) -> c_int {
        // SAFETY: Has no preconditions.
        if !unsafe { kernel::bindings::capable(kernel::bindings::CAP_NET_ADMIN as c_int) } {
            return EPERM.to_errno();
        }
        // SAFETY: The file is being opened, and the inode's private data is what `show` expects.
        unsafe { kernel::bindings::single_open(file, Some(Self::show), (*inode).i_private) }
    }

    /// # Safety
    ///
    /// Must be called by debugfs, as installed.
    unsafe extern "C" fn release(inode: *mut inode, file: *mut file) -> c_int {
        // SAFETY: The file keeps its dentry until this returns. `debugfs_file_get` succeeds only
        // if the file has not been removed, and then holds off the removal until the put.
        unsafe {
            let dentry = bindings::file_dentry(file.cast());
            if bindings::debugfs_file_get(dentry) == 0 {
                Self::value(file).close(OpenFile(file.addr()));
                bindings::debugfs_file_put(dentry);
            }
        }
        // SAFETY: The file comes from `single_open`, and is not used again.
        unsafe { kernel::bindings::single_release(inode, file) }
    }

    /// # Safety
    ///
    /// Must be called by `seq_read` or `seq_lseek`, on a file from [`Self::open`].
    unsafe extern "C" fn show(file: *mut seq_file, _item: *mut c_void) -> c_int {
        // SAFETY: debugfs holds off the removal during the call, and the `seq_file` is locked.
        let (value, file) = unsafe { (&*(*file).private.cast::<V>(), SeqFile::from_raw(file)) };
        value.show(file);
        0
    }
}
