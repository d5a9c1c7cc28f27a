// SPDX-License-Identifier: MIT OR Apache-2.0

//! A driver for the DMA engine of QEMU's `edu` card, through a region of its BAR. It polls, so it
//! needs no vector.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use peermem::{Bar, BarRange, Control, Mapping, Options, PciAddress};

/// The card's registers.
pub struct Edu(Mapping);

impl Edu {
    /// Where the card has 4 KiB of its own.
    const BUFFER: u64 = 0x40000;

    pub fn new(control: &Control, card: PciAddress) -> Result<Self> {
        let bar = Bar::new(card, 0);
        let all = [BarRange::new(0, bar.size()?)];
        Ok(Self(
            control.create_bar(bar, &all, Options::default())?.map()?,
        ))
    }

    /// Reads into the start of its own memory.
    pub fn fetch(&self, from: u64, length: usize) -> Result<()> {
        self.transfer(from, Self::BUFFER, length, 0)
    }

    /// Writes a part of its own memory.
    pub fn store(&self, part: Range<usize>, to: u64) -> Result<()> {
        const TO_BUS: u64 = 2;
        match part.len() {
            0 => Ok(()),
            length => self.transfer(Self::BUFFER + part.start as u64, to, length, TO_BUS),
        }
    }

    fn transfer(&self, from: u64, to: u64, length: usize, direction: u64) -> Result<()> {
        const COMMAND: usize = 0x98;
        const RUN: u64 = 1;
        let registers = [
            (0x80, from),
            (0x88, to),
            (0x90, length as u64),
            (COMMAND, RUN | direction),
        ];
        for (register, value) in registers {
            self.0.write(register, &value.to_le_bytes())?;
        }
        while u64::from(self.0.to_vec(COMMAND, 4)?[0]) & RUN != 0 {
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}
