// SPDX-License-Identifier: GPL-2.0

//! The peer-memory core, which may be ours, OFED's or absent.

use crate::sys::shim;
use core::{cell::UnsafeCell, ptr};
use kernel::{
    bindings,
    prelude::*,
    sync::atomic::{Acquire, Atomic, Full, Release},
};

struct PeerCore {
    claimed: Atomic<bool>,
    guards_rereg: Atomic<bool>,
    /// Null until registering has returned; callbacks can start before that.
    handle: Atomic<*mut c_void>,
    invalidate: UnsafeCell<shim::invalidate_peer_memory>,
}

// SAFETY: `invalidate` is written once, by the holder of `claimed`, before `handle` is published.
unsafe impl Sync for PeerCore {}

static CORE: PeerCore = PeerCore {
    claimed: Atomic::new(false),
    guards_rereg: Atomic::new(false),
    handle: Atomic::new(ptr::null_mut()),
    invalidate: UnsafeCell::new(None),
};

pub(in crate::sys) fn is_present() -> bool {
    // SAFETY: No requirements.
    unsafe { shim::shim_peer_abi_present() }
}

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

/// Has the core stop the MR that it knows as `core_context`.
///
/// # Safety
///
/// The client stays registered during the call.
pub(in crate::sys) unsafe fn invalidate(core_context: u64) {
    let handle = CORE.handle.load(Acquire);
    // SAFETY: By the caller's promise both statics are set.
    unsafe {
        if let Some(invalidate) = *CORE.invalidate.get() {
            invalidate(handle, core_context);
        }
    }
}

/// # Invariants
///
/// `CORE.handle` is a registered client.
pub(in crate::sys) struct Registered(());

impl Registered {
    /// # Safety
    ///
    /// The callbacks of `client` keep to the peer-memory ABI.
    pub(in crate::sys) unsafe fn new(client: &'static shim::peer_memory_client_ex) -> Result<Self> {
        if !is_present() {
            return Err(ENODEV);
        }
        CORE.claimed.cmpxchg(false, true, Full).map_err(|_| EBUSY)?;
        CORE.guards_rereg
            .store(is_exported(c"ib_peer_memory_guards_rereg"), Release);
        let client = ptr::from_ref(client).cast();
        // SAFETY: The symbol is present, the client is static, and only we write `invalidate`.
        let handle = unsafe { shim::shim_peer_register(client, CORE.invalidate.get()) };
        if handle.is_null() {
            return Err(EINVAL);
        }
        CORE.handle.store(handle, Release);
        Ok(Self(()))
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // SAFETY: By the invariant. Each MR holds the module, so there is none to wait for.
        unsafe { shim::shim_peer_unregister(CORE.handle.load(Acquire)) };
        CORE.handle.store(ptr::null_mut(), Release);
    }
}
