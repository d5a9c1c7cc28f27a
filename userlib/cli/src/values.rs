// SPDX-License-Identifier: MIT OR Apache-2.0

//! Values as people type them, on the command line and in region files alike.

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::unistd::{Group, User};
use peermem::{Bar, BarRange, CacheMode, PciAddress};

pub fn name(text: &str) -> Result<String> {
    peermem::node_path(text)?;
    Ok(text.into())
}

fn hexadecimal(text: &str) -> Option<Result<u64>> {
    let digits = text
        .strip_prefix("0x")
        .or(text.strip_prefix("0X"))?
        .replace('_', "");
    let value = u64::from_str_radix(&digits, 16)
        .ok()
        .filter(|_| !digits.starts_with('+'));
    Some(value.with_context(|| format!("{text:?} is not a hexadecimal number of at most 64 bits")))
}

/// A number of bytes: `4096`, `0x1000`, `4K`, `4 KiB` or `1.5G`.
pub fn size(text: &str) -> Result<u64> {
    let text = text.trim();
    if let Some(value) = hexadecimal(text) {
        return value;
    }
    let malformed = || anyhow!("{text:?} is not a size; write it like 4096, 0x1000, 64M or 64MiB");
    let end = text
        .find(|c: char| !c.is_ascii_digit() && !"._".contains(c))
        .unwrap_or(text.len());
    let (number, unit) = (
        text[..end].replace('_', ""),
        text[end..].trim_start().to_lowercase(),
    );
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    let digits: u128 = format!("{whole}{fraction}")
        .parse()
        .map_err(|_| malformed())?;

    let power = match unit.as_str() {
        "" | "b" | "byte" | "bytes" => 0,
        _ => {
            let power = 1 + "kmgt"
                .find(|prefix| unit.starts_with(prefix))
                .ok_or_else(malformed)?;
            let prefix = unit[..1].to_uppercase();
            match &unit[1..] {
                "" | "i" | "ib" => power,
                "b" => bail!(
                    "{text:?} could count in 1000s or in 1024s; write {number}{prefix}iB, or bytes"
                ),
                _ => return Err(malformed()),
            }
        }
    };
    ensure!(
        whole.len() < 2 || !whole.starts_with('0'),
        "{text:?} could be decimal, octal or hexadecimal; drop the leading zeros, or start with 0x"
    );
    ensure!(
        fraction.len() != 3,
        "the point in {text:?} could separate thousands; use a smaller unit"
    );
    let too_large = || anyhow!("{text:?} does not fit in 64 bits");
    let scaled = digits
        .checked_mul(1 << (10 * power))
        .ok_or_else(too_large)?;
    let divisor = 10u128
        .checked_pow(fraction.len() as u32)
        .ok_or_else(malformed)?;
    ensure!(
        scaled % divisor == 0,
        "{text:?} is not a whole number of bytes"
    );
    u64::try_from(scaled / divisor).map_err(|_| too_large())
}

pub fn nonzero_size(text: &str) -> Result<u64> {
    let size = size(text)?;
    ensure!(
        size != 0,
        "zero cannot be met; leave the option out instead"
    );
    Ok(size)
}

/// A NUMA node, by its number or by a device on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumaNode {
    Number(u32),
    Of(PciAddress),
}

impl NumaNode {
    pub fn resolve(self) -> Result<u32> {
        match self {
            Self::Number(number) => Ok(number),
            Self::Of(device) => Ok(device.numa_node()?),
        }
    }
}

impl std::fmt::Display for NumaNode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Of(device) => device.fmt(f),
        }
    }
}

pub fn numa_node(text: &str) -> Result<NumaNode> {
    if text.contains(':') {
        return Ok(NumaNode::Of(text.trim().parse()?));
    }
    let number = text.trim().parse().ok().map(NumaNode::Number);
    number
        .with_context(|| format!("{text:?} is neither the number of a NUMA node nor a PCI address"))
}

/// The characters are those of a node of the device tree.
pub fn address_bits(text: &str) -> Result<u32> {
    let bits = text.parse().ok().filter(|bits| (12..=64).contains(bits));
    bits.with_context(|| format!("{text:?} is not a number of bits from 12 to 64"))
}

pub fn cma_area(text: &str) -> Result<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ",._+-@".contains(c);
    ensure!(
        !text.is_empty() && text.chars().all(is_allowed),
        "{text:?} is not the name of a CMA area; /sys/kernel/mm/cma lists them"
    );
    Ok(text.into())
}

/// A BAR, or a part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BarPart {
    pub bar: Bar,
    /// `None` for all of it.
    pub range: Option<BarRange>,
}

impl BarPart {
    pub fn resolve(self) -> Result<BarRange> {
        self.range
            .map_or_else(|| Ok(BarRange::new(0, self.bar.size()?)), Ok)
    }
}

/// `BDF:BAR[:OFFSET:LENGTH]`. The point in the address tells whether it has a domain.
pub fn bar_part(text: &str) -> Result<BarPart> {
    let fields: Vec<_> = text.split(':').map(str::trim).collect();
    let address_end = fields
        .iter()
        .position(|field| field.contains('.'))
        .map_or(fields.len(), |at| at + 1);
    let range = match fields[address_end..] {
        [_] => None,
        [_, offset, length] => Some(BarRange::new(size(offset)?, size(length)?)),
        _ => bail!(
            "{text:?} is not BDF:BAR or BDF:BAR:OFFSET:LENGTH, such as 3b:00.0:2 or 3b:00.0:2:1M:64K"
        ),
    };
    Ok(BarPart {
        bar: fields[..=address_end].join(":").parse()?,
        range,
    })
}

/// A range of physical addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Physical {
    pub address: u64,
    pub length: u64,
}

/// `ADDRESS:LENGTH`. lspci prints addresses without `0x`, so bare digits would be a guess.
pub fn physical(text: &str) -> Result<Physical> {
    let (address, length) = text
        .split_once(':')
        .with_context(|| format!("{text:?} is not ADDRESS:LENGTH, such as 0xfe000000:1M"))?;
    let address = hexadecimal(address.trim()).with_context(|| {
        format!("write the address {address:?} in hexadecimal, starting with 0x")
    })??;
    Ok(Physical {
        address,
        length: size(length)?,
    })
}

pub fn cache(text: &str) -> Result<CacheMode> {
    [CacheMode::Uncached, CacheMode::WriteCombined]
        .into_iter()
        .find(|mode| mode.name().eq_ignore_ascii_case(text.trim()))
        .with_context(|| {
            format!("{text:?} is not a cache mode; use uc (uncached) or wc (write-combined)")
        })
}

/// Octal, as chmod takes it.
pub fn mode(text: &str) -> Result<u32> {
    let mode = u32::from_str_radix(text.trim().trim_start_matches("0o"), 8).ok();
    mode.filter(|mode| *mode != 0 && mode & !0o666 == 0)
        .with_context(|| {
            format!("{text:?} is not an octal mode of read and write bits, such as 0660")
        })
}

pub fn user(text: &str) -> Result<u32> {
    account(
        "user",
        text,
        User::from_name(text)?.map(|user| user.uid.as_raw()),
    )
}

pub fn group(text: &str) -> Result<u32> {
    account(
        "group",
        text,
        Group::from_name(text)?.map(|group| group.gid.as_raw()),
    )
}

/// A name comes before a number, as for chown.
fn account(kind: &str, text: &str, by_name: Option<u32>) -> Result<u32> {
    let by_number = || text.parse().ok().filter(|&id| id != u32::MAX);
    by_name
        .or_else(by_number)
        .with_context(|| format!("there is no {kind} {text:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
        let message = format!("{:#}", result.unwrap_err());
        assert!(message.contains(cause), "{message}");
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in [
            "64M",
            "64m",
            "64MiB",
            "64 mib",
            "64Mi",
            "0x4000000",
            "0X400_0000",
            "67108864",
            "65536K",
            "0.0625G",
            " 67_108_864 bytes",
        ] {
            assert_eq!(size(text).unwrap(), 64 << 20, "{text}");
        }
        assert_eq!(size("0").unwrap(), 0);
    }

    #[test]
    fn doubtful_sizes_are_refused_with_the_cause() {
        for (text, cause) in [
            ("64MB", "write 64MiB"),
            ("0100", "leading zeros"),
            ("1.000K", "thousands"),
            ("0.3K", "whole number"),
            ("16777216T", "64 bits"),
            ("0x10M", "hexadecimal"),
            ("0x+1", "hexadecimal"),
        ] {
            assert_refused(size(text), cause);
        }
        for text in [
            "", "M", "-4K", "1,024", "4e3", "1.2.3", "64Mx", "64µ", "fe00",
        ] {
            assert_refused(size(text), "is not a size");
        }
    }

    #[test]
    fn parts_of_bars_parse_with_or_without_a_domain() {
        let part = bar_part("0000:3b:00.0:2:0x100000:1.5M").unwrap();
        assert_eq!(part.bar.to_string(), "0000:3b:00.0:2");
        assert_eq!(part.range, Some(BarRange::new(1 << 20, 3 << 19)));
        assert_eq!(bar_part("3B:00.0:2:1M:1536K").unwrap(), part);
        assert_eq!(bar_part("3b:00.0:2").unwrap().range, None);
        for text in ["3b:00.0", "3b:00.0:2:4K", "3b:00:2", ""] {
            assert_refused(bar_part(text), "is not BDF:BAR");
        }
        assert_refused(bar_part("3b:20.0:2"), "up to 1f");
    }

    #[test]
    fn addresses_modes_and_accounts_are_never_guessed() {
        assert_eq!(
            physical("0xFE000000:4K").unwrap(),
            Physical {
                address: 0xfe00_0000,
                length: 4096
            }
        );
        assert_refused(physical("80000000:4K"), "starting with 0x");
        assert_eq!(
            ["660", "0660", "0o660"].map(|text| mode(text).unwrap()),
            [0o660; 3]
        );
        for text in ["0", "0755", "4660", "668", "rw"] {
            assert_refused(mode(text), "octal");
        }
        assert_eq!((user("root").unwrap(), group("4242").unwrap()), (0, 4242));
        assert_refused(user("-1"), "no user");
    }
}
