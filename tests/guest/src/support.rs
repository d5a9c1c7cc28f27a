// SPDX-License-Identifier: MIT OR Apache-2.0

//! Fixtures that the guest tests share. Whatever changes the machine undoes it on drop.

mod cgroup;
mod child;
pub mod cli;
mod cma;
mod connectx;
mod disk;
mod display;
mod dmabuf_sync;
mod duel;
mod foreign;
mod in_use;
mod ioctl;
mod kernel_log;
mod leaks;
mod memory;
mod mmap;
mod nic;
mod pattern;
pub mod pci;
mod pending;
mod privilege;
mod probe;
pub mod raw;
mod rxe;
mod system;
mod trace;
mod traffic;
mod uevents;
mod verdict;

pub use cgroup::Cgroup;
pub use child::{Channel, Child, in_child};
pub use cma::{free_cma, meminfo, refresh_counters, unoccupied_cma};
pub(crate) use connectx::on_stock_mlx5;
pub use connectx::{assert_no_dma_was_refused, on_connectx};
pub use disk::{Disk, Volume, direct, open_direct};
pub use display::Display;
pub use dmabuf_sync::*;
pub use duel::Duel;
pub use foreign::{Vendor, cma_heap, open_dev_mem};
pub use in_use::{Adoption, InUse};
pub use ioctl::ioctl_words;
pub use kernel_log::KernelLog;
pub use leaks::{descriptors_of, ram_bytes, wait_until_idle};
pub(crate) use memory::for_kinds;
pub use memory::{Kind, Memory};
pub use mmap::Mmap;
pub use nic::{
    Deregister, Nic, add_link, assert_status, best_route, delete_link, region_errno, remote,
};
pub use pattern::{assert_bytes, pattern};
pub use peermem_drivers::vfio::reset as reset_vfio;
pub use pending::Pending;
pub use privilege::{
    CAP_SYS_ADMIN, CAP_SYS_RAWIO, MEMBER, OUTSIDER, as_user, log_in, without_capability,
};
pub use probe::{load_signal, store_signal};
pub use rxe::{RxeAs, on_dmabuf_route, rxe_pins};
pub use system::sleep_and_wake;
pub use system::{KernelModule, Parameter, read_text, run, wait_until, write_text};
pub use trace::{Trace, system_calls};
pub use traffic::Traffic;
pub use uevents::{Uevent, Uevents};
pub use verdict::{
    assert_errno, assert_live, assert_revoked, assert_revoked_soon, assert_revoking,
    latest_refusal, refused,
};

use std::time::Duration;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const PAGE: usize = KIB * if cfg!(feature = "pages-16k") { 16 } else { 4 };
/// What one page table maps.
pub const HUGE_PAGE: usize = PAGE * (PAGE / size_of::<u64>());

/// How long to wait for something that should happen at once, on a slow emulated CPU.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[peermem_harness::after_boot]
fn page_size_is_the_kernels() {
    let size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE);
    assert_eq!(size, Ok(Some(PAGE as i64)));
}
