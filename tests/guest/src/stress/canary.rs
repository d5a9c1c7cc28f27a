// SPDX-License-Identifier: MIT OR Apache-2.0

//! Bytes that show a write through a key that should be dead.

use crate::support::*;
use anyhow::Result;
use peermem_harness::device::Device;

/// A range of a BAR that nobody may write to.
pub struct Canary {
    device: Device,
    pub start: u64,
    bytes: Vec<u8>,
}

/// Maps a range through sysfs, which is far quicker than asking the host for it.
pub fn map_bar(device: Device, start: u64, length: usize) -> Result<Mmap> {
    Ok(Memory::on(Kind::Sysfs, device, start, length)?.map)
}

impl Canary {
    pub fn place(device: Device, start: u64, length: usize) -> Result<Self> {
        let bytes = pattern(start, length);
        map_bar(device, start, length)?.write(0, &bytes);
        Ok(Self {
            device,
            start,
            bytes,
        })
    }

    #[track_caller]
    pub fn check(&self) -> Result<()> {
        let map = map_bar(self.device, self.start, self.bytes.len())?;
        assert_bytes(&map.read(0, map.length()), &self.bytes);
        Ok(())
    }
}
