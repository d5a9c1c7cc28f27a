// SPDX-License-Identifier: MIT OR Apache-2.0

//! The one call into the preload library, for a process that has it.

use std::mem;
use std::sync::LazyLock;

static CATCH_UP: LazyLock<Option<extern "C" fn()>> = LazyLock::new(|| {
    // SAFETY: That is the function's type, and a null pointer is `None`. The program did not look up
    // what may be missing, so the error is cleared.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"peermem_preload_catch_up".as_ptr());
        libc::dlerror();
        mem::transmute(found)
    }
});

/// Whoever revokes may register next, so the middleware's caches cannot wait for that library's thread.
pub(crate) fn tell_caches() {
    if let Some(catch_up) = *CATCH_UP {
        catch_up();
    }
}
