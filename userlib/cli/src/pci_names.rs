// SPDX-License-Identifier: MIT OR Apache-2.0

//! Names of PCI devices, from the system's `pci.ids`, which its distribution keeps current.

use std::collections::HashMap;
use std::fs;

/// Debian's place, and everyone else's.
const FILES: [&str; 2] = ["/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids"];

/// Without the file, no device has a name.
pub fn read() -> String {
    let bytes = FILES.iter().find_map(|path| fs::read(path).ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

/// The text from each vendor's name on, by its id. The file is too long to search for each BAR.
pub struct PciNames<'a>(HashMap<&'a str, &'a str>);

impl<'a> PciNames<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut vendors = HashMap::new();
        for (end, _) in text.match_indices('\n') {
            let (id, rest) = text[end + 1..].split_at_checked(4).unwrap_or_default();
            if let Some(rest) = rest.strip_prefix("  ") {
                vendors.entry(id).or_insert(rest);
            }
        }
        Self(vendors)
    }

    /// The vendor's name, followed by the device's if that is known. An id has four hexadecimal
    /// digits in lower case.
    pub fn find(&self, vendor: &str, device: &str) -> Option<String> {
        // A vendor's devices follow it with one tab, and their subsystems with two.
        let mut lines = self.0.get(vendor)?.lines();
        let vendor = lines.next()?;
        let heading = format!("\t{device}  ");
        let device = lines
            .take_while(|line| line.is_empty() || line.starts_with(['\t', '#']))
            .find_map(|line| line.strip_prefix(&heading));
        Some(device.map_or_else(|| vendor.into(), |device| format!("{vendor} {device}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_named_only_under_its_own_vendor() {
        let text = "# ids\n1111  First\n\t0001  One\n\t\t0002 0002  Subsystem\n# note\n\
                    \t0003  Three\n2222  Second\n\t0002  Two\n";
        let find = |vendor, device| PciNames::new(text).find(vendor, device);
        assert_eq!(find("1111", "0003").as_deref(), Some("First Three"));
        assert_eq!(find("1111", "0002").as_deref(), Some("First"));
        assert_eq!(find("2222", "0002").as_deref(), Some("Second Two"));
        assert_eq!(find("0001", "0002"), None);
    }
}
