// SPDX-License-Identifier: MIT OR Apache-2.0

//! A queue's buffer in the guest's memory.

use crate::bus;
use crate::refusal::{Result, Status, require};

const LOG_SMALLEST_PAGE: u32 = 12;

pub struct Ring {
    pages: Vec<u64>,
    log_page: u32,
    /// Where it starts in its first page.
    start: u64,
}

impl Ring {
    /// Takes a command's list of pages. `log_page` counts from 4 KiB, and `offset` in 64ths of a page.
    pub fn new(list: &[u8], log_page: u32, offset: u32, length: u64) -> Result<Self> {
        require(log_page < 32, Status::BadParameter, "the page size")?;
        let log_page = log_page + LOG_SMALLEST_PAGE;
        let start = u64::from(offset) << (log_page - 6);
        let needed = (start + length).div_ceil(1 << log_page) as usize;
        let pages: Vec<u64> = (list.chunks_exact(8).take(needed))
            .map(|page| u64::from_be_bytes(page.try_into().expect("8 bytes")))
            .map(|page| page >> LOG_SMALLEST_PAGE << LOG_SMALLEST_PAGE)
            .collect();
        require(
            pages.len() == needed,
            Status::BadInputLength,
            "too few pages for the queue",
        )?;
        Ok(Self {
            pages,
            log_page,
            start,
        })
    }

    /// `offset` is below the length that the ring was made with.
    fn address(&self, offset: u64) -> u64 {
        let offset = self.start + offset;
        let page = self.pages[(offset >> self.log_page) as usize];
        page.wrapping_add(offset % (1 << self.log_page))
    }

    /// Reads an entry. One of more than 64 bytes may cross a page.
    pub fn read(&self, offset: u64, entry: &mut [u8]) {
        for (offset, block) in (offset..).step_by(64).zip(entry.chunks_mut(64)) {
            bus::read(self.address(offset), block);
        }
    }

    pub fn publish(&self, offset: u64, entry: &[u8; 64]) {
        bus::publish(self.address(offset), entry);
    }
}
