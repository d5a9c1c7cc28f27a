// SPDX-License-Identifier: MIT OR Apache-2.0

//! What QEMU does for the card: DMA, interrupts, the time, and calls to work.

use crate::controls::Count;
use crate::record;
use std::sync::atomic::{Ordering, fence};

// SAFETY: These match seam.h, and the glue has made its device before it first calls the model.
unsafe extern "C" {
    fn glue_dma_read(address: u64, to: *mut u8, length: usize) -> bool;
    fn glue_dma_write(address: u64, from: *const u8, length: usize) -> bool;
    fn glue_interrupt(vector: u32);
    #[link_name = "glue_vectors"]
    pub safe fn vectors() -> u32;
    /// The guest's time in nanoseconds.
    #[link_name = "glue_now"]
    pub safe fn now() -> u64;
    #[link_name = "glue_work_soon"]
    pub safe fn work_soon();
    #[link_name = "glue_work_at"]
    pub safe fn work_at(time: u64);
    /// Asks for work whenever the cable can be read, or written.
    #[link_name = "glue_watch_cable"]
    pub safe fn watch_cable(reading: bool, writing: bool);
}

fn note_refusal(access: &str, address: u64, length: usize) {
    record::add(Count::RefusedDma, 1);
    record::log(format_args!(
        "a {access} of {length} bytes at {address:#x} was refused"
    ));
}

/// A refused read gives ones, as on PCI Express.
pub fn read(address: u64, to: &mut [u8]) {
    // SAFETY: The glue writes no more than that many bytes.
    if !unsafe { glue_dma_read(address, to.as_mut_ptr(), to.len()) } {
        to.fill(0xff);
        note_refusal("read", address, to.len());
    }
}

/// Reads a doorbell record, before anything that it announces.
pub fn read_counter(address: u64) -> u32 {
    let mut bytes = [0; 4];
    read(address, &mut bytes);
    fence(Ordering::Acquire);
    u32::from_be_bytes(bytes)
}

/// A refused write is lost.
pub fn write(address: u64, from: &[u8]) {
    // SAFETY: The glue reads no more than that many bytes.
    if !unsafe { glue_dma_write(address, from.as_ptr(), from.len()) } {
        note_refusal("write", address, from.len());
    }
}

/// Writes an entry so that its last byte, which hands it to the driver, arrives last.
pub fn publish(address: u64, entry: &[u8; 64]) {
    write(address, &entry[..60]);
    fence(Ordering::Release);
    write(address.wrapping_add(60), &entry[60..]);
}

pub fn interrupt(vector: u32) {
    assert!(vector < vectors());
    // SAFETY: The device has that vector.
    unsafe { glue_interrupt(vector) }
}
