// SPDX-License-Identifier: MIT OR Apache-2.0

//! Facts about this machine, from sysfs and procfs.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::libc::O_NONBLOCK;
use nix::unistd::{Group, SysconfVar, User, sysconf};
use peermem::{Bar, PciAddress, Resource};

pub const PCI_DEVICES: &str = "/sys/bus/pci/devices";

/// A small text file without its newline, if it can be read.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim_end().into())
}

/// The sorted names in a directory; none if it is missing.
pub fn entries(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

pub fn page_size() -> u64 {
    let size = sysconf(SysconfVar::PAGE_SIZE).ok().flatten();
    size.expect("Linux tells every process its page size") as u64
}

pub fn memory_bars() -> Result<Vec<(Bar, Resource)>> {
    let mut bars = Vec::new();
    for name in entries(PCI_DEVICES) {
        let device: PciAddress = name.parse().context(PCI_DEVICES)?;
        let present = (0..Bar::COUNT).map(|index| Bar::new(device, index));
        bars.extend(
            present.filter_map(|bar| {
                Some((bar, bar.resource().ok().filter(|found| found.is_memory)?))
            }),
        );
    }
    Ok(bars)
}

/// The BAR that has `address`, and the offset in it. BARs can nest: behind Intel VMD, a drive's lies
/// inside the controller's.
pub fn innermost(
    bars: impl IntoIterator<Item = (Bar, Range<u64>)>,
    address: u64,
) -> Option<(Bar, u64)> {
    let around = bars.into_iter().filter(|(_, span)| span.contains(&address));
    let (bar, span) = around.min_by_key(|(_, span)| span.end - span.start)?;
    Some((bar, address - span.start))
}

/// The lockdown level, if the kernel is locked down.
pub fn lockdown() -> Option<String> {
    let levels = read("/sys/kernel/security/lockdown")?;
    let current = levels.split(['[', ']']).nth(1)?;
    (current != "none").then(|| current.into())
}

/// Whether the running kernel was built with an option, if its configuration can be read.
pub fn kernel_has(option: &str) -> Option<bool> {
    let release = read("/proc/sys/kernel/osrelease")?;
    Some(read(format!("/boot/config-{release}"))?.contains(&format!("\n{option}=y")))
}

/// The records in the kernel's log; none if this user may not read it.
pub fn kernel_log() -> impl Iterator<Item = String> {
    let file = File::options()
        .read(true)
        .custom_flags(O_NONBLOCK)
        .open("/dev/kmsg");
    file.into_iter()
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
}

/// Whether the module would refuse a BAR that a driver has claimed. A kernel whose configuration
/// cannot be read is taken to be strict, as the distributions' are.
pub fn claimed_bars_are_refused() -> bool {
    kernel_has("CONFIG_IO_STRICT_DEVMEM") != Some(false)
        && read("/sys/module/peermem/parameters/claimed_bars").as_deref() != Some("Y")
}

pub fn user_name(uid: u32) -> String {
    User::from_uid(uid.into())
        .ok()
        .flatten()
        .map_or_else(|| uid.to_string(), |user| user.name)
}

pub fn group_name(gid: u32) -> String {
    Group::from_gid(gid.into())
        .ok()
        .flatten()
        .map_or_else(|| gid.to_string(), |group| group.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_belongs_to_the_innermost_bar() {
        let bar = |device: &str| Bar::new(device.parse().unwrap(), 0);
        let (controller, drive) = (bar("0000:00:0e.0"), bar("0001:01:00.0"));
        let bars = [(controller, 0x8000..0x2_0000), (drive, 0x1_0000..0x1_4000)];
        for bars in [bars.clone(), [bars[1].clone(), bars[0].clone()]] {
            assert_eq!(innermost(bars.clone(), 0x1_1000), Some((drive, 0x1000)));
            assert_eq!(
                innermost(bars.clone(), 0x1_4000),
                Some((controller, 0xc000))
            );
            assert_eq!(innermost(bars, 0x2_0000), None);
        }
    }
}
