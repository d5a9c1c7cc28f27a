// SPDX-License-Identifier: GPL-2.0

//! The file behind someone else's mapping.

use super::space::Vma;
use crate::sys::{
    dma::drivers::{ModuleId, NodeNumber},
    fs::file::NewFile,
    shim,
};
use core::{marker::PhantomData, ptr::NonNull};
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

    /// The module that serves it. That of a dma-buf is its exporter.
    fn owner(self) -> Option<NonNull<bindings::module>> {
        // SAFETY: By the invariant. The private data of a dma-buf's file is that dma-buf.
        NonNull::new(unsafe {
            match self.lives_on(bindings::DMA_BUF_MAGIC) {
                true => (*(*self.0).private_data.cast::<bindings::dma_buf>()).owner,
                false => shim::shim_file_owner(self.0),
            }
        })
    }

    pub(crate) fn module(self) -> Option<ModuleId> {
        self.owner().map(|owner| ModuleId(owner.addr().get()))
    }

    pub(crate) fn module_name(self) -> Option<&'a CStr> {
        let owner = self.owner()?.as_ptr();
        // SAFETY: The file holds its module.
        Some(unsafe { CStr::from_char_ptr(shim::shim_module_name(owner)) })
    }

    pub(crate) fn node(self) -> Option<NodeNumber> {
        // SAFETY: By the invariant.
        let number = unsafe { shim::shim_file_node(self.0) };
        (number != 0).then_some(NodeNumber(number))
    }

    /// Whether it is a node that the kernel has taken out of `/dev`, because its device has gone.
    pub(crate) fn is_removed_node(self) -> bool {
        // SAFETY: By the invariant. A file holds its file system, and that its name.
        unsafe {
            shim::shim_file_is_unlinked(self.0)
                && CStr::from_char_ptr(shim::shim_file_system_name(self.0)) == c"devtmpfs"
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
