// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reaches the programs that load libibverbs with `dlopen`, by answering their lookups with our hooks.

use std::ffi::{CStr, c_char, c_void};
use std::mem;

use crate::{glibc, hooks};

/// The hook for a lookup that may need one. `RTLD_NEXT` is how another preloaded library calls on,
/// and reaches ours or libibverbs by the order of loading.
///
/// # Safety
///
/// `name` is a string.
unsafe fn hook_for(handle: *mut c_void, name: *const c_char) -> Option<*mut c_void> {
    // SAFETY: By the caller's promise.
    hooks::named(unsafe { CStr::from_ptr(name) }).filter(|_| handle != libc::RTLD_NEXT)
}

/// # Safety
///
/// As for `dlsym`.
pub unsafe extern "C" fn choose_dlsym(handle: *mut c_void, name: *const c_char) -> glibc::Dlsym {
    // SAFETY: By the caller's promise.
    unsafe { hook_for(handle, name) }.map_or_else(glibc::next_dlsym, |_| hooked_dlsym)
}

/// # Safety
///
/// As for `dlvsym`.
pub unsafe extern "C" fn choose_dlvsym(handle: *mut c_void, name: *const c_char) -> glibc::Dlvsym {
    // SAFETY: By the caller's promise.
    if handle == libc::RTLD_NEXT && [c"dlsym", c"dlvsym"].contains(&unsafe { CStr::from_ptr(name) })
    {
        // Another hook looks for the function to call on. A version would make it pass over ours.
        // SAFETY: The trampoline only jumps there, and `dlsym` ignores a third argument.
        return unsafe { mem::transmute::<glibc::Dlsym, glibc::Dlvsym>(glibc::dlsym()) };
    }
    // SAFETY: By the caller's promise.
    unsafe { hook_for(handle, name) }.map_or_else(glibc::next_dlvsym, |_| hooked_dlvsym)
}

fn is_in_libibverbs(function: *mut c_void) -> bool {
    glibc::library_of(function).is_some_and(|path| glibc::is_named(path, b"libibverbs"))
}

/// # Safety
///
/// As for `dlsym`.
unsafe extern "C" fn hooked_dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: By the caller's promise. The last lookup leaves `dlerror` as the program expects it.
    unsafe {
        let (hook, mut found) = (hook_for(handle, name), glibc::next_dlsym()(handle, name));
        if Some(found) == hook {
            // A program that asks whether there is such a function must not be told so by ours alone.
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
            let verbs = libc::dlopen(c"libibverbs.so.1".as_ptr(), flags);
            found = glibc::dlsym()(
                if verbs.is_null() {
                    libc::RTLD_NEXT
                } else {
                    verbs
                },
                name,
            );
        }
        hook.filter(|_| is_in_libibverbs(found)).unwrap_or(found)
    }
}

/// # Safety
///
/// As for `dlvsym`.
unsafe extern "C" fn hooked_dlvsym(
    handle: *mut c_void,
    name: *const c_char,
    version: *const c_char,
) -> *mut c_void {
    // SAFETY: By the caller's promise. The last lookup leaves `dlerror` as the program expects it.
    unsafe {
        // The `ibv_reg_mr` of this version takes other structs.
        let is_current = CStr::from_ptr(version) != c"IBVERBS_1.0";
        let found = glibc::next_dlvsym()(handle, name, version);
        let hook = hook_for(handle, name).filter(|_| is_current && is_in_libibverbs(found));
        hook.unwrap_or(found)
    }
}
