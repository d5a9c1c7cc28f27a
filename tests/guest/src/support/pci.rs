// SPDX-License-Identifier: MIT OR Apache-2.0

//! What an administrator does to PCI devices through sysfs.

use super::{read_text, run, write_text};
use anyhow::{Context, Result, ensure};
use peermem::{Bar, Control};
use peermem_harness::device::Device;
use peermem_harness::{Means, has};
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The BAR that holds the memory of ivshmem and NVMe devices.
pub const MEMORY_BAR: u8 = 2;

pub fn bar(device: Device) -> Bar {
    bar_at(device, MEMORY_BAR)
}

pub fn bar_at(device: Device, index: u8) -> Bar {
    Bar::new(device.bdf.parse().expect("a PCI address"), index)
}

pub fn open(device: Device, attribute: &str) -> Result<File> {
    let path = device.sysfs().join(attribute);
    let file = File::options().read(true).write(true).open(&path);
    file.with_context(|| format!("opening {}", path.display()))
}

pub fn write(device: Device, attribute: &str, value: &str) -> Result<()> {
    write_text(device.sysfs().join(attribute), value)
}

/// The physical addresses of a BAR.
pub fn resource(device: Device, index: u8) -> Result<Range<u64>> {
    let table = read_text(device.sysfs().join("resource"))?;
    let line = table.lines().nth(index.into()).context("no such BAR")?;
    let mut numbers = line
        .split(' ')
        .map(|word| u64::from_str_radix(&word[2..], 16));
    let mut next = || anyhow::Ok(numbers.next().context("a short line")??);
    Ok(next()?..next()? + 1)
}

/// The name of the driver that is bound.
pub fn driver(device: Device) -> Option<String> {
    let link = fs::read_link(device.sysfs().join("driver")).ok()?;
    Some(link.file_name()?.to_str()?.to_owned())
}

pub fn unbind(device: Device) -> Result<()> {
    write(device, "driver/unbind", device.bdf)
}

fn set_memory_decoding(device: Device, on: bool) -> Result<()> {
    const COMMAND: u64 = 4;
    const MEMORY: u8 = 1 << 1;

    let (config, mut command) = (open(device, "config")?, [0; 2]);
    config.read_exact_at(&mut command, COMMAND)?;
    command[0] = command[0] & !MEMORY | if on { MEMORY } else { 0 };
    Ok(config.write_all_at(&command, COMMAND)?)
}

/// A device that answers no memory access until drop. No driver is told.
#[must_use]
pub struct DecodingOff(Device);

impl DecodingOff {
    pub fn new(device: Device) -> Result<Self> {
        set_memory_decoding(device, false).map(|()| Self(device))
    }
}

impl Drop for DecodingOff {
    fn drop(&mut self) {
        let _ = set_memory_decoding(self.0, true);
    }
}

/// A driver that is bound until drop. Its module is loaded if need be.
#[must_use]
pub struct Binding(Device);

impl Binding {
    pub fn new(device: Device, driver: &str) -> Result<Self> {
        let directory = Path::new("/sys/bus/pci/drivers").join(driver);
        write(device, "driver_override", driver)?;
        let this = Self(device);
        // A driver takes the devices that name it as it loads.
        if directory.exists() {
            write_text(directory.join("bind"), device.bdf)?;
        } else {
            run(&["modprobe", driver.trim_end_matches("-drm")])?;
        }
        ensure!(
            self::driver(device).as_deref() == Some(driver),
            "{driver} did not bind"
        );
        Ok(this)
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        // The test may have unbound or removed the device already.
        let _ = unbind(self.0);
        let _ = write(self.0, "driver_override", "\n");
    }
}

/// With a device tree, Linux sets up a device's DMA and its IOMMU only when a driver first binds.
pub fn set_up_dma(device: Device) -> Result<()> {
    if has(Means::DeviceTree) && !device.sysfs().join("iommu_group").exists() {
        drop(Binding::new(device, "pci-stub")?);
    }
    Ok(())
}

/// A device that the kernel has forgotten until drop.
#[must_use]
pub struct Removal(());

impl Removal {
    pub fn new(device: Device) -> Result<Self> {
        write(device, "remove", "1").map(Self)
    }
}

impl Drop for Removal {
    fn drop(&mut self) {
        // The check after each test reports a failure.
        let _ = write_text("/sys/bus/pci/rescan", "1");
    }
}

/// A device that an administrator has revoked, until drop.
#[must_use]
pub struct Withheld(Device);

impl Withheld {
    pub fn new(device: Device) -> Result<Self> {
        Control::open()?.revoke_device(bar(device).device)?;
        Ok(Self(device))
    }
}

impl Drop for Withheld {
    fn drop(&mut self) {
        // The check after each test reports a failure.
        let _ = Control::open().and_then(|control| control.admit_device(bar(self.0).device));
    }
}
