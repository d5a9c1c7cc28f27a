// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the libraries that cache MRs by their addresses, and has them drop those of device memory.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::{ControlFlow, Range};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, slice};

use peermem_core::address_space::heading;

use crate::glibc;

/// How the names of those libraries begin: libfabric's, UCX's and Open MPI's.
const CACHING: [&[u8]; 3] = [b"libfabric", b"libucm", b"libopen-pal"];
/// How the names of shared mappings of ordinary memory begin. A node can have any other.
const ORDINARY: [&str; 6] = [
    "/dev/shm/",
    "/dev/zero",
    "/dev/hugepages/",
    "/anon_hugepage",
    "/memfd:",
    "/SYSV",
];

/// Visits the loaded objects until `visit` breaks.
fn each_object<F: FnMut(&libc::dl_phdr_info) -> ControlFlow<()>>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&libc::dl_phdr_info) -> ControlFlow<()>>(
        object: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: The loader passes a valid description, and the pointer that it got below.
        unsafe { (*visit.cast::<F>())(&*object).is_break().into() }
    }
    // SAFETY: The closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}

fn paths() -> Vec<CString> {
    let mut paths = Vec::new();
    each_object(|object| {
        // SAFETY: Each object has a name, which may be empty.
        let path = unsafe { CStr::from_ptr(object.dlpi_name) };
        if CACHING.iter().any(|name| glibc::is_named(path, name)) {
            paths.push(path.into());
        }
        ControlFlow::Continue(())
    });
    paths
}

/// The addresses of the program's own file, which the loader lists first.
fn program() -> Range<u64> {
    let mut span = 0..0;
    each_object(|program| {
        // SAFETY: The loader gives that many headers.
        let headers =
            unsafe { slice::from_raw_parts(program.dlpi_phdr, program.dlpi_phnum.into()) };
        // These come in the order of their addresses.
        let loaded = || headers.iter().filter(|it| it.p_type == libc::PT_LOAD);
        if let Some((first, last)) = loaded().next().zip(loaded().next_back()) {
            let base = program.dlpi_addr;
            span = base + first.p_vaddr..base + last.p_vaddr + last.p_memsz;
        }
        ControlFlow::Break(())
    });
    span
}

/// What the program registers itself enters no library's cache.
#[inline]
pub fn may_get_mr_of(caller: usize) -> bool {
    static PROGRAM: LazyLock<Range<u64>> = LazyLock::new(program);
    !PROGRAM.contains(&(caller as u64)) && any_is_loaded()
}

/// It searches again only when the loader has added an object.
fn any_is_loaded() -> bool {
    /// The loader's count of additions, above one bit for the answer.
    static KNOWN: AtomicU64 = AtomicU64::new(0);
    let mut additions = 0;
    each_object(|object| {
        additions = object.dlpi_adds;
        ControlFlow::Break(())
    });
    let mut known = KNOWN.load(Relaxed);
    if known >> 1 != additions {
        known = (additions << 1) | u64::from(!paths().is_empty());
        KNOWN.store(known, Relaxed);
    }
    known & 1 != 0
}

/// Each of those libraries hooks `munmap`, and drops the range before it makes the system call. With
/// an odd address that call fails, so it cannot hurt whatever is mapped there by now.
pub fn pretend_to_unmap(range: &Range<u64>) {
    let start = range.start | 1;
    // SAFETY: The kernel refuses the address.
    unsafe {
        libc::munmap(
            start as *mut c_void,
            range.end.saturating_sub(start) as usize,
        )
    };
}

/// The shared mappings that may be of device memory. One too many costs only a registration.
fn device_mappings() -> Vec<Range<u64>> {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let of_device = |line: &str| {
        let mut fields = line.split_ascii_whitespace();
        let (rights, path) = (fields.nth(1)?, fields.nth(3)?);
        let is_ordinary = ORDINARY.iter().any(|start| path.starts_with(start));
        heading(line).filter(|_| rights.ends_with('s') && !is_ordinary)
    };
    String::from_utf8_lossy(&maps)
        .lines()
        .filter_map(of_device)
        .collect()
}

/// Returns whether `path` is UCX, which has a call for this.
fn tell_ucx(path: &CStr, ranges: &[Range<u64>]) -> bool {
    type Unmapped = unsafe extern "C" fn(*mut c_void, usize);
    if !glibc::is_named(path, b"libucm") {
        return false;
    }
    // SAFETY: Nothing is loaded, and the handle keeps the library while its function runs. That is
    // the function's type in <ucm/api/ucm.h>, and it only tells the caches.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            return false;
        }
        let unmapped = glibc::function::<Unmapped>(library, c"ucm_vm_munmap");
        for (unmapped, range) in unmapped.into_iter().cycle().zip(ranges) {
            unmapped(
                range.start as *mut c_void,
                (range.end - range.start) as usize,
            );
        }
        libc::dlclose(library);
        unmapped.is_some()
    }
}

pub fn drop_device_memory() {
    let (mut untold, ranges) = (paths(), device_mappings());
    untold.retain(|path| !tell_ucx(path, &ranges));
    if !untold.is_empty() {
        ranges.iter().for_each(pretend_to_unmap);
    }
}
