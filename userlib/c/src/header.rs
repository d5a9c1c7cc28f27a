// SPDX-License-Identifier: MIT OR Apache-2.0

//! The declarations of `peermem.h`, and what its opaque structs really are.

#![allow(non_camel_case_types, dead_code)]

use peermem::sys::*;
use rdma_sys::{ibv_mr, ibv_pd, ibv_qp, ibv_send_wr};

pub type peermem_control = peermem::Control;
pub type peermem_handle = peermem::Handle;
pub type peermem_mapping = peermem::Memory;
pub type peermem_mr = std::sync::Arc<peermem::Mr>;
pub type peermem_mr_cache = peermem::MrCache;
pub type peermem_taken_device = peermem::TakenDevice;
pub type peermem_window_pool = peermem::WindowPool;

include!(concat!(env!("OUT_DIR"), "/header.rs"));
