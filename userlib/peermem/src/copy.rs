// SPDX-License-Identifier: MIT OR Apache-2.0

//! Copies that the module makes, which fail where a mapping would raise `SIGBUS`.

use nix::errno::Errno;
use nix::sys::uio::{pread, pwrite};

use crate::bounds::check_within;
use crate::error::{During, Failure};
use crate::{Region, Result, Rights};

impl Region {
    /// Fills `buffer` from `offset`, with `pread`.
    ///
    /// A revoke makes it fail with `EKEYREVOKED`, and `buffer` may then be partly filled. Prefer it
    /// to [`Mapping::read`](crate::Mapping::read) unless the system call costs too much.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let length = buffer.len();
        self.copy(Rights::READ, offset, length, |done, position| {
            pread(self, &mut buffer[done..], position)
        })
        .during(|| self.describe("read", offset, length))
    }

    /// Copies `bytes` to `offset`, with `pwrite`.
    ///
    /// A revoke makes it fail with `EKEYREVOKED`, and some bytes may have been written by then.
    /// Prefer it to [`Mapping::write`](crate::Mapping::write) unless the system call costs too much.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.copy(Rights::WRITE, offset, bytes.len(), |done, position| {
            pwrite(self, &bytes[done..], position)
        })
        .during(|| self.describe("write", offset, bytes.len()))
    }

    /// Repeats `step(bytes done, position)`, since a signal or a revoke can cut a call short.
    fn copy(
        &self,
        right: Rights,
        offset: u64,
        length: usize,
        mut step: impl FnMut(usize, i64) -> nix::Result<usize>,
    ) -> Result<(), Failure> {
        check_within(offset, length as u64, self.length())?;
        self.check_rights(right)?;
        let mut done = 0;
        while done < length {
            match step(done, (offset + done as u64) as i64) {
                Ok(0) => return Err(Errno::EIO.into()),
                Ok(count) => done += count,
                Err(Errno::EINTR) => {}
                Err(errno) => return Err(self.explain(errno)),
            }
        }
        Ok(())
    }

    /// Unlike an ioctl, a copy reports only an errno.
    fn explain(&self, errno: Errno) -> Failure {
        match errno {
            Errno::EKEYREVOKED => self.check_live().err().unwrap_or_else(|| errno.into()),
            Errno::EHOSTDOWN => Failure::new(
                libc::EHOSTDOWN,
                "the device is off or its BAR has moved; enable it, or make the region again",
            ),
            _ => errno.into(),
        }
    }
}
