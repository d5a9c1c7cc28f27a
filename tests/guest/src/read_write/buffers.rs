// SPDX-License-Identifier: MIT OR Apache-2.0

//! The caller's buffer may be bad, may stall, and may lie in the region itself.

use super::{LENGTH, as_file};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::mman::ProtFlags;
use peermem::Reason;
use peermem_harness::guest_test;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Read,
    Write,
}

impl Call {
    const BOTH: [Self; 2] = [Self::Read, Self::Write];

    /// `buffer` is a bad address, or one in an `Mmap`.
    fn run(self, file: impl AsFd, offset: usize, buffer: u64, length: usize) -> nix::Result<usize> {
        let (fd, offset) = (file.as_fd().as_raw_fd(), offset as i64);
        // SAFETY: no reference points into an `Mmap`.
        let count = unsafe {
            match self {
                Self::Read => libc::pread(fd, buffer as _, length, offset),
                Self::Write => libc::pwrite(fd, buffer as _, length, offset),
            }
        };
        Errno::result(count).map(|count| count as usize)
    }
}

#[guest_test(without_peer_rxe)]
fn bad_pointers() -> Result<()> {
    const KERNEL: u64 = 0xffff_ffff_8100_0000;
    let memory = Memory::new(Kind::Host, LENGTH)?;
    let (bytes, buffer) = (memory.fill(0)?, Mmap::anonymous(LENGTH / 2)?);
    for call in Call::BOTH {
        for address in [0, KERNEL, buffer.address(buffer.length()), u64::MAX] {
            assert_eq!(call.run(&memory.file, 0, address, 8), Err(Errno::EFAULT));
        }
    }
    assert_bytes(&memory.contents()?, &bytes);

    // A buffer that ends early cuts the call short, and the count is true.
    let count = Call::Read.run(&memory.file, 0, buffer.address(0), LENGTH)?;
    assert!((1..=buffer.length()).contains(&count), "{count}");
    assert_bytes(&buffer.read(0, count), &bytes[..count]);

    let other = pattern(1, buffer.length());
    buffer.write(0, &other);
    buffer.protect(0, buffer.length(), ProtFlags::PROT_READ)?;
    let read = Call::Read.run(&memory.file, 0, buffer.address(0), 8);
    assert_eq!(read, Err(Errno::EFAULT));
    let count = Call::Write.run(&memory.file, 0, buffer.address(0), LENGTH)?;
    assert!((1..=buffer.length()).contains(&count), "{count}");
    let expected = [&other[..count], &bytes[count..]].concat();
    assert_bytes(&memory.contents()?, &expected);
    Ok(())
}

/// The buffer has not been touched, so the copy itself faults on the region.
fn in_the_same_region(kind: Kind) -> Result<()> {
    const HALF: usize = LENGTH / 2;
    let memory = Memory::new(kind, LENGTH)?;
    let fresh = || Mmap::shared(&memory.file, 0, LENGTH);
    for call in Call::BOTH {
        let (bytes, map) = (memory.fill(fastrand::u64(..))?, fresh()?);
        assert_eq!(call.run(&memory.file, 0, map.address(HALF), HALF)?, HALF);
        let copied = match call {
            Call::Read => &bytes[..HALF],
            Call::Write => &bytes[HALF..],
        };
        assert_bytes(&memory.contents()?, &copied.repeat(2));
    }

    // Once it is revoked it is a bad buffer, also for another region.
    let (other, map) = (Memory::new(Kind::Host, PAGE)?, fresh()?);
    memory.region().revoke()?;
    for call in Call::BOTH {
        let result = call.run(&other.file, 0, map.address(0), PAGE);
        assert_eq!(result, Err(Errno::EFAULT));
    }
    Ok(())
}
for_kinds!(in_the_same_region: Bar, Cma, Host; without_peer_rxe);

/// Faults on a part of a mapping do not return until this is dropped.
struct Stall(OwnedFd);

impl Stall {
    fn new(map: &Mmap, from: usize) -> Result<Self> {
        // From <linux/userfaultfd.h>.
        const UFFD_API: u64 = 0xaa;
        const UFFDIO_API: libc::Ioctl = 0xc018_aa3f;
        const UFFDIO_REGISTER: libc::Ioctl = 0xc020_aa00;
        const MODE_MISSING: u64 = 1;

        let length = (map.length() - from) as u64;
        let mut range = [map.address(from), length, MODE_MISSING, 0];
        // SAFETY: the new descriptor is ours, and each array is what its command takes.
        unsafe {
            let fd = Errno::result(libc::syscall(libc::SYS_userfaultfd, libc::O_NONBLOCK))? as _;
            let this = Self(OwnedFd::from_raw_fd(fd));
            Errno::result(libc::ioctl(fd, UFFDIO_API, &mut [UFFD_API, 0, 0]))?;
            Errno::result(libc::ioctl(fd, UFFDIO_REGISTER, &mut range))?;
            Ok(this)
        }
    }

    fn is_holding(&self) -> Result<bool> {
        let mut entries = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        poll(&mut entries, PollTimeout::ZERO)?;
        Ok(entries[0].revents() == Some(PollFlags::POLLIN))
    }
}

fn stalled_one_delays_no_revoke(kind: Kind) -> Result<()> {
    for (call, good) in itertools::iproduct!(Call::BOTH, [0, LENGTH / 2]) {
        println!("{call:?}, stalling after {good} bytes");
        let (memory, buffer) = (Memory::new(kind, LENGTH)?, Mmap::anonymous(LENGTH)?);
        let (before, sent) = (memory.fill(fastrand::u64(..))?, pattern(0, good));
        buffer.write(0, &sent);
        let stall = Stall::new(&buffer, good)?;
        let (file, address) = (as_file(memory.region())?, buffer.address(0));
        let copy = Pending::start(move || call.run(file, 0, address, LENGTH))?;
        wait_until("the copy stalls", || stall.is_holding())?;

        let region = memory.region().clone();
        Pending::start(move || region.revoke())?.join()??;
        assert_revoked(memory.region(), Reason::Requested)?;
        assert!(stall.is_holding()? && !copy.has_returned());

        drop(stall);
        let count = copy.join()?.unwrap_or_else(|errno| {
            assert_eq!(errno, Errno::EKEYREVOKED);
            0
        });
        if call == Call::Read {
            assert!(count < LENGTH, "it read on after the revoke");
            assert_bytes(&buffer.read(0, count), &before[..count]);
        } else {
            assert!(count <= good, "it wrote on after the revoke");
            if kind.is_bar() {
                let expected = [&sent[..count], &before[count..]].concat();
                assert_bytes(&memory.contents()?, &expected);
            }
        }
    }
    Ok(())
}
// The debug kernel has no userfaultfd.
for_kinds!(stalled_one_delays_no_revoke: Bar, Host; kernels = [Distro], without_peer_rxe);
