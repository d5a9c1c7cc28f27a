// SPDX-License-Identifier: MIT OR Apache-2.0

//! The functions of glibc whose names this library has taken: glibc's own `dlsym`, and the next
//! definition of each, which may be another library's hook.
//!
//! Nothing here allocates: a library that replaces `malloc` calls `dlsym` to find the next one.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{mem, ptr};

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
pub type Dlvsym = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char) -> *mut c_void;

const RTLD_DL_LINKMAP: c_int = 2;
const DT_NULL: usize = 0;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;

/// The start of a `struct link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    _name: *const c_char,
    /// Pairs of a tag and a value.
    dynamic: *const [usize; 2],
}

pub fn dlsym() -> Dlsym {
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: That is the function's type.
    unsafe { mem::transmute::<usize, Dlsym>(remembered(&FOUND, || find(c"dlsym"))) }
}

macro_rules! next {
    ($($function:ident = $name:literal: $type:ty;)*) => {$(
        pub fn $function() -> $type {
            static FOUND: AtomicUsize = AtomicUsize::new(0);
            // SAFETY: The name is a string. glibc has a function of that name and type.
            unsafe {
                let find = || dlsym()(libc::RTLD_NEXT, $name.as_ptr()).expose_provenance();
                mem::transmute::<usize, $type>(remembered(&FOUND, find))
            }
        }
    )*};
}

next! {
    next_dlsym = c"dlsym": Dlsym;
    next_dlvsym = c"dlvsym": Dlvsym;
    next_mprotect = c"mprotect": unsafe extern "C" fn(*mut c_void, usize, c_int) -> c_int;
}

/// It takes no lock. The search takes the loader's, and whoever holds that may call `dlsym`.
fn remembered(found: &AtomicUsize, find: impl FnOnce() -> usize) -> usize {
    if found.load(Relaxed) == 0 {
        found.store(find(), Relaxed);
    }
    found.load(Relaxed)
}

/// # Safety
///
/// `scope` is a handle for `dlsym`, and `F` is a pointer to the function `name`.
pub unsafe fn function<F>(scope: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: By the caller's promise. A null pointer is `None`.
    unsafe { mem::transmute_copy(&dlsym()(scope, name.as_ptr())) }
}

/// Whether the name of the library at `path` begins with `start`.
pub fn is_named(path: &CStr, start: &[u8]) -> bool {
    let file = path.to_bytes().rsplit(|&byte| byte == b'/').next();
    file.is_some_and(|file| file.starts_with(start))
}

/// The path of the library that has `address`.
pub fn library_of(address: *const c_void) -> Option<&'static CStr> {
    let mut info = mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: The call takes any address, and fills `info` if it succeeds. The callers ask about
    // libraries that the program is using.
    unsafe {
        (libc::dladdr(address, info.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(info.assume_init().dli_fname))
    }
}

/// Searches the symbol table of the library that has `dladdr1`, which is the one with `dlsym`.
fn find(name: &CStr) -> usize {
    let mut info = mem::MaybeUninit::uninit();
    let mut map: *mut LinkMap = ptr::null_mut();
    let (anchor, out) = (libc::dladdr1 as *const c_void, (&raw mut map).cast());
    // SAFETY: Both pointers are writable. The link map and its tables last as long as glibc.
    let map = unsafe {
        libc::dladdr1(anchor, info.as_mut_ptr(), out, RTLD_DL_LINKMAP);
        map.as_ref().expect("glibc is loaded")
    };
    let table = |wanted| {
        // SAFETY: The list ends with `DT_NULL`, and is not read past that.
        let entries = (0..).map(|index| unsafe { *map.dynamic.add(index) });
        let mut entries = entries.take_while(|&[tag, _]| tag != DT_NULL);
        let [_, address] = entries
            .find(|&[tag, _]| tag == wanted)
            .expect("a library has symbols");
        // The loader relocates these, unless they are read-only.
        if address < map.base {
            address + map.base
        } else {
            address
        }
    };
    let (symbols, names) = (table(DT_SYMTAB), table(DT_STRTAB));
    // No entry gives the table's length, but the names follow it.
    let found = (symbols..names)
        .step_by(size_of::<libc::Elf64_Sym>())
        .find_map(|address| {
            // SAFETY: This is an entry of the table, which names a string of the other.
            let (symbol, its_name) = unsafe {
                let symbol = &*ptr::with_exposed_provenance::<libc::Elf64_Sym>(address);
                (
                    symbol,
                    CStr::from_ptr(ptr::with_exposed_provenance(
                        names + symbol.st_name as usize,
                    )),
                )
            };
            (symbol.st_shndx != 0 && its_name == name).then_some(symbol.st_value as usize)
        });
    map.base + found.expect("glibc has the function")
}
