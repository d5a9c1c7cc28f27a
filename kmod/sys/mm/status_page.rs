// SPDX-License-Identifier: GPL-2.0

//! A page of words that the kernel writes and user space reads.

use super::pager::{Fault, Inserted, Operations, Pager};
use crate::{allocation::charged, extent::Position, range::PAGE_SIZE, sys::shim};
use kernel::{
    bindings,
    mm::virt::VmaNew,
    page::Page,
    prelude::*,
    sync::{
        atomic::{Atomic, Release},
        Arc,
    },
};

#[derive(Clone)]
pub(crate) struct StatusPage(Arc<Page>);

impl StatusPage {
    pub(crate) fn new() -> Result<Self> {
        let page = Page::alloc_page(charged() | __GFP_ZERO)?;
        Ok(Self(Arc::new(page, charged())?))
    }

    /// Stores a word, after all earlier stores.
    pub(crate) fn store<const OFFSET: usize>(&self, value: u32) {
        const { assert!(OFFSET % 4 == 0 && OFFSET < PAGE_SIZE as usize) };
        // SAFETY: The word is aligned and inside the page, which is in the direct map. The kernel
        // only ever accesses it atomically.
        let word = unsafe {
            let page = shim::shim_phys_to_virt(shim::shim_page_to_phys(self.0.as_ptr()));
            Atomic::<u32>::from_ptr(page.byte_add(OFFSET).cast())
        };
        word.store(value, Release);
    }

    /// Maps the page, for good read-only. It is inserted at fault time, so that it comes back after
    /// `MADV_DONTNEED`.
    pub(crate) fn map(&self, vma: &VmaNew) -> Result {
        static OPERATIONS: Operations<Page> = Operations::new();
        vma.try_clear_maywrite().map_err(|_| EACCES)?;
        vma.set_dontexpand();
        vma.set_mixedmap();
        OPERATIONS.install(vma, self.0.clone());
        Ok(())
    }
}

impl Pager for Page {
    fn fault(&self, fault: Fault<'_>) -> Option<Inserted> {
        let vma = fault.vma().0.as_mixedmap_vma()?;
        Some(Inserted(
            match vma.vm_insert_page(fault.address().get() as usize, self) {
                // `EBUSY` means that another thread was faster.
                Ok(()) | Err(EBUSY) => bindings::vm_fault_reason_VM_FAULT_NOPAGE,
                Err(ENOMEM) => bindings::vm_fault_reason_VM_FAULT_OOM,
                Err(_) => bindings::vm_fault_reason_VM_FAULT_SIGBUS,
            },
        ))
    }
}
