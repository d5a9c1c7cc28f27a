// SPDX-License-Identifier: MIT OR Apache-2.0

//! Names of PCI devices and BARs.

use std::{fmt, fs, path::PathBuf, str::FromStr};

use crate::error::{During, Failure};
use crate::{Cause, Error, Result, abi};

/// A PCI function. It parses from `[DOMAIN:]BUS:DEVICE.FUNCTION` in hexadecimal of either case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    /// The domain, or segment.
    pub domain: u32,
    /// The bus.
    pub bus: u8,
    /// The device, below 32.
    pub device: u8,
    /// The function, below 8.
    pub function: u8,
}

impl PciAddress {
    /// The device's directory in sysfs.
    pub fn sysfs(self) -> PathBuf {
        format!("/sys/bus/pci/devices/{self}").into()
    }

    /// The name of the driver that is bound to the device.
    pub fn driver(self) -> Option<String> {
        let link = fs::read_link(self.sysfs().join("driver")).ok()?;
        Some(link.file_name()?.to_string_lossy().into_owned())
    }

    /// The NUMA node that the device is nearest to, or the machine's only one.
    pub fn numa_node(self) -> Result<u32> {
        let find = || {
            self.read("vendor")?;
            // A kernel without NUMA has neither file.
            let nodes = fs::read_to_string("/sys/devices/system/node/online").unwrap_or("0".into());
            let own = self.read("numa_node").unwrap_or_default();
            let node = own.trim().parse().or_else(|_| nodes.trim().parse());
            let text = "the firmware does not say which that is; give the node's number instead";
            node.map_err(|_| Failure::new(libc::ENODATA, text))
        };
        find().during(|| format!("find the NUMA node of {self}"))
    }

    pub(crate) fn read(self, attribute: &str) -> Result<String, Failure> {
        fs::read_to_string(self.sysfs().join(attribute)).map_err(|error| {
            if self.sysfs().exists() {
                error.into()
            } else {
                Failure::refused(Cause::NoDevice, 0, 0)
            }
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let hex = |digits: &str, max: u32| {
            let unsigned = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
            u32::from_str_radix(digits, 16)
                .ok()
                .filter(|&value| unsigned && value <= max)
        };
        let (rest, function) = text.rsplit_once('.')?;
        let (rest, device) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        Some(Self {
            domain: hex(domain, u32::MAX)?,
            bus: hex(bus, 0xff)? as u8,
            device: hex(device, 0x1f)? as u8,
            function: hex(function, 7)? as u8,
        })
    }
}

impl FromStr for PciAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let form = "the form is [DOMAIN:]BUS:DEVICE.FUNCTION in hexadecimal, such as 0000:3b:00.0, \
                    with a device up to 1f and a function up to 7";
        Self::parse(text)
            .ok_or_else(|| Failure::new(libc::EINVAL, form))
            .during(|| format!("read {text:?} as a PCI address"))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            domain,
            bus,
            device,
            function,
        } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

/// One base address register of a device. It parses from and prints as `ADDRESS:INDEX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bar {
    /// The device.
    pub device: PciAddress,
    /// The number of the BAR, from 0 to 5.
    pub index: u8,
}

/// What sysfs says about a BAR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resource {
    /// The physical address.
    pub start: u64,
    /// The size in bytes.
    pub size: u64,
    /// Whether it decodes memory rather than I/O ports.
    pub is_memory: bool,
    /// Whether it may be write-combined.
    pub is_prefetchable: bool,
}

impl Bar {
    /// The number of BARs that a device can have.
    pub const COUNT: u8 = 6;

    /// BAR `index` of `device`.
    pub fn new(device: PciAddress, index: u8) -> Self {
        Self { device, index }
    }

    /// The size in bytes.
    pub fn size(self) -> Result<u64> {
        Ok(self.resource()?.size)
    }

    /// The place and kind of the BAR.
    pub fn resource(self) -> Result<Resource> {
        let find = |table: String| {
            let line = table
                .lines()
                .take(Self::COUNT.into())
                .nth(self.index.into());
            line.and_then(parse_resource)
                .ok_or_else(|| Failure::refused(Cause::NoBar, self.index.into(), 0))
        };
        self.device
            .read("resource")
            .and_then(find)
            .during(|| format!("look up BAR {self}"))
    }

    /// Converts from the module's struct.
    pub fn from_raw(raw: abi::peermem_bar) -> Self {
        let abi::peermem_bar {
            domain,
            bus,
            device,
            function,
            index,
        } = raw;
        Self::new(
            PciAddress {
                domain,
                bus,
                device,
                function,
            },
            index,
        )
    }

    /// The module's struct.
    pub fn to_raw(self) -> abi::peermem_bar {
        let PciAddress {
            domain,
            bus,
            device,
            function,
        } = self.device;
        abi::peermem_bar {
            domain,
            bus,
            device,
            function,
            index: self.index,
        }
    }
}

impl FromStr for Bar {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.rsplit_once(':').filter(|parts| !parts.1.contains('.'));
        let Some((device, Ok(index))) = parts.map(|(device, index)| (device, index.parse())) else {
            let form = "the form is a PCI address, a colon and the BAR's number, such as 3b:00.0:2";
            return Err(Failure::new(libc::EINVAL, form).during(format!("read {text:?} as a BAR")));
        };
        Ok(Self::new(device.parse()?, index))
    }
}

impl fmt::Display for Bar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.device, self.index)
    }
}

fn parse_resource(line: &str) -> Option<Resource> {
    const IORESOURCE_MEM: u64 = 0x200;
    const IORESOURCE_PREFETCH: u64 = 0x2000;
    let mut fields = line
        .split(' ')
        .map(|field| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok());
    let (start, last, flags) = (fields.next()??, fields.next()??, fields.next()??);
    (last > start).then(|| Resource {
        start,
        size: last - start + 1,
        is_memory: flags & IORESOURCE_MEM != 0,
        is_prefetchable: flags & IORESOURCE_PREFETCH != 0,
    })
}

/// A page-aligned part of a BAR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BarRange {
    /// Where it starts in the BAR.
    pub offset: u64,
    /// Its length in bytes.
    pub length: u64,
}

impl BarRange {
    /// `length` bytes from `offset`.
    pub fn new(offset: u64, length: u64) -> Self {
        Self { offset, length }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_parse_with_or_without_the_domain_in_either_case() {
        for text in ["0000:3b:1f.7", "3B:1F.7", "0:3b:1F.7"] {
            assert_eq!(
                text.parse::<PciAddress>().unwrap().to_string(),
                "0000:3b:1f.7"
            );
        }
        assert_eq!("10000:1:0.0".parse::<PciAddress>().unwrap().domain, 0x10000);
        for text in [
            "",
            "3b:00",
            "3b:20.0",
            "3b:00.8",
            "100:00.0",
            "+3:00.0",
            "0:0:3b:00.0",
        ] {
            assert_eq!(
                text.parse::<PciAddress>().unwrap_err().errno(),
                libc::EINVAL
            );
        }
    }
}
