// SPDX-License-Identifier: MIT OR Apache-2.0

//! Regions: memory that the module provides, and that can be mapped, exported and published.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{fs::File, io, ops::Deref, time::Duration};

use crate::error::{During, Failure};
use crate::node::explain_open;
use crate::waiting::{Deadline, Uevents};
use crate::{Cause, Error, Handle, Mapping, Result, Rights, Source, abi, ioctl, name};

/// Who may open the node of a published region. The default admits root alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Permissions {
    /// The node's owner.
    pub uid: u32,
    /// The node's group.
    pub gid: u32,
    /// The node's mode, within `0o666`. Zero means `0o600`.
    pub mode: u32,
}

/// A handle of a BAR range, CMA or host pages.
///
/// Dropping it revokes nothing: the region lasts while a handle, mapping, MR or name holds it.
#[derive(Clone, Debug)]
pub struct Region(pub(crate) Handle);

impl Region {
    /// Opens a published region, for writing if it is writable. This needs no `/dev/peermem`.
    pub fn open(name: &str) -> Result<Self> {
        Self::open_node(name, true)
    }

    /// Opens a published region for reading, which needs only read permission on its node.
    pub fn open_read_only(name: &str) -> Result<Self> {
        Self::open_node(name, false)
    }

    /// As [`Self::open`], or [`Self::open_read_only`] if `rights` lack writing, once the region exists, is
    /// live and has lost no card. It sleeps until then, and fails with `ETIMEDOUT` after `timeout`.
    ///
    /// It listens to uevents, which a container with a user and a network namespace of its own lacks.
    pub fn open_when_live(name: &str, rights: Rights, timeout: Option<Duration>) -> Result<Self> {
        let operation = || format!("wait for the region {name:?}");
        let (deadline, uevents) = (
            Deadline::after(timeout),
            Uevents::listen().during(operation)?,
        );
        loop {
            let state = match Self::open_node(name, rights.contains(Rights::WRITE)) {
                Ok(region) if !region.is_live() => "is revoked",
                Ok(region) if region.status().lost_cards != 0 => "has lost its card",
                Err(error) if matches!(error.errno(), libc::ENOENT | libc::ENXIO) => {
                    "does not exist"
                }
                opened => return opened,
            };
            if !uevents.wait(deadline).during(operation)? {
                let text = format!("the time is up, and it {state}; `peermem doctor` tells why");
                return Err(Failure::new(libc::ETIMEDOUT, text).during(operation()));
            }
        }
    }

    fn open_node(name: &str, write: bool) -> Result<Self> {
        let path = name::node_path(name)?;
        let explain = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => Failure::refused(Cause::NotFound, 0, 0),
            _ => explain_open(&path, error),
        };
        let file = File::options().read(true).write(write).open(&path);
        file.map_err(explain)
            .and_then(|file| Handle::new(file.into()))
            .map(Self)
            .during(|| format!("open the region {name:?}"))
    }

    /// Takes a descriptor that another process passed on.
    pub fn from_fd(fd: OwnedFd) -> Result<Self> {
        Handle::from_fd(fd)?.try_into()
    }

    /// Maps the whole region, writable if this handle may write.
    pub fn map(&self) -> Result<Mapping> {
        self.map_range(0, self.length() as usize)
    }

    /// Maps `length` bytes from the page-aligned `offset`.
    pub fn map_range(&self, offset: u64, length: usize) -> Result<Mapping> {
        Mapping::new(&self.0, offset, length).during(|| self.describe("map", offset, length))
    }

    /// Maps the whole region twice, back to back, so that bytes that wrap around its end are contiguous.
    /// The mapping can be registered and cached like any other.
    pub fn map_ring(&self) -> Result<Mapping> {
        Mapping::ring(&self.0).during(|| format!("map region {} as a ring", self.id()))
    }

    /// Makes a handle with only some of this one's rights, to pass to someone else.
    pub fn lend(&self, rights: Rights) -> Result<Region> {
        self.0.lend(rights).map(Self)
    }

    /// Exports the region as a dma-buf, for importers that can be revoked.
    pub fn export(&self) -> Result<OwnedFd> {
        self.export_with(0, 0, 0)
            .during(|| format!("export region {}", self.id()))
    }

    /// Exports a CMA or host region for any importer. While that is open,
    /// [`Handle::revoke`] fails and [`Handle::force_revoke`] cannot complete.
    pub fn export_pinned(&self) -> Result<OwnedFd> {
        self.export_with(0, 0, abi::PEERMEM_EXPORT_PINNED)
            .during(|| format!("export region {} as pinned", self.id()))
    }

    /// Publishes the region as `/dev/peermem-NAME`, where it stays until
    /// [`Control::unpublish`](crate::Control::unpublish). Needs `CAP_SYS_ADMIN`.
    pub fn publish(&self, name: &str, permissions: Permissions) -> Result<()> {
        self.publish_with(name, permissions, 0)
    }

    /// As [`Self::publish`], and whoever opens the node may use [`Self::export_pinned`]. Each of them
    /// can then make a revocation without force fail.
    pub fn publish_pinnable(&self, name: &str, permissions: Permissions) -> Result<()> {
        self.publish_with(name, permissions, abi::PEERMEM_PUBLISH_ALLOW_PIN)
    }

    /// Takes over the node of the published region `name`, which must no longer be live. Bind mounts
    /// of the node then open this region. `pinnable` is as for [`Self::publish_pinnable`].
    pub fn renew(&self, name: &str, pinnable: bool) -> Result<()> {
        let pin = if pinnable {
            abi::PEERMEM_PUBLISH_ALLOW_PIN
        } else {
            0
        };
        self.publish_with(
            name,
            Permissions::default(),
            abi::PEERMEM_PUBLISH_RENEW | pin,
        )
    }

    fn publish_with(&self, name: &str, permissions: Permissions, flags: u32) -> Result<()> {
        let Permissions { uid, gid, mode } = permissions;
        let argument = |name| abi::peermem_publish {
            header: ioctl::flags(flags),
            name,
            uid,
            gid,
            mode,
            ..Default::default()
        };
        name::encode(name)
            .and_then(|name| ioctl::call(self, abi::PEERMEM_PUBLISH, argument(name)))
            .map(drop)
            .during(|| format!("publish the region as {name:?}"))
    }
}

impl TryFrom<Handle> for Region {
    type Error = Error;

    fn try_from(handle: Handle) -> Result<Self> {
        match handle.source() {
            Source::AdoptedBar | Source::AdoptedRam | Source::AdoptedOther => {
                Err(Failure::refused(Cause::Adopted, 0, 0).during("use the handle as a region"))
            }
            _ => Ok(Self(handle)),
        }
    }
}

impl Deref for Region {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.0
    }
}

impl AsFd for Region {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
