// SPDX-License-Identifier: GPL-2.0

//! The CPU's access to one region: every user mapping, whichever file made it, and every copy.

use super::{
    pager::{Fault, Inserted},
    space::Vma,
};
use crate::{
    allocation::charged,
    extent::Position,
    sys::{
        compat,
        memory::{cache::Cache, frames::Frames},
        shim,
    },
};
use core::ptr::{self, NonNull};
use kernel::{
    bindings,
    error::from_err_ptr,
    mm::virt::{VmaNew, VmaRef},
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex},
    types::Opaque, //
};

/// A private file system that only hands out inodes. No file lives on it, so nothing outside the
/// module can keep it mounted.
///
/// # Invariants
///
/// The pointer came from `kern_mount`.
pub(crate) struct InodeSource(NonNull<bindings::vfsmount>);

// SAFETY: The VFS does its own locking.
unsafe impl Send for InodeSource {}
// SAFETY: As above.
unsafe impl Sync for InodeSource {}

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

impl InodeSource {
    pub(crate) fn new() -> Result<Arc<Self>> {
        // SAFETY: The type is static and complete.
        let mount = from_err_ptr(unsafe { bindings::kern_mount(FS_TYPE.0.get()) })?;
        let fs = Self(NonNull::new(mount).ok_or(ENOMEM)?);
        Ok(Arc::new(fs, GFP_KERNEL)?)
    }
}

impl Drop for InodeSource {
    fn drop(&mut self) {
        // SAFETY: By the invariant; every inode is gone.
        unsafe { bindings::kern_unmount(self.0.as_ptr()) };
    }
}

/// # Invariants
///
/// It holds a reference on `raw`, which belongs to `_fs`.
struct Inode {
    raw: NonNull<bindings::inode>,
    _fs: Arc<InodeSource>,
}

// SAFETY: The VFS does its own locking.
unsafe impl Send for Inode {}
// SAFETY: As above.
unsafe impl Sync for Inode {}

impl Drop for Inode {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::iput(self.raw.as_ptr()) };
    }
}

/// Contiguous frames that are being inserted. `vmf_insert_pfn` would look up the cache mode, walk
/// the page tables and lock them anew for each one; the region has reserved that mode already.
struct Run {
    vma: *mut bindings::vm_area_struct,
    /// A frame's physical address, less its address in the process.
    shift: u64,
}

impl Run {
    /// # Safety
    ///
    /// `run` points to a `Run`, and `entry` is the locked entry for `address` in its mapping.
    unsafe extern "C" fn insert(
        entry: *mut bindings::pte_t,
        address: c_ulong,
        run: *mut c_void,
    ) -> c_int {
        // SAFETY: By the caller's promise.
        unsafe {
            let Self { vma, shift } = *run.cast();
            if shim::shim_pte_is_empty(entry.cast()) {
                let address = address as u64;
                shim::shim_set_frame(vma, address, entry.cast(), address.wrapping_add(shift));
            }
        }
        0
    }
}

const TABLE_TRIES: usize = 8;

/// Visiting an entry with this only allocates its page table.
extern "C" fn leave_empty(_: *mut bindings::pte_t, _: c_ulong, _: *mut c_void) -> c_int {
    0
}

/// An inode of its own for one region. Each file of the region points to it, so that one
/// `unmap_mapping_range` finds the region's mappings in every process.
///
/// # Invariants
///
/// A page table entry for the frames exists only in a mapping of `inode`, and only while `frames`
/// holds them.
#[pin_data(PinnedDrop)]
pub(crate) struct CpuAccess {
    inode: Inode,
    /// `None` once it is closed. The lock is held until a fault's entries are in place.
    #[pin]
    frames: Mutex<Option<Frames>>,
}

impl CpuAccess {
    pub(crate) fn new(fs: &Arc<InodeSource>, frames: Frames) -> Result<Arc<Self>> {
        if !frames.is_writable() {
            return Err(EACCES);
        }
        // SAFETY: The mount is valid by its invariant.
        let raw = from_err_ptr(unsafe { shim::shim_alloc_inode(fs.0.as_ptr()) })?;
        let inode = Inode {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            _fs: fs.clone(),
        };
        let cpu_access = pin_init!(Self {
            inode,
            frames <- new_mutex!(Some(frames), "peermem cpu access"),
        });
        Arc::pin_init(cpu_access, charged())
    }

    fn mapping(&self) -> *mut bindings::address_space {
        // SAFETY: The inode is valid, and the field never changes.
        unsafe { (*self.inode.raw.as_ptr()).i_mapping }
    }

    /// Makes `file` one whose mappings [`Self::close`] finds.
    ///
    /// # Safety
    ///
    /// Nobody else can reach `file` yet, and `self` lives until it is released.
    pub(in crate::sys) unsafe fn adopt_file(&self, file: *mut bindings::file) {
        // SAFETY: By the caller's promise.
        unsafe { (*file).f_mapping = self.mapping() };
    }

    /// Whether [`Self::close`] will find `vma`. It does not if a driver that passes `mmap` on to a
    /// dma-buf leaves its own file in the VMA.
    fn covers(&self, vma: &VmaRef) -> bool {
        // SAFETY: A VMA holds its file, if it has one.
        unsafe {
            let file = (*vma.as_ptr()).vm_file;
            !file.is_null() && (*file).f_mapping == self.mapping()
        }
    }

    /// Makes `vma` a mapping of page frames, which nobody can pin. It starts empty: `close` cannot
    /// see a VMA before `mmap` has returned, so it would miss entries made here.
    pub(crate) fn prepare(&self, vma: &VmaNew, cache: Cache) -> Result {
        if !self.covers(vma) {
            return Err(ENODEV);
        }
        // Inserting a PFN into a private mapping is a BUG_ON.
        if !Vma(vma).is_shared() {
            return Err(EINVAL);
        }
        // Whoever looks frames up by these flags keeps them after a revocation. VFIO's type 1 driver
        // goes by `VM_PFNMAP`, and KVM by `VM_IO` too. Without either, pinning fails with `EEXIST`.
        vma.set_mixedmap();
        if !compat::KVM_KEEPS_FRAMES {
            vma.set_io();
        }
        vma.set_dontexpand();
        vma.set_dontdump();
        let raw = vma.as_ptr();
        // SAFETY: The VMA is being set up, so nobody else sees it.
        unsafe {
            match cache {
                Cache::Uncached => shim::shim_vma_set_uncached(raw),
                Cache::WriteCombined => shim::shim_vma_set_write_combined(raw),
                Cache::WriteBack => {}
            }
        }
        Ok(())
    }

    /// Maps the page that was touched, and the others of its mapping that share its page table.
    ///
    /// The entries are always small ones. `fork` and `mremap` copy and move a huge PFN entry without
    /// the locks that `unmap_mapping_range` relies on, so such an entry can outlive it.
    pub(crate) fn fill(&self, fault: Fault<'_>) -> Option<Inserted> {
        let (vma, addresses) = (fault.vma(), fault.neighbourhood()?);
        if !self.covers(vma.0) || !vma.is_mixedmap() || !vma.is_shared() {
            return None;
        }
        let offsets = addresses.moved_to(vma.file_offset(addresses.start()))?;
        // The process's cgroup can make this allocation sleep, so it comes before the lock.
        let (mm, first) = (vma.0.mm().as_raw(), addresses.start().get() as usize);
        // SAFETY: The page lies in this mapping, whose lock the fault holds.
        let make_table = || unsafe {
            bindings::apply_to_page_range(mm, first, PAGE_SIZE, Some(leave_empty), ptr::null_mut())
        };
        // `MADV_DONTNEED` can free an empty table at any moment, which looks like a lack of memory.
        if (0..TABLE_TRIES).all(|_| make_table() != 0) {
            return Some(Inserted(bindings::vm_fault_reason_VM_FAULT_OOM));
        }

        let frames = self.frames.lock();
        let extents = frames.as_ref()?.extents();
        if offsets.end() > extents.length() {
            return None;
        }

        let mut address = addresses.start().get();
        for extent in extents.slice(offsets) {
            let mut run = Run {
                vma: vma.0.as_ptr(),
                shift: extent.start().get().wrapping_sub(address),
            };
            let (start, length) = (address as usize, extent.length() as usize);
            let run = (&raw mut run).cast();
            // SAFETY: The range lies in this shared mixed mapping, whose lock the fault
            // holds, and the checks above keep the invariant.
            if unsafe { bindings::apply_to_page_range(mm, start, length, Some(Run::insert), run) }
                != 0
            {
                // The table was freed again, and not replaced. The access faults once more.
                break;
            }
            address = address.saturating_add(extent.length());
        }
        Some(Inserted(bindings::vm_fault_reason_VM_FAULT_NOPAGE))
    }

    /// Runs `access` unless it is closed. [`Self::close`] waits for it.
    pub(crate) fn while_open<T>(&self, access: impl FnOnce(&Frames) -> T) -> Option<T> {
        self.frames.lock().as_ref().map(access)
    }

    /// Waits for faults and accesses in progress, refuses later ones, and removes the frames from
    /// every process's page tables.
    pub(crate) fn close(&self) {
        let frames = self.frames.lock().take();
        if let Some(frames) = frames {
            let length = frames.extents().length() as i64;
            // SAFETY: The mapping lives as long as its inode.
            unsafe { bindings::unmap_mapping_range(self.mapping(), 0, length, 1) };
        }
    }
}

#[pinned_drop]
impl PinnedDrop for CpuAccess {
    fn drop(self: Pin<&mut Self>) {
        self.close();
    }
}
