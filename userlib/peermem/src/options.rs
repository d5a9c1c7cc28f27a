// SPDX-License-Identifier: MIT OR Apache-2.0

//! The choices that come with making a region or adopting a range.

use crate::error::Failure;
use crate::{CacheMode, abi, ioctl, name};

/// How to make a region or adopt a range. The default is writable, uncached for a BAR, and cached and
/// anywhere for RAM. A placement that the kernel cannot give is refused.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub(crate) flags: u32,
    pub(crate) cache: u32,
    pub(crate) placement: abi::peermem_placement,
}

impl Options {
    /// No mapping, MR or handle of the memory can ever write.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        self.flags |= abi::PEERMEM_CREATE_READ_ONLY;
        self
    }

    /// Asks for a cache mode, for a BAR, or on arm64 for RAM. [`Info::cache`](crate::Info::cache) tells
    /// which was obtained.
    #[must_use]
    pub fn cache(mut self, mode: CacheMode) -> Self {
        self.cache = mode.to_raw();
        self
    }

    /// Promises that the users of this RAM call [`Mapping::sync_for_device`](crate::Mapping::sync_for_device)
    /// and its twin, which admits devices that do not see the CPU's caches.
    #[must_use]
    pub fn will_sync(mut self) -> Self {
        self.flags |= abi::PEERMEM_CREATE_WILL_SYNC;
        self
    }

    /// Takes all the RAM from this NUMA node. [`PciAddress::numa_node`](crate::PciAddress::numa_node)
    /// gives that of a device.
    #[must_use]
    pub fn numa_node(mut self, node: u32) -> Self {
        self.placement.flags |= abi::PEERMEM_PLACEMENT_ON_NODE;
        self.placement.numa_node = node;
        self
    }

    /// Takes all the RAM from below this physical address. Needs `CAP_SYS_RAWIO`.
    #[must_use]
    pub fn below(mut self, address: u64) -> Self {
        // The module takes zero for no limit, and nothing lies below 1 either.
        self.placement.below = address.max(1);
        self
    }

    /// Starts the CMA at a multiple of this power of two.
    #[must_use]
    pub fn align(mut self, alignment: u64) -> Self {
        self.placement.alignment = alignment;
        self
    }

    /// Takes the CMA from the area of this name, such as a pool of the device tree. Needs
    /// `CAP_SYS_ADMIN`.
    #[must_use]
    pub fn cma_area(mut self, name: &str) -> Self {
        let area = &mut self.placement.area;
        // Without a NUL at its end it names no area.
        area.fill(if name.is_empty() || name.contains('\0') {
            b'?'
        } else {
            0
        });
        let bytes = name.bytes().filter(|&byte| byte != 0);
        area.iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
        self
    }

    pub(crate) fn for_bar(self) -> Result<abi::peermem_header, Failure> {
        if Placement::from(self.placement) != Placement::default()
            || self.flags & abi::PEERMEM_CREATE_WILL_SYNC != 0
        {
            let text = "only a CMA or host region can be placed, or needs syncing";
            return Err(Failure::new(libc::EOPNOTSUPP, text));
        }
        Ok(ioctl::flags(self.flags))
    }

    pub(crate) fn for_adoption(self) -> Result<abi::peermem_header, Failure> {
        if self.cache != abi::PEERMEM_CACHE_DEFAULT {
            let text = "only a region has a choice of cache mode";
            return Err(Failure::new(libc::EOPNOTSUPP, text));
        }
        self.for_bar()
    }
}

/// What the creator of a region asked of its place, through the [`Options`] of these names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// The NUMA node.
    pub numa_node: Option<u32>,
    /// The physical address that it lies below.
    pub below: Option<u64>,
    /// The alignment of its start.
    pub align: Option<u64>,
    /// The name of the CMA area.
    pub cma_area: Option<String>,
}

impl From<abi::peermem_placement> for Placement {
    fn from(raw: abi::peermem_placement) -> Self {
        Self {
            numa_node: (raw.flags & abi::PEERMEM_PLACEMENT_ON_NODE != 0).then_some(raw.numa_node),
            below: (raw.below != 0).then_some(raw.below),
            align: (raw.alignment != 0).then_some(raw.alignment),
            cma_area: name::decode(&raw.area),
        }
    }
}
