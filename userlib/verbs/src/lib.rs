// SPDX-License-Identifier: MIT OR Apache-2.0

//! Just enough RDMA verbs to move bytes over a reliable connection, on InfiniBand or RoCE.
//!
//! Each handle owns its verbs object and keeps its parents alive. Registering memory is the one
//! unsafe step: a work request names memory by key, and the NIC checks it. That holds on mlx5 too,
//! where these queue pairs turn off the provider's copy of small messages with the CPU.
//!
//! ```no_run
//! use peermem_verbs::{Buffer, Device, Loopback, ProtectionDomain, Request};
//! use std::time::Duration;
//!
//! let device = Device::open_first()?;
//! let domain = ProtectionDomain::new(&device)?;
//! let pair = Loopback::new(&domain, &device.port(None, None)?, 16)?;
//! let buffer = Buffer::new(&domain, 10)?;
//! buffer.write(0, b"hello");
//! let request = Request::Write { from: buffer.local(0, 5), to: buffer.remote(5) };
//! pair.initiator.run(request, Duration::from_secs(5))?;
//! assert_eq!(buffer.read(5, 5), b"hello");
//! # Ok::<(), peermem_verbs::Error>(())
//! ```

mod address;
mod buffer;
mod completion;
mod device;
mod error;
mod memory;
mod mlx5;
mod owned;
mod port;
mod queue_pair;
mod request;
mod status;

pub use address::{Endpoint, Local, Remote};
pub use buffer::Buffer;
pub use completion::{Completion, CompletionQueue};
pub use device::{Device, ProtectionDomain, enable_fork_safety};
pub use error::{Error, Result};
pub use memory::{Access, MemoryRegion};
pub use port::Port;
pub use queue_pair::{Loopback, QueuePair};
pub use request::Request;
pub use status::Status;
