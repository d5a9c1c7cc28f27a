// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why the firmware fails a command.

/// The status of a failed command.
#[derive(Clone, Copy, Debug)]
pub enum Status {
    BadOpcode = 0x2,
    BadParameter = 0x3,
    BadSystemState = 0x4,
    BadResource = 0x5,
    LimitExceeded = 0x8,
    BadResourceState = 0x9,
    BadQueuePairState = 0x10,
    BadInputLength = 0x50,
    BadOutputLength = 0x51,
}

/// The status for the driver, and the cause for the log.
pub struct Refusal(pub Status, pub &'static str);

pub type Result<T> = std::result::Result<T, Refusal>;

pub fn require(condition: bool, status: Status, cause: &'static str) -> Result<()> {
    condition.then_some(()).ok_or(Refusal(status, cause))
}
