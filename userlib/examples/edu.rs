// SPDX-License-Identifier: MIT OR Apache-2.0

//! A driver for the DMA engine of QEMU's `edu` card, through a region of its BAR.

use std::time::Duration;

use anyhow::{Result, ensure};
use peermem::{Region, Vector};

const LIMIT: Duration = Duration::from_secs(60);
/// Where the card has 4 KiB of its own.
const BUFFER: u64 = 0x40000;

const RAISED: u64 = 0x24;
const ACKNOWLEDGE: u64 = 0x64;
const SOURCE: u64 = 0x80;
const TARGET: u64 = 0x88;
const LENGTH: u64 = 0x90;
const COMMAND: u64 = 0x98;

const RUN: u32 = 1;
const TO_BUS: u32 = 2;
const INTERRUPT: u32 = 4;

/// It drives 32 address bits, and fails once the card has been reset or has gone.
pub struct Edu {
    registers: Region,
    vector: Vector,
}

impl Edu {
    pub fn new(registers: Region, vector: Vector) -> Result<Self> {
        let this = Self { registers, vector };
        // This card finishes its last transfer even after a reset.
        while this.read(COMMAND)? & RUN != 0 {
            this.vector.wait(Some(Duration::from_millis(100)))?;
        }
        Ok(this)
    }

    /// Reads into its own memory.
    pub fn fetch(&self, from: u64, length: usize) -> Result<()> {
        self.transfer(from, BUFFER, length, 0)
    }

    /// Writes its own memory out.
    pub fn store(&self, to: u64, length: usize) -> Result<()> {
        self.transfer(BUFFER, to, length, TO_BUS)
    }

    fn transfer(&self, from: u64, to: u64, length: usize, direction: u32) -> Result<()> {
        self.write(SOURCE, from.try_into()?)?;
        self.write(TARGET, to.try_into()?)?;
        self.write(LENGTH, length.try_into()?)?;
        self.write(COMMAND, RUN | INTERRUPT | direction)?;
        // An interrupt may be left over from before a reset.
        loop {
            ensure!(self.vector.wait(Some(LIMIT))? > 0, "the card is silent");
            self.write(ACKNOWLEDGE, self.read(RAISED)?)?;
            if self.read(COMMAND)? & RUN == 0 {
                return Ok(());
            }
        }
    }

    /// Through the handle, a revoke gives an error where a mapping would raise SIGBUS.
    fn read(&self, register: u64) -> Result<u32> {
        let mut value = [0; 4];
        self.registers.read_at(register, &mut value)?;
        Ok(u32::from_le_bytes(value))
    }

    fn write(&self, register: u64, value: u32) -> Result<()> {
        Ok(self.registers.write_at(register, &value.to_le_bytes())?)
    }
}
