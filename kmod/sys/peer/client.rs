// SPDX-License-Identifier: GPL-2.0

//! A client of the peer-memory ABI, for OFED's core as well as for ours.
//!
//! The callbacks may come in any order, and overlap. OFED itself calls `dma_unmap` from two threads
//! at once, for an MR that `ibv_rereg_mr` has moved onto peer memory.

use super::{
    contexts::{Contexts, Request},
    invalidator::MrInvalidator,
    peer_core::{self, Registered},
};
use crate::{
    address::UserAddr,
    extent::Position,
    sys::{
        dma::{self, sg::Mapped},
        module::ModuleRef,
        shim,
        slot::{Filled, Slot},
        work::{Job, Started, Work},
    },
};
use core::{marker::PhantomData, ptr};
use kernel::{bindings, error::from_result, prelude::*, sync::Arc};

/// One memory region of a NIC, from `acquire` to `release`, which drops it.
pub(crate) trait Client: Send + Sync + Unpin + Sized + 'static {
    /// A static for this type alone, which Rust cannot make generic.
    fn all() -> &'static All<Self>;

    /// Claims a range of the current process. This is the only step that may take `mmap_lock`.
    fn acquire(address: UserAddr, length: u64, invalidator: &Arc<MrInvalidator>) -> Option<Self>;

    /// Covers the range, rounded outwards to pages, with addresses for `device`, or with kernel
    /// addresses if there is none. The mappings may end in an MMU notifier.
    fn map(&self, device: Option<&dma::Device>, writable: bool) -> Result<Mapped>;
}

pub(crate) type All<T> = Slot<Contexts<T>>;

/// Drops the MRs that the core has released from within its `invalidate`.
static REAPER: Work = Work::new();

/// The fields drop in order.
pub(crate) struct Registration<T: Client> {
    _client: Registered,
    _reaper: Started,
    _contexts: Filled<Contexts<T>>,
}

impl<T: Client> Registration<T> {
    /// `None` if this kernel has no peer-memory ABI.
    pub(crate) fn new() -> Result<Option<Self>> {
        if !peer_core::is_present() {
            return Ok(None);
        }
        let _contexts = T::all().fill(Contexts::new()?)?;
        let _reaper = REAPER.start::<Callbacks<T>>()?;
        // SAFETY: They are the ones below.
        let _client = unsafe { Registered::new(Callbacks::<T>::CLIENT) }?;
        Ok(Some(Self {
            _client,
            _reaper,
            _contexts,
        }))
    }
}

struct Callbacks<T>(PhantomData<T>);

impl<T: Client> Job for Callbacks<T> {
    fn run() {
        if let Ok(contexts) = T::all().get() {
            while let Some(number) = contexts.next_abandoned() {
                finish(&contexts, number);
            }
        }
    }
}

fn finish<T: Client>(contexts: &Contexts<T>, number: usize) {
    // An invalidation in progress must still find the MR, for its `dma_unmap`.
    if let Ok(invalidator) = contexts.invalidator(number) {
        invalidator.disarm();
    }
    drop(contexts.remove(number));
}

const fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    let mut field = [0; N];
    let mut index = 0;
    #[expect(clippy::indexing_slicing, reason = "evaluated at compile time")]
    while index < text.len() {
        field[index] = text[index];
        index = index.saturating_add(1);
    }
    field
}

impl<T: Client> Callbacks<T> {
    const CLIENT: &'static shim::peer_memory_client_ex = &shim::peer_memory_client_ex {
        client: shim::peer_memory_client {
            name: padded(b"peermem"),
            // The last byte announces `ex_size` and `flags`.
            version: *b"1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01",
            acquire: Some(Self::acquire),
            get_pages: Some(Self::get_pages),
            dma_map: Some(Self::dma_map),
            dma_unmap: Some(Self::dma_unmap),
            put_pages: Some(put_pages),
            get_page_size: Some(get_page_size),
            release: Some(Self::release),
        },
        ex_size: size_of::<shim::peer_memory_client_ex>(),
        flags: shim::PEER_MEM_KERNEL_ADDRESSES,
    };

    fn claim(address: UserAddr, length: u64) -> Option<usize> {
        if !peer_core::is_registered() {
            return None;
        }
        let (module, invalidator) = (ModuleRef::new().ok()?, MrInvalidator::new().ok()?);
        let client = T::acquire(address, length, &invalidator)?;
        T::all().get().ok()?.add(client, invalidator, module).ok()
    }

    /// # Safety
    ///
    /// `out_context` is writable.
    unsafe extern "C" fn acquire(
        address: c_ulong,
        length: usize,
        _private_data: *mut c_void,
        _peer_name: *mut c_char,
        out_context: *mut *mut c_void,
    ) -> c_int {
        let Some(number) = Self::claim(UserAddr::new(address as u64), length as u64) else {
            return 0;
        };
        // SAFETY: By the caller's promise.
        unsafe { out_context.write(ptr::without_provenance_mut(number)) };
        1
    }

    extern "C" fn get_pages(
        _address: c_ulong,
        _length: usize,
        _write: c_int,
        force: c_int,
        _table: *mut bindings::sg_table,
        context: *mut c_void,
        core_context: u64,
    ) -> c_int {
        let request = Request {
            core_context,
            // `write` is always set; it is `force` that marks a read-only MR.
            writable: force == 0,
        };
        from_result(|| T::all().get()?.request(context.addr(), request).map(|()| 0))
    }

    /// # Safety
    ///
    /// `out_table` and `out_count` are writable, and `device` is null or valid.
    unsafe extern "C" fn dma_map(
        out_table: *mut bindings::sg_table,
        context: *mut c_void,
        device: *mut bindings::device,
        _dmasync: c_int,
        out_count: *mut c_int,
    ) -> c_int {
        // SAFETY: By the caller's promise.
        let device = unsafe { dma::Device::get(device) };
        let map = |client: &T, invalidator: &MrInvalidator, request: Request| {
            let mapped = client.map(device.as_ref(), request.writable)?;
            let Mapped { table, mappings } = mapped.allowing(request.writable)?;
            // An invalidation from here on waits in the core until this call has returned.
            invalidator.arm(request.core_context, mappings)?;
            let head = table.head();
            // SAFETY: By the caller's promise. `out_count` may point into `out_table`, so no
            // references.
            unsafe {
                out_table.write(head);
                out_count.write(head.nents as c_int);
            }
            Ok(table)
        };
        from_result(|| T::all().get()?.map(context.addr(), map).map(|()| 0))
    }

    extern "C" fn dma_unmap(
        _table: *mut bindings::sg_table,
        context: *mut c_void,
        _device: *mut bindings::device,
    ) -> c_int {
        from_result(|| {
            T::all().get()?.invalidator(context.addr())?.unmap();
            Ok(0)
        })
    }

    extern "C" fn release(context: *mut c_void) {
        let (Ok(contexts), number) = (T::all().get(), context.addr()) else {
            return;
        };
        // Dropping the MR there would wait for the very revocation that has called the core.
        let is_nested = contexts
            .invalidator(number)
            .is_ok_and(|it| it.is_invalidating_here());
        match is_nested && contexts.abandon(number).is_ok() {
            true => REAPER.queue(),
            false => finish(&contexts, number),
        }
    }
}

/// Everything that `acquire` took is given back in `release`, where no lock of the core is held.
extern "C" fn put_pages(_table: *mut bindings::sg_table, _context: *mut c_void) {}

extern "C" fn get_page_size(_context: *mut c_void) -> c_ulong {
    kernel::page::PAGE_SIZE
}
