// SPDX-License-Identifier: GPL-2.0

//! A client of the peer-memory ABI.
//!
//! It is written for OFED's core as well as for ours. There the core holds a lock of the MR around
//! every callback but `acquire` and `release`, and `invalidate` takes that same lock and calls
//! `dma_unmap` under it. So no lock of ours is held across `invalidate` that a callback takes.

use super::{
    dma,
    module::ModuleRef,
    sg::{Mapped, Mappings, SgTable},
    shim, task,
};
use crate::{address::UserAddr, allocation::charged, extent::Position};
use core::{cell::UnsafeCell, marker::PhantomData, ptr};
use kernel::{
    bindings,
    error::from_result,
    new_condvar, new_spinlock,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        Arc, CondVar, SpinLock,
    },
};

/// One memory region of a NIC, from `acquire` to `release`, which drops it.
pub(crate) trait Client: Send + Sync + Sized + 'static {
    /// Claims a range of the current process. This is the only step that may take `mmap_lock`.
    fn acquire(address: UserAddr, length: u64, fuse: &Arc<Fuse>) -> Option<Self>;

    /// Covers the range, rounded outwards to pages, with addresses for `device`, or with kernel
    /// addresses if there is none. The mappings may be dropped in an MMU notifier.
    fn map(&self, device: Option<&dma::Device>, writable: bool) -> Result<Mapped>;
}

/// Kills one MR, at any point in its life.
#[pin_data]
pub(crate) struct Fuse {
    #[pin]
    state: SpinLock<FuseState>,
    #[pin]
    idle: CondVar,
}

#[derive(Default)]
struct FuseState {
    blown: bool,
    /// The core's name for the MR, from a successful `dma_map` until `release`.
    core_context: Option<u64>,
    calls_in_flight: usize,
}

impl Fuse {
    fn new() -> Result<Arc<Self>> {
        let fuse = pin_init!(Self {
            state <- new_spinlock!(FuseState::default(), "peermem fuse"),
            idle <- new_condvar!("peermem fuse idle"),
        });
        Arc::pin_init(fuse, charged())
    }

    /// When this returns the NIC has stopped, or will never be given the addresses.
    pub(crate) fn blow(&self) {
        let core_context = {
            let mut state = self.state.lock();
            state.blown = true;
            let Some(core_context) = state.core_context else {
                return;
            };
            state.calls_in_flight = state.calls_in_flight.saturating_add(1);
            core_context
        };
        // SAFETY: `acquire` saw the handle, so both statics are set. The MR's `release` waits for
        // this call, and unregistering waits for that.
        unsafe {
            if let Some(invalidate) = *CORE.invalidate.get() {
                invalidate(CORE.handle.load(Acquire), core_context);
            }
        }
        let mut state = self.state.lock();
        state.calls_in_flight = state.calls_in_flight.saturating_sub(1);
        self.idle.notify_all();
    }

    fn arm(&self, core_context: u64) -> Result {
        let mut state = self.state.lock();
        if state.blown {
            return Err(EFAULT);
        }
        state.core_context = Some(core_context);
        Ok(())
    }

    /// OFED's `invalidate` reads through a pointer that is cleared once `release` has returned.
    fn disarm(&self) {
        self.state.lock().core_context = None;
        drop(task::wait_until(&self.state, &self.idle, |state| {
            state.calls_in_flight == 0
        }));
    }
}

struct Core {
    claimed: Atomic<bool>,
    guards_rereg: Atomic<bool>,
    /// Null until registering has returned; callbacks can start before that.
    handle: Atomic<*mut c_void>,
    invalidate: UnsafeCell<shim::invalidate_peer_memory>,
}

// SAFETY: `invalidate` is written once, by the holder of `claimed`, before `handle` is published.
unsafe impl Sync for Core {}

static CORE: Core = Core {
    claimed: Atomic::new(false),
    guards_rereg: Atomic::new(false),
    handle: Atomic::new(ptr::null_mut()),
    invalidate: UnsafeCell::new(None),
};

pub(crate) fn is_registered() -> bool {
    !CORE.handle.load(Acquire).is_null()
}

/// Whether the core is known to keep `ibv_rereg_mr` from adding write access to an MR. OFED's does
/// not, and tells no client when it happens. Ours says that it does by exporting a symbol.
pub(crate) fn guards_rereg() -> bool {
    CORE.guards_rereg.load(Acquire)
}

fn is_exported(symbol: &CStr) -> bool {
    // SAFETY: The name is a C string, and a reference that the lookup takes is given back.
    unsafe {
        let found = !bindings::__symbol_get(symbol.as_char_ptr()).is_null();
        if found {
            bindings::__symbol_put(symbol.as_char_ptr());
        }
        found
    }
}

/// # Invariants
///
/// `CORE.handle` is a registered client.
pub(crate) struct Registration(());

impl Registration {
    /// `None` if this kernel has no peer-memory ABI.
    pub(crate) fn new<T: Client>() -> Result<Option<Self>> {
        // SAFETY: No requirements.
        if !unsafe { shim::shim_peer_abi_present() } {
            return Ok(None);
        }
        CORE.claimed.cmpxchg(false, true, Full).map_err(|_| EBUSY)?;
        CORE.guards_rereg
            .store(is_exported(c"ib_peer_memory_guards_rereg"), Release);
        let client = ptr::from_ref(Callbacks::<T>::CLIENT).cast();
        // SAFETY: The symbol is present, the client is static, and only we write `invalidate`.
        let handle = unsafe { shim::shim_peer_register(client, CORE.invalidate.get()) };
        if handle.is_null() {
            return Err(EINVAL);
        }
        CORE.handle.store(handle, Release);
        Ok(Some(Self(())))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the invariant. Each MR holds the module, so there is none to wait for.
        unsafe { shim::shim_peer_unregister(CORE.handle.load(Acquire)) };
        CORE.handle.store(ptr::null_mut(), Release);
    }
}

/// The client context. The core never runs two of `get_pages`, `dma_map` and `dma_unmap` at once
/// for one MR, and `release` comes after them all.
struct Context<T: Client> {
    core_context: u64,
    writable: bool,
    mappings: Option<Mappings>,
    /// Kept until `release`, as OFED may still write to the entries after `dma_unmap`.
    table: Option<SgTable>,
    client: T,
    fuse: Arc<Fuse>,
    /// Last. Unregistering waits for `release`, which covers the code that runs after this drops.
    _module: ModuleRef,
}

/// Each may be called only by the core, with the context that `acquire` gave it.
struct Callbacks<T>(PhantomData<T>);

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

    fn claim(address: UserAddr, length: u64) -> Option<KBox<Context<T>>> {
        if !is_registered() {
            return None;
        }
        let module = ModuleRef::new().ok()?;
        let fuse = Fuse::new().ok()?;
        let context = Context {
            core_context: 0,
            writable: false,
            mappings: None,
            table: None,
            client: T::acquire(address, length, &fuse)?,
            fuse,
            _module: module,
        };
        KBox::new(context, charged()).ok()
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn acquire(
        address: c_ulong,
        length: usize,
        _private_data: *mut c_void,
        _peer_name: *mut c_char,
        out_context: *mut *mut c_void,
    ) -> c_int {
        let Some(context) = Self::claim(UserAddr::new(address as u64), length as u64) else {
            return 0;
        };
        // SAFETY: The core passes a place for the context.
        unsafe { out_context.write(KBox::into_raw(context).cast()) };
        1
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_pages(
        _address: c_ulong,
        _length: usize,
        _write: c_int,
        force: c_int,
        _table: *mut bindings::sg_table,
        context: *mut c_void,
        core_context: u64,
    ) -> c_int {
        // SAFETY: See `Context`.
        let context = unsafe { &mut *context.cast::<Context<T>>() };
        context.core_context = core_context;
        // `write` is always set; it is `force` that marks a read-only MR.
        context.writable = force == 0;
        0
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn dma_map(
        out_table: *mut bindings::sg_table,
        context: *mut c_void,
        device: *mut bindings::device,
        _dmasync: c_int,
        out_count: *mut c_int,
    ) -> c_int {
        // SAFETY: See `Context`; the device is null or valid.
        let (context, device) =
            unsafe { (&mut *context.cast::<Context<T>>(), dma::Device::get(device)) };
        from_result(|| {
            let Mapped { table, mappings } = context
                .client
                .map(device.as_ref(), context.writable)?
                .allowing(context.writable)?;
            // An invalidation from here on waits in the core until this call has returned.
            context.fuse.arm(context.core_context)?;
            let head = table.head();
            context.mappings = Some(mappings);
            context.table = Some(table);
            // SAFETY: Both are writable. `out_count` may point into `out_table`, so no references.
            unsafe {
                out_table.write(head);
                out_count.write(head.nents as c_int);
            }
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn dma_unmap(
        _table: *mut bindings::sg_table,
        context: *mut c_void,
        _device: *mut bindings::device,
    ) -> c_int {
        // SAFETY: See `Context`.
        unsafe { (*context.cast::<Context<T>>()).mappings = None };
        0
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn release(context: *mut c_void) {
        let context = context.cast::<Context<T>>();
        // SAFETY: The field never changes after `acquire`.
        unsafe { &(*context).fuse }.disarm();
        // SAFETY: No invalidation is left that could reach `dma_unmap`, so this is the last use.
        drop(unsafe { KBox::from_raw(context) });
    }
}

/// Everything that `acquire` took is given back in `release`, where no lock of the core is held.
extern "C" fn put_pages(_table: *mut bindings::sg_table, _context: *mut c_void) {}

extern "C" fn get_page_size(_context: *mut c_void) -> c_ulong {
    kernel::page::PAGE_SIZE
}
