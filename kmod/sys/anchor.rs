// SPDX-License-Identifier: GPL-2.0

//! Inodes that gather every user mapping of one region, whichever file made it.

use super::shim;
use core::ptr::NonNull;
use kernel::{
    bindings,
    error::from_err_ptr,
    mm::virt::VmaNew,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// A private file system that only hands out inodes. No file lives on it, so nothing outside the
/// module can keep it mounted.
///
/// # Invariants
///
/// The pointer came from `kern_mount`.
pub(crate) struct AnchorFs(NonNull<bindings::vfsmount>);

// SAFETY: The VFS does its own locking.
unsafe impl Send for AnchorFs {}
// SAFETY: As above.
unsafe impl Sync for AnchorFs {}

/// Static, as it holds lockdep keys.
struct FsType(Opaque<bindings::file_system_type>);

// SAFETY: Only the VFS touches it, under its own locks.
unsafe impl Sync for FsType {}

static FS_TYPE: FsType = FsType(Opaque::new(bindings::file_system_type {
    name: kernel::str::as_char_ptr_in_const_context(c"peermem"),
    init_fs_context: Some(init_fs_context),
    kill_sb: Some(bindings::kill_anon_super),
    ..pin_init::zeroed()
}));

/// # Safety
///
/// `context` is a new file system context.
unsafe extern "C" fn init_fs_context(context: *mut bindings::fs_context) -> c_int {
    const MAGIC: usize = u32::from_be_bytes(*b"peer") as usize;
    // SAFETY: By the caller's promise.
    if unsafe { shim::shim_init_pseudo(context, MAGIC) } {
        0
    } else {
        ENOMEM.to_errno()
    }
}

impl AnchorFs {
    pub(crate) fn new() -> Result<Arc<Self>> {
        // SAFETY: The type is static and complete.
        let mount = from_err_ptr(unsafe { bindings::kern_mount(FS_TYPE.0.get()) })?;
        let fs = Self(NonNull::new(mount).ok_or(ENOMEM)?);
        Ok(Arc::new(fs, GFP_KERNEL)?)
    }
}

impl Drop for AnchorFs {
    fn drop(&mut self) {
        // SAFETY: By the invariant; every anchor, and so every inode, is gone.
        unsafe { bindings::kern_unmount(self.0.as_ptr()) };
    }
}

/// # Invariants
///
/// It holds a reference on `inode`, which belongs to `_fs`.
pub(crate) struct Anchor {
    inode: NonNull<bindings::inode>,
    _fs: Arc<AnchorFs>,
}

// SAFETY: The VFS does its own locking.
unsafe impl Send for Anchor {}
// SAFETY: As above.
unsafe impl Sync for Anchor {}

impl Anchor {
    pub(crate) fn new(fs: &Arc<AnchorFs>) -> Result<Self> {
        // SAFETY: The mount is valid by its invariant.
        let inode = from_err_ptr(unsafe { shim::shim_alloc_inode(fs.0.as_ptr()) })?;
        Ok(Self {
            inode: NonNull::new(inode).ok_or(ENOMEM)?,
            _fs: fs.clone(),
        })
    }

    fn mapping(&self) -> *mut bindings::address_space {
        // SAFETY: The inode is valid, and the field never changes.
        unsafe { (*self.inode.as_ptr()).i_mapping }
    }

    /// Makes mappings of `file` visible to [`Self::zap`].
    ///
    /// # Safety
    ///
    /// Nobody else can reach `file` yet, and `self` lives until it is released.
    pub(super) unsafe fn adopt_file(&self, file: *mut bindings::file) {
        // SAFETY: By the caller's promise.
        unsafe { (*file).f_mapping = self.mapping() };
    }

    /// Whether [`Self::zap`] will find `vma`. It does not if a driver that passes `mmap` on to a
    /// dma-buf leaves its own file in the VMA.
    pub(crate) fn covers(&self, vma: &VmaNew) -> bool {
        // SAFETY: A VMA that is being set up holds its file, if it has one.
        unsafe {
            let file = (*vma.as_ptr()).vm_file;
            !file.is_null() && (*file).f_mapping == self.mapping()
        }
    }

    /// Removes the first `length` bytes from every process's page tables.
    pub(crate) fn zap(&self, length: u64) {
        // SAFETY: The mapping lives as long as its inode.
        unsafe { bindings::unmap_mapping_range(self.mapping(), 0, length as i64, 1) };
    }
}

impl Drop for Anchor {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::iput(self.inode.as_ptr()) };
    }
}
