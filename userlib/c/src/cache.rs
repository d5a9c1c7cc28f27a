// SPDX-License-Identifier: MIT OR Apache-2.0

//! The MR cache.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::ManuallyDrop;

use peermem::{Access, CachedMr, Memory, MrCache};
use rdma_sys::{ibv_mr, ibv_pd};

use crate::boundary::{Result, export, export_destructor, fill, give, non_null};
use crate::failure::Failure;
use crate::header::{peermem_cached_mr, peermem_mr_cache_stats};
use crate::register::domain;

/// # Safety
///
/// `mr` must be null, or come from `peermem_mr_cache_get` and not have been put.
#[inline]
unsafe fn borrow(mr: *const peermem_cached_mr) -> Result<ManuallyDrop<CachedMr>> {
    // SAFETY: It came from `into_raw`, and is not dropped here.
    Ok(ManuallyDrop::new(unsafe {
        CachedMr::from_raw(non_null(mr.cast_mut(), "mr")?.cast())
    }))
}

export_destructor!(peermem_mr_cache_destroy(MrCache));

export! {
    fn peermem_mr_cache_create(pd: *mut ibv_pd, capacity: usize) -> *mut MrCache {
        // SAFETY: The header asks that the domain outlive the cache and its MRs.
        give(MrCache::new(unsafe { domain(pd) }?, capacity))
    }

    fn peermem_mr_cache_create_pinned(pd: *mut ibv_pd, capacity: usize) -> *mut MrCache {
        // SAFETY: The header asks that the domain outlive the cache and its MRs.
        give(MrCache::new(unsafe { domain(pd) }?, capacity).pinned())
    }

    fn peermem_mr_cache_add(cache: &MrCache, mapping: &Memory) -> c_int {
        cache.add(mapping)?;
        Ok(0)
    }

    fn peermem_mr_cache_remove(cache: &MrCache, mapping: &Memory) -> c_int {
        let missing = || Failure::new(libc::ENOENT, "the mapping is not in the cache");
        cache.remove(mapping).then_some(0).ok_or_else(missing)
    }

    fn peermem_mr_cache_get_stats(
        cache: &MrCache, stats: *mut peermem_mr_cache_stats, size: usize
    ) -> c_int {
        let peermem::CacheStats { entries, misses, evictions, .. } = cache.stats();
        let answer = peermem_mr_cache_stats { entries: entries as u64, misses, evictions };
        // SAFETY: The header asks for a struct of that size.
        unsafe { fill(stats, size, answer) }
    }

    fn peermem_mr_cache_get(
        cache: &MrCache, address: *const c_void, length: usize, access: c_uint
    ) -> *mut peermem_cached_mr {
        let mr = cache.get(address.cast(), length, Access::from_bits_retain(access))?;
        Ok(mr.into_raw().cast_mut().cast())
    }

    fn peermem_cached_mr_put(mr: *mut peermem_cached_mr) {
        if !mr.is_null() {
            // SAFETY: The header says that this call ends the object.
            drop(unsafe { CachedMr::from_raw(mr.cast()) });
        }
        Ok(())
    }

    fn peermem_cached_mr_verbs(mr: *const peermem_cached_mr) -> *mut ibv_mr {
        // SAFETY: The header asks for an MR that has not been put.
        Ok(unsafe { borrow(mr) }?.as_raw())
    }

    fn peermem_cached_mr_is_live(mr: *const peermem_cached_mr) -> c_int {
        // SAFETY: The header asks for an MR that has not been put.
        Ok(unsafe { borrow(mr) }?.is_live().into())
    }
}
