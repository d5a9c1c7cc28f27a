// SPDX-License-Identifier: MIT OR Apache-2.0

//! Lets an RDMA NIC read and write PCIe BARs, CMA and driver buffers with no copy, and takes that
//! access back. It needs the `peermem` kernel module.
//!
//! [`Control`] makes a [`Region`] or adopts someone else's mapping. A region gives a [`Mapping`],
//! which registers as an [`Mr`] on the caller's own protection domain.
//!
//! ```no_run
//! use peermem::{Access, Control, Options, Pd};
//!
//! fn serve(pd: &Pd) -> peermem::Result<()> {
//!     let region = Control::open()?.create_cma(64 << 20, Options::default())?;
//!     let mapping = region.map()?;
//!     let mr = mapping.register(pd, Access::READ_WRITE)?;
//!     println!("rkey {:#x} at {:#x}, {} route", mr.rkey(), mr.address(), mr.route());
//!     region.revoke()
//! }
//! ```

mod access;
mod arch;
mod bounds;
mod cache;
mod card;
mod control;
mod copy;
mod diagnose;
mod direct_io;
mod handle;
pub mod io;
mod kept_export;
mod memlock;
mod memory;
mod mmap;
mod name;
mod nic_advice;
mod options;
mod owned;
mod pci;
mod region;
mod register;
mod report;
mod routes;
mod sync;
pub mod sys;
mod vector;
mod verbs;
mod waiting;
mod window;

use peermem_core::{abi, address_space, error, export, ioctl, node};

pub use access::Access;
pub use cache::{CacheStats, CachedMr, MrCache};
pub use card::{Attachment, Run};
pub use control::Control;
pub use direct_io::Direction;
pub use error::{Error, Result};
pub use export::{AddressExport, export_address};
pub use handle::{Handle, Status};
pub use memlock::Memlock;
pub use memory::{Adopted, Mapping, Memory};
pub use name::node_path;
pub use nic_advice::{dmabuf_route_obstacle, peer_route_remedy};
pub use node::is_loaded;
pub use options::{Options, Placement};
pub use owned::{TakenDevice, give_back};
pub use pci::{Bar, BarRange, PciAddress, Resource};
pub use peermem_core::{
    Bytes, CacheMode, Cause, DeviceMode, Features, Hold, Lacks, MemoryKind, Reason, Refusal,
    Rights, Route, Source, State,
};
pub use region::{Permissions, Region};
pub use register::{Request, register_dmabuf, register_pointer};
pub use report::{Event, Holder, Info, Log, Module, Process, Query, Restricted, Revocation, What};
pub use routes::peer_route_obstacle;
pub use vector::Vector;
pub use verbs::{Mr, Pd, Qp};
pub use window::{Window, WindowPool};
