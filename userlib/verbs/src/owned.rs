// SPDX-License-Identifier: MIT OR Apache-2.0

//! Ownership of a libibverbs object.

use crate::{Error, Result};
use std::{ffi::c_int, mem::ManuallyDrop, ptr::NonNull};

type Destroy<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// A live verbs object, destroyed on drop. Declare it before the parents that it needs.
pub(crate) struct Owned<T> {
    object: NonNull<T>,
    destroy: Destroy<T>,
}

// SAFETY: libibverbs objects are not tied to the thread that made them.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: libibverbs locks its objects itself, outside thread domains, which this crate never uses.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what `verb` has just returned, or its errno if that is null.
    ///
    /// # Safety
    ///
    /// `object` is null, or a live object that nobody else owns and that `destroy` frees.
    pub(crate) unsafe fn new(
        verb: &'static str,
        object: *mut T,
        destroy: Destroy<T>,
    ) -> Result<Self> {
        let object = NonNull::new(object).ok_or_else(|| Error::last(verb))?;
        Ok(Self { object, destroy })
    }

    pub(crate) fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    /// Destroys the object, and returns the verb's result.
    pub(crate) fn destroy(self) -> c_int {
        let this = ManuallyDrop::new(self);
        // SAFETY: the object is live and ours, and `drop` will not run.
        unsafe { (this.destroy)(this.as_ptr()) }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live and ours. If this fails, the kernel frees it at exit.
        unsafe { (self.destroy)(self.as_ptr()) };
    }
}
