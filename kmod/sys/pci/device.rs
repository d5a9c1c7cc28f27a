// SPDX-License-Identifier: GPL-2.0

//! PCI devices that we are not the driver of, which the `kernel` crate cannot look up.

use crate::{
    address::{DmaAddr, PhysAddr},
    extent::{Extent, Position},
    range::ExtentList,
    refusal::{self, Outcome},
    sys::{
        dma,
        memory::frames::{Frames, Nature},
        shim,
    },
};
use core::{
    marker::PhantomData,
    mem::ManuallyDrop,
    ops::Deref,
    ptr::{self, NonNull},
};
use kernel::{bindings, prelude::*, types::Opaque};

pub(crate) const BAR_COUNT: u8 = 6;

/// The PCI driver `peermem`. It is filled in and registered by `events`.
pub(in crate::sys) fn our_driver() -> *mut bindings::pci_driver {
    struct Driver(Opaque<bindings::pci_driver>);
    // SAFETY: Only its pointer is handed out.
    unsafe impl Sync for Driver {}
    static DRIVER: Driver = Driver(Opaque::zeroed());
    DRIVER.0.get()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(crate) domain: u32,
    pub(crate) bus: u8,
    pub(crate) device: u8,
    pub(crate) function: u8,
}

impl Address {
    /// It has 48 bits, and tells this function from every other.
    pub(crate) fn number(self) -> u64 {
        let devfn = ((self.device & 31) << 3) | (self.function & 7);
        (u64::from(self.domain) << 16) | u64::from(u16::from_be_bytes([self.bus, devfn]))
    }
}

/// What a base address register decodes.
pub(crate) enum Resource {
    Absent,
    Ports,
    Memory {
        span: Extent<PhysAddr>,
        prefetchable: bool,
    },
}

/// # Invariants
///
/// It holds a reference on the device, which may have been removed from its bus.
#[derive(PartialEq, Eq)]
pub(crate) struct Device(NonNull<bindings::pci_dev>);

// SAFETY: The PCI core does its own locking.
unsafe impl Send for Device {}
// SAFETY: As above.
unsafe impl Sync for Device {}

/// A device that another one holds, which spares each registration the reference counting.
pub(crate) struct Borrowed<'a>(ManuallyDrop<Device>, PhantomData<&'a Device>);

impl Borrowed<'_> {
    /// # Safety
    ///
    /// Someone holds `raw` for the result's lifetime.
    unsafe fn new(raw: NonNull<bindings::pci_dev>) -> Self {
        Self(ManuallyDrop::new(Device(raw)), PhantomData)
    }
}

impl Deref for Borrowed<'_> {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.0
    }
}

impl Device {
    /// # Safety
    ///
    /// `raw` is null or a valid device.
    pub(in crate::sys) unsafe fn get(raw: *mut bindings::pci_dev) -> Option<Self> {
        // SAFETY: By the caller's promise.
        NonNull::new(unsafe { bindings::pci_dev_get(raw) }).map(Self)
    }

    pub(super) fn as_raw(&self) -> *mut bindings::pci_dev {
        self.0.as_ptr()
    }

    pub(crate) fn find(address: Address) -> Option<Self> {
        if address.device > 31 || address.function > 7 {
            return None;
        }
        let devfn = u32::from((address.device << 3) | address.function);
        let domain = c_int::try_from(address.domain).ok()?;
        // SAFETY: No requirements. The result carries a reference.
        let raw =
            unsafe { bindings::pci_get_domain_bus_and_slot(domain, address.bus.into(), devfn) };
        NonNull::new(raw).map(Self)
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        fn after(previous: *mut bindings::pci_dev) -> Option<Device> {
            const ANY: u32 = bindings::PCI_ANY_ID as u32;
            // SAFETY: `previous` is null or a held device. The search consumes the reference that
            // is taken for it here, and its result carries one.
            let raw =
                unsafe { bindings::pci_get_device(ANY, ANY, bindings::pci_dev_get(previous)) };
            NonNull::new(raw).map(Device)
        }
        core::iter::successors(after(ptr::null_mut()), |device| after(device.as_raw()))
    }

    /// The PCI function that `device` is.
    pub(crate) fn of(device: &dma::Device) -> Option<Self> {
        let raw = device.as_raw();
        // SAFETY: The device is held.
        unsafe { shim::shim_is_pci(raw).then(|| Self::get(shim::shim_to_pci_dev(raw)))? }
    }

    /// That, or else the nearest one above it, for a device that a driver is using.
    pub(crate) fn nearest(device: &dma::Device) -> Option<Borrowed<'_>> {
        let mut raw = device.as_raw();
        // SAFETY: The device is held, and holds its parents until it is deleted.
        unsafe {
            while !shim::shim_is_pci(raw) {
                raw = NonNull::new((*raw).parent)?.as_ptr();
            }
            NonNull::new(shim::shim_to_pci_dev(raw)).map(|raw| Borrowed::new(raw))
        }
    }

    /// The device itself, or the one whose virtual function it is. `None` if that has been removed.
    ///
    /// The way up from a virtual function leads through that one, which it holds only until its own
    /// removal. Whoever asks about paths after that must hold it.
    pub(crate) fn physical_function(&self) -> Option<Self> {
        // SAFETY: By the invariant. The result is only compared.
        let raw = unsafe { shim::shim_pci_physical_function(self.as_raw()) };
        match raw == self.as_raw() {
            true => Some(self.clone()),
            false => Self::all().find(|device| device.as_raw() == raw),
        }
    }

    /// The device, then each bridge above it, as far as the root port.
    pub(crate) fn and_bridges(&self) -> impl Iterator<Item = Borrowed<'_>> {
        let above = |device: &NonNull<bindings::pci_dev>| {
            // SAFETY: A device holds its bus, and that its bridge, so `self` holds them all.
            // A virtual function has a driver or is in a `Bar`, so its physical function is held.
            NonNull::new(unsafe { shim::shim_pci_upstream_bridge(device.as_ptr()) })
        };
        // SAFETY: As above.
        core::iter::successors(Some(self.0), above).map(|raw| unsafe { Borrowed::new(raw) })
    }

    pub(crate) fn base_class(&self) -> u8 {
        // SAFETY: By the invariant; the class does not change.
        (unsafe { (*self.as_raw()).class } >> 16) as u8
    }

    /// Whether its Access Control Services send requests for a peer up to the host bridge, or may
    /// block them.
    pub(crate) fn redirects_peer_requests(&self) -> bool {
        const REDIRECTING: u32 = bindings::PCI_ACS_RR | bindings::PCI_ACS_CR | bindings::PCI_ACS_EC;
        // SAFETY: By the invariant; the field does not change.
        let capability = u32::from(unsafe { (*self.as_raw()).acs_cap });
        // The control register is the upper half of this word.
        let control = || self.config_dword(capability.saturating_add(bindings::PCI_ACS_CAP)) >> 16;
        capability != 0 && control() & REDIRECTING != 0
    }

    pub(crate) fn address(&self) -> Address {
        let raw = self.as_raw();
        // SAFETY: The device holds its bus, and these fields do not change.
        let (domain, bus, devfn) = unsafe {
            (
                shim::shim_pci_domain(raw),
                (*(*raw).bus).number,
                (*raw).devfn as u8,
            )
        };
        Address {
            domain,
            bus,
            device: devfn >> 3,
            function: devfn & 7,
        }
    }

    /// Whether the device is still the one at its address.
    pub(crate) fn is_present(&self) -> bool {
        Self::find(self.address()).as_ref() == Some(self)
    }

    pub(crate) fn resource(&self, bar: u8) -> Resource {
        if bar >= BAR_COUNT {
            return Resource::Absent;
        }
        // SAFETY: The index is in range. A BAR can be reassigned at any time, so the read is
        // volatile, and callers look again before each use.
        let raw = unsafe { shim::shim_pci_resource(self.as_raw(), bar.into()).read_volatile() };
        let has = |flags: u32| raw.flags & flags as usize != 0;
        if has(bindings::IORESOURCE_IO) {
            Resource::Ports
        } else if has(bindings::IORESOURCE_UNSET | bindings::IORESOURCE_DISABLED)
            || !has(bindings::IORESOURCE_MEM)
            || raw.parent.is_null()
        {
            Resource::Absent
        } else {
            let end = PhysAddr::new(raw.end.wrapping_add(1));
            let prefetchable = has(bindings::IORESOURCE_PREFETCH);
            Extent::between(PhysAddr::new(raw.start), end).map_or(Resource::Absent, |span| {
                Resource::Memory { span, prefetchable }
            })
        }
    }

    /// Where BAR `bar` starts for other devices. A host bridge may show it elsewhere to the CPU.
    pub(in crate::sys) fn bus_address(&self, bar: u8) -> Option<DmaAddr> {
        // SAFETY: By the invariant, and the index is in range.
        let address = || unsafe { shim::shim_pci_bus_address(self.as_raw(), bar.into()) };
        (bar < BAR_COUNT).then(|| DmaAddr::new(address()))
    }

    pub(crate) fn bars_are_mappable(&self) -> bool {
        // SAFETY: By the invariant.
        !unsafe { shim::shim_pci_bars_unmappable(self.as_raw()) }
    }

    /// All ones if the device does not answer.
    fn config_dword(&self, offset: u32) -> u32 {
        let mut value = u32::MAX;
        // SAFETY: By the invariant; the PCI core checks the offset.
        unsafe { bindings::pci_read_config_dword(self.as_raw(), offset as c_int, &mut value) };
        value
    }

    /// Whether its memory BARs respond now.
    pub(crate) fn decodes_memory(&self) -> bool {
        let raw = self.as_raw();
        // SAFETY: By the invariant.
        let (offline, power, always) = unsafe {
            (
                shim::shim_pci_offline(raw),
                (*raw).current_state,
                shim::shim_pci_always_decodes(raw),
            )
        };
        // D1 to D3cold. A higher number means that the state is not known.
        if offline || (1..=4).contains(&power) {
            return false;
        }
        let command = self.config_dword(bindings::PCI_COMMAND);
        command != u32::MAX && (always || command & bindings::PCI_COMMAND_MEMORY != 0)
    }

    /// The BAR, offset and length of the MSI-X table and of its pending bits.
    pub(crate) fn msix_structures(&self) -> Option<[(u8, u64, u64); 2]> {
        let id = bindings::PCI_CAP_ID_MSIX as c_int;
        // SAFETY: By the invariant.
        let capability = u32::from(unsafe { bindings::pci_find_capability(self.as_raw(), id) });
        if capability == 0 {
            return None;
        }
        let control = self.config_dword(capability) >> 16;
        let vectors = u64::from(control & bindings::PCI_MSIX_FLAGS_QSIZE).saturating_add(1);
        let locate = |register: u32, length: u64| {
            let value = self.config_dword(capability.saturating_add(register));
            let bar = (value & bindings::PCI_MSIX_TABLE_BIR) as u8;
            (
                bar,
                u64::from(value & bindings::PCI_MSIX_TABLE_OFFSET),
                length,
            )
        };
        let entry_size = bindings::PCI_MSIX_ENTRY_SIZE.into();
        Some([
            locate(bindings::PCI_MSIX_TABLE, vectors.saturating_mul(entry_size)),
            locate(bindings::PCI_MSIX_PBA, vectors.div_ceil(8)),
        ])
    }

    /// Whether the device is bound to our driver.
    pub(crate) fn is_owned(&self) -> bool {
        // SAFETY: By the invariant. The pointer can change at any time and is only compared.
        let driver = unsafe { (&raw const (*self.as_raw()).driver).read_volatile() };
        driver == our_driver()
    }

    /// Whether the kernel trusts the PCIe path from `client` to this device.
    pub(crate) fn is_reachable_from(&self, client: &Self) -> bool {
        // SAFETY: Both devices are held.
        unsafe { shim::shim_p2p_distance(self.as_raw(), client.as_raw()) >= 0 }
    }

    /// Whether its bus passes on requests for all of `range`.
    pub(crate) fn bus_has_window(&self, range: Extent<PhysAddr>) -> bool {
        let mut wanted = bindings::resource {
            start: range.start().get(),
            end: range.end().get().saturating_sub(1),
            flags: (bindings::IORESOURCE_MEM | bindings::IORESOURCE_PREFETCH) as usize,
            ..pin_init::zeroed()
        };
        // SAFETY: The device holds its bus, and the result is only compared.
        !unsafe { bindings::pci_find_parent_resource(self.as_raw(), &mut wanted) }.is_null()
    }

    pub(crate) fn for_dma(&self) -> Option<dma::Device> {
        // SAFETY: By the invariant.
        unsafe { dma::Device::get(&raw mut (*self.as_raw()).dev) }
    }

    /// Takes Bus Master away, and waits for the requests that are under way.
    pub(crate) fn stop_dma(&self) {
        // SAFETY: By the invariant.
        unsafe {
            bindings::pci_clear_master(self.as_raw());
            bindings::pci_wait_for_pending_transaction(self.as_raw());
        }
        // The answer to a read does not overtake the device's earlier writes.
        self.config_dword(bindings::PCI_COMMAND);
    }

    /// Holds off binding, unbinding and resets.
    pub(crate) fn lock(&self) -> Result<Locked<'_>> {
        let device = self.for_dma().ok_or(ENODEV)?.lock()?;
        Ok(Locked { pci: self, device })
    }

    pub(crate) fn keep_awake(&self) -> Awake {
        // SAFETY: By the invariant. The count is taken even if resuming fails.
        unsafe { shim::shim_pci_keep_awake(self.as_raw()) };
        Awake(self.clone())
    }
}

impl Clone for Device {
    fn clone(&self) -> Self {
        // SAFETY: By the invariant.
        unsafe { bindings::pci_dev_get(self.as_raw()) };
        Self(self.0)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::pci_dev_put(self.as_raw()) };
    }
}

/// Holds `device_lock`.
pub(crate) struct Locked<'a> {
    pub(crate) pci: &'a Device,
    pub(crate) device: dma::Locked,
}

/// Who decides how a device does DMA.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Driver {
    None,
    Ours,
    /// It uses the DMA API, and so keeps the device in the kernel's IOMMU domain.
    Other,
    /// It may move the device to another domain, as VFIO does.
    ManagesDma,
}

impl Locked<'_> {
    pub(crate) fn driver(&self) -> Driver {
        let raw = self.pci.as_raw();
        // SAFETY: The device is held, and its lock keeps its driver.
        unsafe {
            match (*raw).driver {
                driver if driver.is_null() => Driver::None,
                driver if driver == our_driver() => Driver::Ours,
                _ if shim::shim_pci_driver_manages_dma(raw) => Driver::ManagesDma,
                _ => Driver::Other,
            }
        }
    }

    /// Resets the function alone, if we are its driver. Returns whether that worked.
    pub(crate) fn reset(&self) -> bool {
        // SAFETY: The device is held and locked.
        let reset = || unsafe { bindings::pci_reset_function_locked(self.pci.as_raw()) };
        self.driver() == Driver::Ours && reset() == 0
    }

    /// Lets the device do DMA, if we are its driver.
    pub(crate) fn allow_dma(&self) {
        if self.driver() == Driver::Ours {
            // SAFETY: The device is held and enabled.
            unsafe { bindings::pci_set_master(self.pci.as_raw()) };
        }
    }
}

/// Holds a runtime PM reference.
pub(crate) struct Awake(Device);

impl Awake {
    /// The frames of `extents`, which must lie in BAR `index`. They keep the device awake.
    pub(crate) fn into_frames(self, index: u8, extents: ExtentList<PhysAddr>) -> Outcome<Frames> {
        match self.0.resource(index) {
            Resource::Memory { span, .. } if extents.iter().all(|extent| span.contains(extent)) => {
                let nature = Nature {
                    ram: false,
                    writable: true,
                };
                // SAFETY: A BAR lies in the address range of its host bridge, where there is never RAM. That
                // stays so even if the device goes away.
                Ok(unsafe { Frames::owned_by(self, extents, nature) }?)
            }
            _ => Err(refusal::BAR_MOVED.of(index)),
        }
    }
}

impl Drop for Awake {
    fn drop(&mut self) {
        // SAFETY: `keep_awake` took it.
        unsafe { shim::shim_pci_allow_sleep(self.0.as_raw()) };
    }
}
