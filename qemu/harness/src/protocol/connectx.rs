// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rig's own registers of the emulated ConnectX. The model is compiled with this file too.
//!
//! They have 32 bits each, and lie in configuration space because the driver claims the BAR.

/// Takes an [`Order`].
pub const ORDER_REGISTER: u32 = 0xb0;

/// What the card counts from the machine's start. A count wraps, and no reset clears it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// Reads and writes that the IOMMU or the bus refused.
    RefusedDma,
    /// Firmware commands.
    Commands,
    /// Those of them that failed.
    RefusedCommands,
    /// Work requests that changed a key.
    KeyChanges,
    /// Those that tried to and failed.
    RefusedKeyChanges,
    /// Page faults that were reported to the driver.
    Faults,
    /// Valid entries that were written to the keys' translation tables.
    TableEntries,
    /// No count, but the logarithm of the page size of the key that last got such entries.
    PageShift,
    /// Bytes that were read or written through a key.
    Bytes,
    /// Datagrams that were received.
    Datagrams,
}

impl Count {
    /// Where it can be read.
    pub const fn register(self) -> u32 {
        ORDER_REGISTER + 4 * (1 + self as u32)
    }
}

/// What a test can do to the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Its commands, its queues and its health counter stand still. Nothing is lost.
    Freeze = 1,
    /// They go on.
    Thaw,
    /// It forgets everything and does nothing more, and its BAR reads as ones.
    Kill,
    /// It forgets everything and starts anew, even if it was frozen or dead. The driver's health
    /// check notices that within seconds, and sets it up again.
    Reset,
    /// From the driver's next start it has no on-demand paging, without which mlx5 takes no dma-buf.
    HidePaging,
    /// From the driver's next start it has that again.
    ShowPaging,
    /// It fails the next work request by which the driver changes a key.
    RefuseKeyChange,
}
