// SPDX-License-Identifier: MIT OR Apache-2.0

//! The interrupts of a taken card.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::error::{During, Failure};
use crate::waiting::Deadline;
use crate::{Bar, Control, PciAddress, Result, abi, ioctl};

/// One MSI or MSI-X vector. Its descriptor reads like an eventfd that does not block, and can be polled.
/// Dropping it frees the vector.
#[derive(Debug)]
pub struct Vector(OwnedFd);

impl Control {
    /// Opens vector `index` of the `count` that a [taken](crate::TakenDevice) card is to have. Needs
    /// `CAP_SYS_RAWIO`.
    ///
    /// Attach the card first: that lets its interrupts through, and may reset it.
    pub fn open_vector(&self, card: PciAddress, index: u32, count: u32) -> Result<Vector> {
        let argument = abi::peermem_open_vector {
            device: Bar::new(card, 0).to_raw(),
            index,
            count,
            ..Default::default()
        };
        let open = || -> Result<_, Failure> {
            let fd = ioctl::open(self, argument)?;
            fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            Ok(Vector(fd))
        };
        open().during(|| format!("open vector {index} of {card}"))
    }
}

impl Vector {
    /// Sleeps until there is an interrupt. Returns how many have come since the last call, which is zero
    /// after `timeout`.
    ///
    /// It fails with `EKEYREVOKED` once the card has been reset, unbound, removed or withheld, has
    /// reported a PCIe error, or the machine has slept.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<u64> {
        let (deadline, mut count) = (Deadline::after(timeout), [0; 8]);
        let mut wait = || -> Result<_, Failure> {
            loop {
                match nix::unistd::read(self, &mut count) {
                    Ok(_) => return Ok(u64::from_ne_bytes(count)),
                    Err(Errno::EAGAIN) if deadline.wait_for(self)? => {}
                    Err(Errno::EAGAIN) => return Ok(0),
                    Err(Errno::EKEYREVOKED) => {
                        let text = "the card was reset, has gone or was withheld; open its vector \
                                    again when it is attached";
                        return Err(Failure::new(libc::EKEYREVOKED, text));
                    }
                    Err(errno) => return Err(errno.into()),
                }
            }
        };
        wait().during(|| "wait for an interrupt")
    }
}

impl AsFd for Vector {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<Vector> for OwnedFd {
    fn from(vector: Vector) -> Self {
        vector.0
    }
}
