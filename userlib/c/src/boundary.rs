// SPDX-License-Identifier: MIT OR Apache-2.0

//! Crossing from C: arguments in, objects and structs out, and no panic past here.

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::BorrowedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use crate::failure::Failure;

pub type Result<T> = std::result::Result<T, Failure>;

/// A return type, and its value after a failure.
pub trait Returned {
    const FAILED: Self;
}

macro_rules! returned {
    ($($type:ty = $failed:expr),*) => {$(
        impl Returned for $type {
            const FAILED: Self = $failed;
        }
    )*};
}
returned!(() = (), c_int = -1, i64 = -1, u32 = 0, u64 = 0, usize = 0);

impl<T> Returned for *mut T {
    const FAILED: Self = ptr::null_mut();
}

impl<T> Returned for *const T {
    const FAILED: Self = ptr::null();
}

#[inline]
pub fn guard<T: Returned>(body: impl FnOnce() -> Result<T>) -> T {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        Err(Failure::new(
            libc::ENOTRECOVERABLE,
            "libpeermem panicked, which is a bug",
        ))
    });
    outcome.unwrap_or_else(|failure| {
        failure.report();
        T::FAILED
    })
}

/// Defines exported functions whose bodies return a [`Result`] and run under [`guard`].
///
/// An argument written `name: &T`, `name: &mut T` or `name: &str` is a pointer in C. It is checked
/// for NULL, and the body gets a reference.
macro_rules! export {
    ($(fn $name:ident($($arguments:tt)*) $(-> $output:ty)? $body:block)*) => {$(
        $crate::boundary::export!(@next $name [$($output)?] $body [] [] $($arguments)*,);
    )*};
    (@next $name:ident [$($output:ty)?] $body:block [$($raw:tt)*] [$($argument:ident $convert:ident)*] $(,)?) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($raw)*) $(-> $output)? {
            $crate::boundary::guard(|| {
                $(
                    // SAFETY: The header asks for NULL or a valid object or string.
                    let $argument = unsafe { $crate::boundary::$convert($argument, stringify!($argument)) }?;
                )*
                $body
            })
        }
    };
    (@next $name:ident $output:tt $body:block [$($raw:tt)*] [$($checks:tt)*] $argument:ident: &str, $($rest:tt)*) => {
        $crate::boundary::export!(@next $name $output $body
            [$($raw)* $argument: *const std::ffi::c_char,] [$($checks)* $argument text] $($rest)*);
    };
    (@next $name:ident $output:tt $body:block [$($raw:tt)*] [$($checks:tt)*] $argument:ident: &mut $type:ty, $($rest:tt)*) => {
        $crate::boundary::export!(@next $name $output $body
            [$($raw)* $argument: *mut $type,] [$($checks)* $argument exclusive] $($rest)*);
    };
    (@next $name:ident $output:tt $body:block [$($raw:tt)*] [$($checks:tt)*] $argument:ident: &$type:ty, $($rest:tt)*) => {
        $crate::boundary::export!(@next $name $output $body
            [$($raw)* $argument: *const $type,] [$($checks)* $argument shared] $($rest)*);
    };
    (@next $name:ident $output:tt $body:block [$($raw:tt)*] $checks:tt $argument:ident: $type:ty, $($rest:tt)*) => {
        $crate::boundary::export!(@next $name $output $body [$($raw)* $argument: $type,] $checks $($rest)*);
    };
}
pub(crate) use export;

#[inline]
pub fn non_null<T>(pointer: *mut T, name: &str) -> Result<*mut T> {
    if pointer.is_null() {
        return Err(Failure::new(
            libc::EINVAL,
            format!("the argument `{name}` is NULL"),
        ));
    }
    Ok(pointer)
}

/// # Safety
///
/// `pointer` must be null or valid for `'a`.
#[inline]
pub unsafe fn shared<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: It is not null, so it is valid.
    Ok(unsafe { &*non_null(pointer.cast_mut(), name)? })
}

/// # Safety
///
/// `pointer` must be null, or valid and not otherwise used for `'a`.
#[inline]
pub unsafe fn exclusive<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: It is not null, so it is valid and ours alone.
    Ok(unsafe { &mut *non_null(pointer, name)? })
}

/// # Safety
///
/// `pointer` must be null or a C string that is valid for `'a`.
pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: It is not null, so it is a C string.
    let text = unsafe { CStr::from_ptr(non_null(pointer.cast_mut(), name)?) };
    text.to_str()
        .map_err(|_| Failure::new(libc::EINVAL, format!("the argument `{name}` is not UTF-8")))
}

/// # Safety
///
/// If `fd` is open, it must stay open for `'a`.
pub unsafe fn descriptor<'a>(fd: c_int) -> Result<BorrowedFd<'a>> {
    // SAFETY: `F_GETFD` takes no pointer and changes nothing.
    if unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0 {
        return Err(Failure::new(
            libc::EBADF,
            format!("descriptor {fd} is not open"),
        ));
    }
    // SAFETY: It is open, and the caller keeps it so.
    Ok(unsafe { BorrowedFd::borrow_raw(fd) })
}

pub fn check_flags(flags: u32, known: u32) -> Result<()> {
    if flags & !known != 0 {
        let text = format!("the flags are {flags:#x} and this call knows {known:#x}");
        return Err(Failure::new(libc::EOPNOTSUPP, text));
    }
    Ok(())
}

/// Hands an object to C, until [`take`].
pub fn give<T>(object: T) -> Result<*mut T> {
    Ok(Box::into_raw(Box::new(object)))
}

/// # Safety
///
/// `object` must be null, or come from [`give`] and not be used again.
pub unsafe fn take<T>(object: *mut T) -> Option<T> {
    // SAFETY: It is not null, so it is a box that C has given up.
    (!object.is_null()).then(|| *unsafe { Box::from_raw(object) })
}

/// Defines a function that ends an object.
macro_rules! export_destructor {
    ($name:ident($type:ty)) => {
        $crate::boundary::export! {
            fn $name(object: *mut $type) {
                // SAFETY: The header says that this call ends the object.
                drop(unsafe { $crate::boundary::take(object) });
                Ok(())
            }
        }
    };
}
pub(crate) use export_destructor;

/// Writes a struct for a caller who was built with another `size` of it.
///
/// # Safety
///
/// `out` must be null or writable for `size` bytes.
pub unsafe fn fill<T>(out: *mut T, size: usize, value: T) -> Result<c_int> {
    let out = non_null(out, "the struct to fill")?.cast::<u8>();
    // SAFETY: Both writes stay within `size` bytes, and the read within `value`.
    unsafe {
        out.write_bytes(0, size);
        out.copy_from_nonoverlapping((&raw const value).cast(), size.min(size_of::<T>()));
    }
    Ok(0)
}
