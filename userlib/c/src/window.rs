// SPDX-License-Identifier: MIT OR Apache-2.0

//! The pool of memory windows.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use peermem::{Access, Mr, Qp, WindowPool};
use rdma_sys::{ibv_qp, ibv_send_wr};

use crate::boundary::{export, export_destructor, give, non_null};

export_destructor!(peermem_window_pool_destroy(WindowPool));

export! {
    fn peermem_window_pool_create(qp: *mut ibv_qp, mr: &Arc<Mr>, count: usize) -> *mut WindowPool {
        // SAFETY: The header asks that the queue pair outlive the pool.
        let qp = unsafe { Qp::from_raw(non_null(qp, "qp")?) };
        give(WindowPool::new(qp, mr.clone(), count)?)
    }

    fn peermem_window_available(pool: &WindowPool) -> usize {
        Ok(pool.available())
    }

    fn peermem_window_bind(
        pool: &mut WindowPool, offset: usize, length: usize, access: c_uint, rkey: &mut u32
    ) -> c_int {
        *rkey = pool.bind(offset, length, Access::from_bits_retain(access))?.rkey;
        Ok(0)
    }

    fn peermem_window_invalidate(pool: &mut WindowPool, rkey: u32) -> c_int {
        pool.invalidate(rkey)?;
        Ok(0)
    }

    fn peermem_window_release(pool: &mut WindowPool, rkey: u32) -> c_int {
        pool.release(rkey)?;
        Ok(0)
    }

    fn peermem_window_post(
        pool: &mut WindowPool, wr_id: *const u64, next: *mut ibv_send_wr
    ) -> c_int {
        // SAFETY: The header asks for NULL or a valid id, and for NULL or a list to post.
        unsafe { pool.post_send(wr_id.as_ref().copied(), next, &mut std::ptr::null_mut()) }?;
        Ok(0)
    }

    fn peermem_window_post_send(
        pool: &mut WindowPool, wr_id: *const u64, next: *mut ibv_send_wr,
        bad_wr: &mut *mut ibv_send_wr
    ) -> c_int {
        // SAFETY: The header asks for NULL or a valid id, and for NULL or a list to post.
        unsafe { pool.post_send(wr_id.as_ref().copied(), next, bad_wr) }?;
        Ok(0)
    }

    fn peermem_window_rejected(pool: &WindowPool, rkey: &mut u32) -> c_int {
        let Some(rejected) = pool.rejected() else { return Ok(0) };
        *rkey = rejected;
        Ok(1)
    }
}
