// SPDX-License-Identifier: GPL-2.0

//! The file behind someone else's mapping.

use super::{file::NewFile, mm::Vma, shim};
use core::marker::PhantomData;
use kernel::{bindings, fs::File, prelude::*, str::CStrExt};

/// # Invariants
///
/// A mapping holds the file for `'a`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct MappedFile<'a>(*mut bindings::file, PhantomData<Vma<'a>>);

impl<'a> MappedFile<'a> {
    pub(crate) fn of(vma: Vma<'a>) -> Option<Self> {
        // SAFETY: The VMA is valid and locked.
        let file = unsafe { (*vma.0.as_ptr()).vm_file };
        (!file.is_null()).then_some(Self(file, PhantomData))
    }

    fn lives_on(self, magic: u32) -> bool {
        // SAFETY: By the invariant.
        unsafe { shim::shim_file_magic(self.0) == u64::from(magic) }
    }

    pub(crate) fn is_sysfs(self) -> bool {
        self.lives_on(bindings::SYSFS_MAGIC)
    }

    pub(crate) fn is_uio(self) -> bool {
        // SAFETY: By the invariant. An open node holds its `cdev`, and that its name.
        unsafe {
            let name = shim::shim_file_cdev_name(self.0);
            !name.is_null() && CStr::from_char_ptr(name) == c"uio"
        }
    }

    /// Its size, if it is a dma-buf.
    pub(crate) fn dmabuf_size(self) -> Option<u64> {
        // SAFETY: By the invariant.
        let size = || unsafe { shim::shim_file_size(self.0) };
        self.lives_on(bindings::DMA_BUF_MAGIC).then(size)
    }

    /// Another descriptor of the same open file.
    pub(crate) fn duplicate(self) -> Result<NewFile> {
        // SAFETY: By the invariant. The mapping's reference keeps the file from being taken for
        // one that a single descriptor holds, so `fdget_pos` has taken its lock.
        NewFile::sharing(unsafe { File::from_raw_file(self.0) })
    }
}
