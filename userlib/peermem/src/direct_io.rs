// SPDX-License-Identifier: MIT OR Apache-2.0

//! Recording a region, and loading one, with no copy.

use std::os::fd::{AsFd, AsRawFd};

use crate::error::During;
use crate::{Region, Result, abi, ioctl};

/// Which way [`Region::direct_io`] moves the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Direction {
    /// From the region to the file.
    Save = abi::PEERMEM_SAVE,
    /// From the file to the region.
    Load = abi::PEERMEM_LOAD,
}

impl Region {
    /// Has a disk itself move `length` bytes between `offset` of a CMA or host region and `position` of
    /// `file`. That is a block device, or a file on ext4 or xfs, opened with `O_DIRECT`. All three
    /// numbers are whole blocks of it.
    ///
    /// Returns how many bytes were moved. The end of the file, a full disk or a forced revoke makes that
    /// fewer, and a call for the rest then gives zero or the error.
    ///
    /// The call pins the region, so it needs [`Rights::PIN`](crate::Rights::PIN) or `CAP_SYS_ADMIN`.
    pub fn direct_io(
        &self,
        direction: Direction,
        offset: u64,
        length: usize,
        file: impl AsFd,
        position: u64,
    ) -> Result<usize> {
        let argument = abi::peermem_direct_io {
            fd: file.as_fd().as_raw_fd(),
            direction: direction as u32,
            offset,
            length: length as u64,
            position,
            ..Default::default()
        };
        let verb = match direction {
            Direction::Save => "save",
            Direction::Load => "load",
        };
        ioctl::call(self, abi::PEERMEM_DIRECT_IO, argument)
            .map(|answer| answer.out_count as usize)
            .during(|| self.describe(verb, offset, length))
    }
}
