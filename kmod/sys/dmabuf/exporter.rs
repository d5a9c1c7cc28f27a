// SPDX-License-Identifier: GPL-2.0

//! A dma-buf exporter whose importers can be made to let go.

use super::invalidator::{Attachment, DmaBufInvalidator, ImporterKind};
use crate::{
    allocation::charged,
    sys::{
        arch,
        dma::{self, cache_sync::Target, sg::Mapped},
        fs::file::NewFile,
        memory::linear::LinearView,
        mm::cpu_access::CpuAccess,
        module::this_module,
        shim,
    },
};
use core::{marker::PhantomData, ptr};
use kernel::{
    bindings::{self, dma_data_direction},
    error::{from_err_ptr, from_result},
    mm::virt::VmaNew,
    prelude::*,
    sync::Arc,
};

/// What a device that wants to attach can do.
pub(crate) struct Importer {
    pub(crate) device: dma::Device,
    pub(crate) revocable: bool,
    /// Whether it attached with operations, as the RDMA core does also for a NIC that pins.
    pub(crate) dynamic: bool,
    pub(crate) peer_to_peer: bool,
}

impl Importer {
    /// # Safety
    ///
    /// `attachment` is valid, and so holds its device.
    unsafe fn of(attachment: *mut bindings::dma_buf_attachment) -> Result<Self> {
        // SAFETY: By the caller's promise.
        unsafe {
            Ok(Self {
                device: dma::Device::get((*attachment).dev).ok_or(ENODEV)?,
                revocable: shim::shim_can_invalidate(attachment),
                dynamic: !(*attachment).importer_ops.is_null(),
                peer_to_peer: (*attachment).peer2peer,
            })
        }
    }
}

/// The private data of a dma-buf, dropped when that is released.
pub(crate) trait Exporter: Send + Sync + Sized + 'static {
    /// Kept with each attachment, and dropped after it.
    type Attached: Send;
    /// The same for each mapping.
    type Ending: Send;

    /// `None` if it cannot be mapped into a process.
    fn cpu_access(&self) -> Option<&CpuAccess>;
    /// `None` if drivers may neither use it with the CPU nor have its pages. The answer never changes.
    fn linear_view(&self) -> Option<&LinearView>;
    fn length(&self) -> u64;
    fn is_writable(&self) -> bool;
    fn attach(&self, importer: Importer) -> Result<(ImporterKind, Self::Attached)>;
    /// Returns what is expected of the importer from now on.
    fn pin(&self, importer: Importer, before: &Attachment) -> Result<ImporterKind>;
    /// Runs under the reservation lock.
    fn map(&self, importer: Importer, kind: ImporterKind) -> Result<(Mapped, Self::Ending)>;
    fn mmap(&self, vma: &VmaNew) -> Result;
    fn sync(&self, target: Target) -> Result;
}

struct Private<T> {
    exporter: T,
    invalidator: Arc<DmaBufInvalidator>,
}

/// What the private data of an attachment really is.
#[repr(C)]
struct Attached<T: Exporter> {
    state: Attachment,
    _kept: T::Attached,
}

/// What an importer's `sg_table` pointer really points to.
#[repr(C)]
struct Table<T: Exporter> {
    head: bindings::sg_table,
    _mapped: Mapped,
    _ending: T::Ending,
}

pub(crate) fn export<T: Exporter>(
    exporter: T,
    invalidator: Arc<DmaBufInvalidator>,
) -> Result<NewFile> {
    let descriptor = NewFile::reserve()?;
    let size = exporter.length() as usize;
    let mode = if exporter.is_writable() {
        bindings::O_RDWR
    } else {
        bindings::O_RDONLY
    };
    // The core warns when `vmap` fails, but not when there is none.
    let ops = match exporter.linear_view() {
        Some(_) => Callbacks::<T>::OPS_WITH_VMAP,
        None => Callbacks::<T>::OPS,
    };
    let private = KBox::into_raw(KBox::new(
        Private {
            exporter,
            invalidator,
        },
        charged(),
    )?);
    let info = bindings::dma_buf_export_info {
        exp_name: c"peermem".as_char_ptr(),
        owner: this_module(),
        ops,
        size,
        flags: mode as c_int,
        resv: ptr::null_mut(),
        priv_: private.cast(),
    };
    // SAFETY: The callbacks expect this private data.
    let buffer = from_err_ptr(unsafe { bindings::dma_buf_export(&info) }).inspect_err(|_| {
        // SAFETY: No dma-buf took it.
        drop(unsafe { KBox::from_raw(private) });
    })?;
    // SAFETY: The buffer owns `private` until its release, which cannot come before we give up
    // the only reference to its file.
    unsafe {
        let private = &*private;
        if let Some(cpu_access) = private.exporter.cpu_access() {
            cpu_access.adopt_file((*buffer).file);
        }
        private.invalidator.set_buffer(buffer);
        NewFile::from_raw(descriptor, (*buffer).file)
    }
}

/// Each may be called only by the dma-buf core, for a buffer that [`export`] made of a `T`.
struct Callbacks<T>(PhantomData<T>);

impl<T: Exporter> Callbacks<T> {
    const OPS: &'static bindings::dma_buf_ops = &bindings::dma_buf_ops {
        attach: Some(Self::attach),
        detach: Some(Self::detach),
        // Without these an older core maps when an importer attaches, and never unmaps before it
        // detaches.
        pin: Some(Self::pin),
        unpin: Some(Self::unpin),
        map_dma_buf: Some(Self::map),
        unmap_dma_buf: Some(Self::unmap),
        release: Some(Self::release),
        begin_cpu_access: Some(Self::begin_cpu_access),
        end_cpu_access: Some(Self::end_cpu_access),
        mmap: Some(Self::mmap),
        ..pin_init::zeroed()
    };

    /// The address stays until the release, so there is no `vunmap`.
    const OPS_WITH_VMAP: &'static bindings::dma_buf_ops = &bindings::dma_buf_ops {
        vmap: Some(Self::vmap),
        ..*Self::OPS
    };

    /// # Safety
    ///
    /// See [`Callbacks`]; the buffer lives for `'a`.
    unsafe fn private<'a>(buffer: *mut bindings::dma_buf) -> &'a Private<T> {
        // SAFETY: By the caller's promise.
        unsafe { &*(*buffer).priv_.cast() }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn attach(
        buffer: *mut bindings::dma_buf,
        attachment: *mut bindings::dma_buf_attachment,
    ) -> c_int {
        from_result(|| {
            // SAFETY: Both are valid during the call.
            let (private, importer) = unsafe { (Self::private(buffer), Importer::of(attachment)?) };
            let (kind, _kept) = private.exporter.attach(importer)?;
            let state = Attachment::new(kind);
            let state = KBox::new(Attached::<T> { state, _kept }, charged())?;
            // SAFETY: The field is the exporter's, and nobody else sees the attachment yet.
            unsafe { (*attachment).priv_ = KBox::into_raw(state).cast() };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn detach(
        _: *mut bindings::dma_buf,
        attachment: *mut bindings::dma_buf_attachment,
    ) {
        // SAFETY: `attach` made it, and the attachment has left the buffer's list.
        drop(unsafe { KBox::from_raw((*attachment).priv_.cast::<Attached<T>>()) });
    }

    /// # Safety
    ///
    /// See [`Callbacks`]; the reservation lock is held for `'a`.
    unsafe fn locked<'a>(
        attachment: *mut bindings::dma_buf_attachment,
    ) -> (&'a Private<T>, &'a mut Attachment) {
        // SAFETY: By the caller's promise. An attachment holds its buffer.
        unsafe {
            (
                Self::private((*attachment).dmabuf),
                Attachment::of(attachment),
            )
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn pin(attachment: *mut bindings::dma_buf_attachment) -> c_int {
        // SAFETY: The core holds the lock.
        let ((private, state), importer) =
            unsafe { (Self::locked(attachment), Importer::of(attachment)) };
        from_result(|| {
            let kind = private.exporter.pin(importer?, state)?;
            if kind != state.kind {
                private.invalidator.change_kind(state, kind)?;
            }
            state.pins = state.pins.saturating_add(1);
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn unpin(attachment: *mut bindings::dma_buf_attachment) {
        // SAFETY: The core holds the lock.
        let (_, state) = unsafe { Self::locked(attachment) };
        state.pins = state.pins.saturating_sub(1);
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn map(
        attachment: *mut bindings::dma_buf_attachment,
        _: dma_data_direction,
    ) -> *mut bindings::sg_table {
        // SAFETY: The core holds the lock.
        let ((private, state), importer) =
            unsafe { (Self::locked(attachment), Importer::of(attachment)) };
        let map = || -> Result<KBox<Table<T>>> {
            let exporter = &private.exporter;
            // Locals are dropped in reverse, so a failure ends the mapping first.
            let (_ending, mapped);
            (mapped, _ending) = exporter.map(importer?, state.kind)?;
            let mut mapped = mapped.allowing(exporter.is_writable())?;
            let view = exporter.linear_view();
            let frames = view.map(LinearView::cached_frames).transpose()?.flatten();
            // No `orig_nents` is how an importer learns that there are no pages.
            let mut orig_nents = 0;
            if let Some((frames, view)) = frames.zip(view) {
                mapped.list_pages(&frames, view.offsets)?;
                orig_nents = mapped.table.head().orig_nents;
            }
            let table = Table {
                head: bindings::sg_table {
                    orig_nents,
                    ..mapped.table.head()
                },
                _mapped: mapped,
                _ending,
            };
            let table = KBox::new(table, charged())?;
            private.invalidator.add_mapping(state)?;
            Ok(table)
        };
        map().map_or_else(Error::to_ptr, |table| KBox::into_raw(table).cast())
    }

    /// # Safety
    ///
    /// See [`Callbacks`]; `table` came from `map`.
    unsafe extern "C" fn unmap(
        attachment: *mut bindings::dma_buf_attachment,
        table: *mut bindings::sg_table,
        _: dma_data_direction,
    ) {
        // SAFETY: By the caller's promise, and `head` is the first field.
        drop(unsafe { KBox::from_raw(table.cast::<Table<T>>()) });
        // SAFETY: The core holds the lock.
        let (private, state) = unsafe { Self::locked(attachment) };
        private.invalidator.remove_mapping(state);
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe fn sync(buffer: *mut bindings::dma_buf, target: Option<Target>) -> c_int {
        arch::flush_writes();
        // SAFETY: The buffer is valid during the call.
        let private = unsafe { Self::private(buffer) };
        from_result(|| {
            private.invalidator.check()?;
            target.map_or(Ok(0), |target| private.exporter.sync(target).map(|()| 0))
        })
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn begin_cpu_access(
        buffer: *mut bindings::dma_buf,
        direction: dma_data_direction,
    ) -> c_int {
        let will_read = direction != dma_data_direction::DMA_TO_DEVICE;
        // SAFETY: By the caller's promise.
        unsafe { Self::sync(buffer, will_read.then_some(Target::Cpu)) }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn end_cpu_access(
        buffer: *mut bindings::dma_buf,
        direction: dma_data_direction,
    ) -> c_int {
        let has_written = direction != dma_data_direction::DMA_FROM_DEVICE;
        // SAFETY: By the caller's promise.
        unsafe { Self::sync(buffer, has_written.then_some(Target::Device)) }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn mmap(
        buffer: *mut bindings::dma_buf,
        vma: *mut bindings::vm_area_struct,
    ) -> c_int {
        // SAFETY: The buffer is valid during the call, and the VMA is being set up.
        let (private, vma) = unsafe { (Self::private(buffer), VmaNew::from_raw(vma)) };
        from_result(|| private.exporter.mmap(vma).map(|()| 0))
    }

    /// The type of `map` has another name in older kernels.
    ///
    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn vmap<Map>(buffer: *mut bindings::dma_buf, map: *mut Map) -> c_int {
        // SAFETY: The buffer is valid during the call.
        let view = unsafe { Self::private(buffer) }.exporter.linear_view();
        from_result(|| {
            let address = view.ok_or(EINVAL)?.address()?;
            // SAFETY: `map` is ours to fill, and the view lives as long as the buffer.
            unsafe { shim::shim_set_kernel_address(map.cast(), address) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn release(buffer: *mut bindings::dma_buf) {
        // SAFETY: This is the last use of the private data.
        let private = unsafe { KBox::from_raw((*buffer).priv_.cast::<Private<T>>()) };
        private.invalidator.retire();
    }
}
