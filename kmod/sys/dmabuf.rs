// SPDX-License-Identifier: GPL-2.0

//! A dma-buf exporter whose importers can be made to let go.

use super::{
    anchor::Anchor, arch, dma, file::NewFile, module::this_module, sg::Mapped, shim, task,
};
use crate::allocation::charged;
use core::{marker::PhantomData, ptr};
use kernel::{
    bindings::{self, dma_data_direction},
    error::{from_err_ptr, from_result},
    mm::virt::VmaNew,
    new_condvar, new_spinlock,
    prelude::*,
    sync::{Arc, CondVar, SpinLock},
};

/// What a device that wants to attach can do.
pub(crate) struct Importer {
    pub(crate) revocable: bool,
    pub(crate) peer_to_peer: bool,
    /// The base class of the PCI function that it is, or that it lies behind.
    pub(crate) pci_class: Option<u8>,
}

/// What the exporter expects of an importer that it has admitted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenure {
    /// It unmaps when it is told to.
    Revocable,
    /// It keeps its mappings for as long as it likes, and is told nothing.
    Pinning,
}

/// The private data of a dma-buf, dropped when that is released.
pub(crate) trait Exporter: Send + Sync + Sized + 'static {
    fn anchor(&self) -> &Anchor;
    fn length(&self) -> u64;
    fn attach(&self, importer: Importer) -> Result<Tenure>;
    /// Runs under the reservation lock.
    fn map(&self, device: &dma::Device) -> Result<Mapped>;
    fn mmap(&self, vma: &VmaNew) -> Result;
}

/// Takes one dma-buf away from its importers, at any point in its life.
#[pin_data]
pub(crate) struct Recall {
    #[pin]
    state: SpinLock<RecallState>,
    #[pin]
    unmapped: CondVar,
}

/// # Invariants
///
/// `buffer` is null, or a dma-buf whose `release` has not yet cleared it.
struct RecallState {
    buffer: *mut bindings::dma_buf,
    recalled: bool,
    revocable_mappings: usize,
    pinning_mappings: usize,
}

impl RecallState {
    fn count(&mut self, tenure: Tenure, change: isize) {
        let count = match tenure {
            Tenure::Revocable => &mut self.revocable_mappings,
            Tenure::Pinning => &mut self.pinning_mappings,
        };
        *count = count.saturating_add_signed(change);
    }
}

// SAFETY: A dma-buf may be used from any thread.
unsafe impl Send for RecallState {}

impl Recall {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let state = RecallState {
            buffer: ptr::null_mut(),
            recalled: false,
            revocable_mappings: 0,
            pinning_mappings: 0,
        };
        let recall = pin_init!(Self {
            state <- new_spinlock!(state, "peermem recall"),
            unmapped <- new_condvar!("peermem recall unmapped"),
        });
        Arc::pin_init(recall, charged())
    }

    /// Refuses new mappings, and tells each revocable importer to unmap. It waits for no fence.
    pub(crate) fn invalidate(&self) {
        self.state.lock().recalled = true;
        // The lock waits out a `map` in progress.
        self.with_locked_buffer(|buffer| {
            let mut attachment = ptr::null_mut();
            // SAFETY: The lock guards the list, and each attachment on it went through `attach`.
            unsafe {
                loop {
                    attachment = shim::shim_next_attachment(buffer, attachment);
                    if attachment.is_null() {
                        break;
                    }
                    if tenure(attachment) == Tenure::Revocable {
                        shim::shim_invalidate_attachment(attachment);
                    }
                }
            }
        });
    }

    /// After [`Self::invalidate`]: returns when every revocable importer has unmapped.
    ///
    /// Anyone who holds the dma-buf can add a fence to it. So fences count only while a device
    /// still has a mapping, since they may then stand for its last accesses.
    pub(crate) fn drain(&self) {
        let unmapped = |state: &RecallState| state.revocable_mappings == 0;
        if unmapped(&self.state.lock()) {
            return;
        }
        self.with_locked_buffer(|buffer| {
            let all_fences = bindings::dma_resv_usage_DMA_RESV_USAGE_BOOKKEEP;
            let forever = c_long::MAX as c_ulong;
            // SAFETY: The buffer is held. Its lock keeps further fences from being added.
            unsafe { bindings::dma_resv_wait_timeout((*buffer).resv, all_fences, false, forever) };
        });
        // Importers need the reservation lock to unmap.
        drop(task::wait_until(&self.state, &self.unmapped, unmapped));
    }

    /// The mappings that no recall can take away.
    pub(crate) fn pinning_mappings(&self) -> usize {
        self.state.lock().pinning_mappings
    }

    /// Runs `work` with a reference to the buffer and under its reservation lock, unless the buffer
    /// is being released, and so has no importers.
    fn with_locked_buffer(&self, work: impl FnOnce(*mut bindings::dma_buf)) {
        let state = self.state.lock();
        let buffer = state.buffer;
        if buffer.is_null() {
            return;
        }
        // SAFETY: By the invariant.
        if unsafe { bindings::get_file_active(&raw mut (*buffer).file) }.is_null() {
            return;
        }
        drop(state);
        // SAFETY: We hold a reference.
        unsafe { shim::shim_resv_lock((*buffer).resv) };
        work(buffer);
        // SAFETY: This undoes both. It never releases the buffer, as the last `fput` is deferred.
        unsafe {
            shim::shim_resv_unlock((*buffer).resv);
            bindings::dma_buf_put(buffer);
        }
    }

    fn check(&self) -> Result {
        if self.state.lock().recalled {
            return Err(ENODEV);
        }
        Ok(())
    }
}

/// The private data of an attachment is null for a pinning importer, and dangles for any other.
///
/// # Safety
///
/// `attachment` is valid, and belongs to a buffer that [`export`] made.
unsafe fn tenure(attachment: *mut bindings::dma_buf_attachment) -> Tenure {
    // SAFETY: By the caller's promise.
    if unsafe { (*attachment).priv_ }.is_null() {
        Tenure::Pinning
    } else {
        Tenure::Revocable
    }
}

struct Private<T> {
    exporter: T,
    recall: Arc<Recall>,
}

/// What an importer's `sg_table` pointer really points to.
#[repr(C)]
struct Table {
    head: bindings::sg_table,
    _mapped: Mapped,
}

pub(crate) fn export<T: Exporter>(exporter: T, recall: Arc<Recall>) -> Result<NewFile> {
    let descriptor = NewFile::reserve()?;
    let size = exporter.length() as usize;
    let private = KBox::into_raw(KBox::new(Private { exporter, recall }, charged())?);
    let info = bindings::dma_buf_export_info {
        exp_name: c"peermem".as_char_ptr(),
        owner: this_module(),
        ops: Callbacks::<T>::OPS,
        size,
        flags: bindings::O_RDWR as c_int,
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
        private.exporter.anchor().adopt_file((*buffer).file);
        private.recall.state.lock().buffer = buffer;
        NewFile::from_raw(descriptor, (*buffer).file)
    }
}

/// Each may be called only by the dma-buf core, for a buffer that [`export`] made of a `T`.
struct Callbacks<T>(PhantomData<T>);

impl<T: Exporter> Callbacks<T> {
    const OPS: &'static bindings::dma_buf_ops = &bindings::dma_buf_ops {
        attach: Some(Self::attach),
        map_dma_buf: Some(Self::map),
        unmap_dma_buf: Some(Self::unmap),
        release: Some(Self::release),
        begin_cpu_access: Some(Self::sync),
        end_cpu_access: Some(Self::sync),
        mmap: Some(Self::mmap),
        ..pin_init::zeroed()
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
        // SAFETY: Both are valid during the call.
        let (private, importer) = unsafe {
            let importer = Importer {
                revocable: bindings::dma_buf_attach_revocable(attachment),
                peer_to_peer: (*attachment).peer2peer,
                pci_class: dma::Device::get((*attachment).dev).and_then(|dev| dev.pci_class()),
            };
            (Self::private(buffer), importer)
        };
        from_result(|| {
            if private.exporter.attach(importer)? == Tenure::Revocable {
                // SAFETY: The field is the exporter's, and nobody else sees the attachment yet.
                unsafe { (*attachment).priv_ = ptr::dangling_mut() };
            }
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn map(
        attachment: *mut bindings::dma_buf_attachment,
        _: dma_data_direction,
    ) -> *mut bindings::sg_table {
        // SAFETY: An attachment holds its buffer and its device.
        let (private, tenure, device) = unsafe {
            (
                Self::private((*attachment).dmabuf),
                tenure(attachment),
                dma::Device::get((*attachment).dev),
            )
        };
        let map = || -> Result<KBox<Table>> {
            let mapped = private.exporter.map(&device.ok_or(ENODEV)?)?;
            let table = Table {
                // No `orig_nents` is how an importer learns that there are no pages.
                head: bindings::sg_table {
                    orig_nents: 0,
                    ..mapped.table.head()
                },
                _mapped: mapped,
            };
            let table = KBox::new(table, charged())?;
            let mut state = private.recall.state.lock();
            if state.recalled {
                return Err(ENODEV);
            }
            state.count(tenure, 1);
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
        drop(unsafe { KBox::from_raw(table.cast::<Table>()) });
        // SAFETY: An attachment holds its buffer.
        let (private, tenure) =
            unsafe { (Self::private((*attachment).dmabuf), tenure(attachment)) };
        let recall = &private.recall;
        let mut state = recall.state.lock();
        state.count(tenure, -1);
        recall.unmapped.notify_all();
    }

    /// All mappings are coherent, so only write-combined stores need a push.
    ///
    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn sync(buffer: *mut bindings::dma_buf, _: dma_data_direction) -> c_int {
        arch::flush_writes();
        // SAFETY: The buffer is valid during the call.
        let private = unsafe { Self::private(buffer) };
        from_result(|| private.recall.check().map(|()| 0))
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

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn release(buffer: *mut bindings::dma_buf) {
        // SAFETY: This is the last use of the private data.
        let private = unsafe { KBox::from_raw((*buffer).priv_.cast::<Private<T>>()) };
        private.recall.state.lock().buffer = ptr::null_mut();
    }
}
