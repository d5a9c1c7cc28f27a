// SPDX-License-Identifier: MIT OR Apache-2.0

//! RDMA devices and their protection domains.

use crate::{Error, Result, error::check, owned::Owned};
use rdma_sys::{ibv_context, ibv_device, ibv_pd};
use std::{ffi::CStr, ptr::NonNull, slice, sync::Arc};

/// Calls `ibv_fork_init`, which must come before the first registration.
pub fn enable_fork_safety() -> Result<()> {
    // SAFETY: the call has no preconditions; it fails if it comes too late.
    check("ibv_fork_init", unsafe { rdma_sys::ibv_fork_init() })
}

/// The devices present at one moment. The first `count` entries are valid until drop.
struct DeviceList {
    entries: NonNull<*mut ibv_device>,
    count: usize,
}

impl DeviceList {
    fn new() -> Result<Self> {
        let mut count = 0;
        // SAFETY: `count` is writable.
        let entries = unsafe { rdma_sys::ibv_get_device_list(&mut count) };
        let entries = NonNull::new(entries).ok_or_else(|| Error::last("ibv_get_device_list"))?;
        let count = usize::try_from(count).unwrap_or(0);
        Ok(Self { entries, count })
    }

    fn iter(&self) -> impl Iterator<Item = (String, *mut ibv_device)> {
        // SAFETY: the list has `count` entries.
        let entries = unsafe { slice::from_raw_parts(self.entries.as_ptr(), self.count) };
        entries.iter().map(|&device| {
            // SAFETY: the entry is valid, and its name is a string inside it.
            let name = unsafe { CStr::from_ptr(rdma_sys::ibv_get_device_name(device)) };
            (name.to_string_lossy().into_owned(), device)
        })
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is ours. Opened devices hold references of their own.
        unsafe { rdma_sys::ibv_free_device_list(self.entries.as_ptr()) };
    }
}

/// An open RDMA device. Clones share it.
#[derive(Clone)]
pub struct Device {
    context: Arc<Owned<ibv_context>>,
    name: Arc<str>,
}

impl Device {
    /// The names of the machine's RDMA devices.
    pub fn names() -> Result<Vec<String>> {
        Ok(DeviceList::new()?.iter().map(|(name, _)| name).collect())
    }

    /// Opens the first device that libibverbs lists.
    pub fn open_first() -> Result<Self> {
        Self::open(Self::names()?.first().ok_or(Error::NoDevices)?)
    }

    /// Opens the device called `name`, such as `mlx5_0`.
    pub fn open(name: &str) -> Result<Self> {
        let list = DeviceList::new()?;
        let (_, device) = list
            .iter()
            .find(|(candidate, _)| candidate == name)
            .ok_or_else(|| Error::NoSuchDevice(name.to_owned()))?;
        // SAFETY: `list` keeps `device` valid, and the new context is ours.
        let context = unsafe {
            let context = rdma_sys::ibv_open_device(device);
            Owned::new("ibv_open_device", context, rdma_sys::ibv_close_device)
        }?;
        Ok(Self {
            context: Arc::new(context),
            name: name.into(),
        })
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether its queue pairs connect only through the connection manager, as iWARP's do.
    pub fn needs_connection_manager(&self) -> bool {
        // SAFETY: the context is live, and holds its device.
        let transport = unsafe { (*(*self.as_raw()).device).transport_type };
        transport == rdma_sys::ibv_transport_type::IBV_TRANSPORT_IWARP
    }

    /// The verbs context, valid while `self` lives.
    pub fn as_raw(&self) -> *mut ibv_context {
        self.context.as_ptr()
    }

    pub(crate) fn attributes(&self) -> Result<rdma_sys::ibv_device_attr> {
        // SAFETY: the struct holds only integers.
        let mut attributes = unsafe { std::mem::zeroed() };
        // SAFETY: the context is live and `attributes` is writable.
        let code = unsafe { rdma_sys::ibv_query_device(self.as_raw(), &mut attributes) };
        check("ibv_query_device", code).map(|()| attributes)
    }
}

/// A protection domain: its queue pairs may use its memory regions. Clones share it.
#[derive(Clone)]
pub struct ProtectionDomain {
    domain: Arc<Owned<ibv_pd>>,
    device: Device,
}

impl ProtectionDomain {
    /// Allocates a protection domain on `device`.
    pub fn new(device: &Device) -> Result<Self> {
        // SAFETY: the context is live, and the new domain is ours.
        let domain = unsafe {
            let domain = rdma_sys::ibv_alloc_pd(device.as_raw());
            Owned::new("ibv_alloc_pd", domain, rdma_sys::ibv_dealloc_pd)
        }?;
        Ok(Self {
            domain: Arc::new(domain),
            device: device.clone(),
        })
    }

    /// The device that the domain is on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The verbs object, valid while `self` or a clone lives.
    pub fn as_raw(&self) -> *mut ibv_pd {
        self.domain.as_ptr()
    }
}
