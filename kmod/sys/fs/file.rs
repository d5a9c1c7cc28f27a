// SPDX-License-Identifier: GPL-2.0

//! Files that can be polled and mapped, which the `kernel` crate's misc devices cannot.

use crate::{
    address::PhysAddr,
    allocation::charged,
    range::PAGE_SIZE,
    sys::{
        mm::{cpu_access::CpuAccess, placing},
        module::this_module,
        shim,
    },
};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    bindings,
    error::{from_err_ptr, from_result, to_result},
    fs::{file::FileDescriptorReservation, File},
    mm::virt::VmaNew,
    prelude::*,
    seq_file::SeqFile,
    sync::aref::ARef,
    types::{ForeignOwnable, Opaque},
};

/// The private data of a file.
pub(crate) trait FileOperations: Send + Sync + Sized + 'static {
    /// `None` if the file maps no frames.
    fn cpu_access(&self) -> Option<&CpuAccess>;
    fn length(&self) -> u64;
    /// Serves `read`, or `write` if it `writes`. Returns how many bytes it copied.
    fn copy(&self, offset: u64, user: UserPtr, length: usize, writes: bool) -> Result<usize>;
    fn ioctl(&self, command: u32, argument: UserPtr) -> Result;
    fn mmap(&self, vma: &VmaNew) -> Result;
    /// The physical address at `offset`, with which a new mapping should line up.
    fn physical_address(&self, offset: u64) -> Option<PhysAddr>;
    /// Woken when [`Self::has_hung_up`] or [`Self::has_news`] turns true.
    fn wait_queue(&self) -> &WaitQueue;
    fn has_hung_up(&self) -> bool;
    fn has_news(&self) -> bool;
    fn show_fdinfo(&self, out: &SeqFile);
}

/// A queue for `poll`. `PollCondVar` would cost an RCU grace period to drop; this one need not, as
/// it is reached only through files, which pollers leave before the file is released.
#[pin_data]
pub(crate) struct WaitQueue {
    #[pin]
    raw: Opaque<bindings::wait_queue_head>,
}

// SAFETY: A wait queue has its own lock.
unsafe impl Send for WaitQueue {}
// SAFETY: As above.
unsafe impl Sync for WaitQueue {}

impl WaitQueue {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `raw` is pinned and writable.
            raw <- Opaque::ffi_init(|raw| unsafe { shim::shim_init_waitqueue(raw) }),
        })
    }

    pub(crate) fn wake_all(&self) {
        // SAFETY: `new` initialised it.
        unsafe { shim::shim_wake_up_all(self.raw.get()) };
    }

    /// Sleeps until `holds`, or until a signal comes.
    pub(super) fn wait_until<F: Fn() -> bool>(&self, holds: F) -> Result {
        /// # Safety
        ///
        /// `holds` points to an `F`.
        unsafe extern "C" fn ask<F: Fn() -> bool>(holds: *const c_void) -> bool {
            // SAFETY: By the caller's promise.
            unsafe { (*holds.cast::<F>())() }
        }
        let holds = (&raw const holds).cast();
        // SAFETY: `new` initialised it, and the closure outlives the call.
        to_result(unsafe { shim::shim_wait_event(self.raw.get(), Some(ask::<F>), holds) })
    }

    /// # Safety
    ///
    /// The VFS is polling `file` with `table`, and the queue lives as long as that file.
    pub(super) unsafe fn enlist(
        &self,
        file: *mut bindings::file,
        table: *mut bindings::poll_table_struct,
    ) {
        // SAFETY: By the caller's promise.
        unsafe { shim::shim_poll_wait(file, self.raw.get(), table) };
    }
}

/// A file and the number that it will have. User space sees neither until [`Self::install`].
pub(crate) struct NewFile {
    descriptor: FileDescriptorReservation,
    file: ARef<File>,
}

impl NewFile {
    pub(crate) fn new<T: FileOperations>(data: T, writable: bool) -> Result<Self> {
        let mode = if writable {
            bindings::O_RDWR
        } else {
            bindings::O_RDONLY
        };
        // SAFETY: The table expects a `T`. The file is new, and its one reference is ours.
        unsafe {
            let this = Self::anonymous(&Table::<T>::ANONYMOUS, data, mode)?;
            shim::shim_file_allow_positions(this.file.as_ptr());
            Table::<T>::redirect_mapping(this.file.as_ptr());
            Ok(this)
        }
    }

    /// # Safety
    ///
    /// `table` expects a `KBox<T>` as its private data, and drops that at the release.
    pub(super) unsafe fn anonymous<T: 'static>(
        table: &'static bindings::file_operations,
        data: T,
        mode: u32,
    ) -> Result<Self> {
        let descriptor = Self::reserve()?;
        let data = KBox::new(data, charged())?.into_foreign();
        // SAFETY: By the caller's promise.
        let file = unsafe { shim::shim_anon_file(table, data, mode as c_int) };
        let file = from_err_ptr(file).inspect_err(|_| {
            // SAFETY: No file took it.
            drop(unsafe { KBox::<T>::from_foreign(data) });
        })?;
        // SAFETY: The file is new, and its one reference is ours.
        unsafe { Self::from_raw(descriptor, file) }
    }

    pub(in crate::sys) fn sharing(file: &File) -> Result<Self> {
        Ok(Self {
            descriptor: Self::reserve()?,
            file: file.into(),
        })
    }

    pub(in crate::sys) fn reserve() -> Result<FileDescriptorReservation> {
        FileDescriptorReservation::get_unused_fd_flags(bindings::O_CLOEXEC)
    }

    /// # Safety
    ///
    /// The caller gives up a reference to `file`, which no descriptor table has yet.
    pub(in crate::sys) unsafe fn from_raw(
        descriptor: FileDescriptorReservation,
        file: *mut bindings::file,
    ) -> Result<Self> {
        let file = NonNull::new(file).ok_or(ENOMEM)?;
        // SAFETY: By the caller's promise.
        let file = unsafe { ARef::from_raw(file.cast()) };
        Ok(Self { descriptor, file })
    }

    pub(crate) fn number(&self) -> i32 {
        self.descriptor.reserved_fd() as i32
    }

    pub(crate) fn install(self) {
        self.descriptor.fd_install(self.file);
    }
}

/// The callbacks. Each may be called only by the VFS, on a file whose private data is a `KBox<T>`.
pub(in crate::sys) struct Table<T>(PhantomData<T>);

impl<T: FileOperations> Table<T> {
    pub(in crate::sys) const ANONYMOUS: bindings::file_operations = bindings::file_operations {
        owner: this_module(),
        release: Some(Self::release),
        llseek: Some(Self::llseek),
        read: Some(Self::read),
        write: Some(Self::write),
        unlocked_ioctl: Some(Self::ioctl),
        compat_ioctl: bindings::compat_ptr_ioctl,
        mmap: Some(Self::mmap),
        get_unmapped_area: Some(Self::get_unmapped_area),
        poll: Some(Self::poll),
        show_fdinfo: Some(Self::show_fdinfo),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// `file` holds a `T` and stays open for `'a`.
    unsafe fn data<'a>(file: *mut bindings::file) -> &'a T {
        // SAFETY: By the caller's promise.
        unsafe { <KBox<T> as ForeignOwnable>::borrow((*file).private_data) }
    }

    /// # Safety
    ///
    /// `file` holds a `T`, and nobody else can reach it yet.
    pub(in crate::sys) unsafe fn redirect_mapping(file: *mut bindings::file) {
        // SAFETY: By the caller's promise. The data, and so its inode, lives until release.
        unsafe {
            if let Some(cpu_access) = Self::data(file).cpu_access() {
                cpu_access.adopt_file(file);
            }
        }
    }

    /// # Safety
    ///
    /// See [`Table`].
    unsafe extern "C" fn release(_: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        // SAFETY: This is the last use of the private data.
        drop(unsafe { KBox::<T>::from_foreign((*file).private_data) });
        0
    }

    /// # Safety
    ///
    /// See [`Table`].
    unsafe extern "C" fn llseek(file: *mut bindings::file, offset: i64, whence: c_int) -> i64 {
        // SAFETY: The VFS holds the file.
        unsafe {
            bindings::fixed_size_llseek(file, offset, whence, Self::data(file).length() as i64)
        }
    }

    /// Copies at `position`, and moves that past the bytes that were copied.
    ///
    /// # Safety
    ///
    /// See [`Table`]; `position` belongs to this call.
    unsafe fn transfer(
        file: *mut bindings::file,
        position: *mut i64,
        (buffer, length): (usize, usize),
        writes: bool,
    ) -> isize {
        // SAFETY: The VFS holds the file, and has checked that the position is not negative.
        let (data, position) = unsafe { (Self::data(file), &mut *position) };
        from_result(|| {
            let count = data.copy(*position as u64, UserPtr::from_addr(buffer), length, writes)?;
            *position = position.saturating_add(count as i64);
            Ok(count as isize)
        })
    }

    /// # Safety
    ///
    /// See [`Table`].
    unsafe extern "C" fn read(
        file: *mut bindings::file,
        buffer: *mut c_char,
        length: usize,
        position: *mut i64,
    ) -> isize {
        // SAFETY: By the caller's promise.
        unsafe { Self::transfer(file, position, (buffer as usize, length), false) }
    }

    /// # Safety
    ///
    /// See [`Table`].
    unsafe extern "C" fn write(
        file: *mut bindings::file,
        buffer: *const c_char,
        length: usize,
        position: *mut i64,
    ) -> isize {
        // SAFETY: By the caller's promise.
        unsafe { Self::transfer(file, position, (buffer as usize, length), true) }
    }

    /// # Safety
    ///
    /// See [`Table`].
    unsafe extern "C" fn ioctl(file: *mut bindings::file, command: c_uint, arg: c_ulong) -> c_long {
        // SAFETY: The VFS holds the file.
        let data = unsafe { Self::data(file) };
        from_result(|| data.ioctl(command, UserPtr::from_addr(arg)).map(|()| 0))
    }

    /// # Safety
    ///
    /// See [`Table`].
    unsafe extern "C" fn mmap(
        file: *mut bindings::file,
        vma: *mut bindings::vm_area_struct,
    ) -> c_int {
        // SAFETY: The VFS holds the file, and the VMA is being set up.
        let (data, vma) = unsafe { (Self::data(file), VmaNew::from_raw(vma)) };
        from_result(|| data.mmap(vma).map(|()| 0))
    }

    /// # Safety
    ///
    /// See [`Table`].
    unsafe extern "C" fn get_unmapped_area(
        file: *mut bindings::file,
        hint: c_ulong,
        length: c_ulong,
        pgoff: c_ulong,
        flags: c_ulong,
    ) -> c_ulong {
        let search = |at, length| {
            // SAFETY: The VFS holds the file and `mmap_lock`.
            unsafe { shim::shim_unmapped_area(file, at, length, pgoff, flags) }
        };
        // SAFETY: The VFS holds the file.
        let (data, is_fixed) = unsafe { (Self::data(file), shim::shim_map_is_fixed(flags)) };
        let ours_to_place = || {
            let physical = data.physical_address((pgoff as u64).checked_mul(PAGE_SIZE)?)?;
            // An errno is never page-aligned.
            let found =
                |at, length| Some(search(at, length)).filter(|it| *it as u64 % PAGE_SIZE == 0);
            placing::choose(physical, length, found)
        };
        (hint == 0 && !is_fixed)
            .then(ours_to_place)
            .flatten()
            .unwrap_or_else(|| search(hint, length))
    }

    /// # Safety
    ///
    /// See [`Table`].
    unsafe extern "C" fn poll(
        file: *mut bindings::file,
        table: *mut bindings::poll_table_struct,
    ) -> bindings::__poll_t {
        // SAFETY: The VFS holds the file.
        let data = unsafe { Self::data(file) };
        // SAFETY: The queue lives as long as the file's data.
        unsafe { data.wait_queue().enlist(file, table) };
        let only_if = |holds: bool, events: u32| if holds { events } else { 0 };
        only_if(data.has_hung_up(), bindings::POLLIN | bindings::POLLHUP)
            | only_if(data.has_news(), bindings::POLLPRI)
    }

    /// # Safety
    ///
    /// See [`Table`].
    unsafe extern "C" fn show_fdinfo(out: *mut bindings::seq_file, file: *mut bindings::file) {
        // SAFETY: The VFS holds the file, and lends `out` to this thread.
        let (data, out) = unsafe { (Self::data(file), SeqFile::from_raw(out)) };
        data.show_fdinfo(out);
    }
}
