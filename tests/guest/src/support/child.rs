// SPDX-License-Identifier: MIT OR Apache-2.0

//! Forked processes, and a way to talk to them.

use super::PATIENCE;
use anyhow::{Result, anyhow, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::{ForkResult, Pid, fork, pause};
use std::fmt::Display;
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::str::FromStr;

/// One end of a connection between a parent and its child.
pub struct Channel(UnixStream);

impl Channel {
    /// Both ends, for many processes to share. A call that would wait fails with EAGAIN.
    pub fn nonblocking_pair() -> Result<(Self, Self)> {
        let (one, other) = UnixStream::pair()?;
        one.set_nonblocking(true)?;
        other.set_nonblocking(true)?;
        Ok((Self(one), Self(other)))
    }

    pub fn send(&self, value: impl Display) -> Result<()> {
        Ok((&self.0).write_all(format!("{value}\n").as_bytes())?)
    }

    pub fn receive<T: FromStr<Err: Display>>(&self) -> Result<T> {
        // Unbuffered, since a descriptor may follow.
        let (mut line, mut byte) = (String::new(), [0]);
        loop {
            ensure!(
                (&self.0).read(&mut byte)? == 1,
                "the other process has ended"
            );
            match byte[0] {
                b'\n' => return line.parse().map_err(|error| anyhow!("{error}")),
                other => line.push(other.into()),
            }
        }
    }

    /// Lets the other side's [`Self::wait`] return.
    pub fn notify(&self) -> Result<()> {
        self.send("")
    }

    pub fn wait(&self) -> Result<()> {
        self.receive::<String>().map(drop)
    }

    /// Notifies, then sleeps until the process is killed.
    pub fn notify_and_hang(&self) -> Result<()> {
        self.notify()?;
        loop {
            pause();
        }
    }

    pub fn send_fd(&self, file: impl AsFd) -> Result<()> {
        let fds = [file.as_fd().as_raw_fd()];
        let (data, rights) = ([IoSlice::new(&[0])], [ControlMessage::ScmRights(&fds)]);
        sendmsg::<()>(self.0.as_raw_fd(), &data, &rights, MsgFlags::empty(), None)?;
        Ok(())
    }

    pub fn receive_fd(&self) -> Result<OwnedFd> {
        let (mut byte, mut space) = ([0], nix::cmsg_space!(RawFd));
        let mut data = [IoSliceMut::new(&mut byte)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let message = recvmsg::<()>(self.0.as_raw_fd(), &mut data, Some(&mut space), flags)?;
        match message.cmsgs()?.next() {
            Some(ControlMessageOwned::ScmRights(fds)) => {
                // SAFETY: the kernel has just made the descriptor for us.
                Ok(unsafe { OwnedFd::from_raw_fd(fds[0]) })
            }
            _ => bail!("no descriptor came"),
        }
    }
}

/// A forked process. It is killed on drop.
pub struct Child {
    pub pid: Pid,
    pub channel: Channel,
    reaped: bool,
}

impl Child {
    /// The child runs `work` and exits, without dropping anything that it inherited.
    pub fn spawn(work: impl FnOnce(&Channel) -> Result<()>) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(4 * PATIENCE))?;
        // SAFETY: the only other threads in a test make traffic. They share no lock with the child
        // but the allocator's, which glibc takes across a fork.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => Ok(Self {
                pid: child,
                channel: Channel(ours),
                reaped: false,
            }),
            ForkResult::Child => {
                drop(ours);
                let outcome = catch_unwind(AssertUnwindSafe(|| work(&Channel(theirs))));
                if let Ok(Err(error)) = &outcome {
                    eprintln!("in a child: {error:?}");
                }
                // SAFETY: ending the process is always safe.
                unsafe { nix::libc::_exit((!matches!(outcome, Ok(Ok(())))).into()) }
            }
        }
    }

    /// Fails if the child has ended.
    pub fn check_running(&self) -> Result<()> {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        match waitid(Id::Pid(self.pid), flags)? {
            WaitStatus::StillAlive => Ok(()),
            status => bail!("a child has ended: {status:?}"),
        }
    }

    /// Waits for the child, which must succeed.
    pub fn join(mut self) -> Result<()> {
        match self.reap()? {
            WaitStatus::Exited(_, 0) => Ok(()),
            status => bail!("the child failed: {status:?}"),
        }
    }

    /// Sends SIGKILL, which must be what ends the child.
    pub fn kill(mut self) -> Result<()> {
        kill(self.pid, Signal::SIGKILL)?;
        match self.reap()? {
            WaitStatus::Signaled(_, Signal::SIGKILL, _) => Ok(()),
            status => bail!("the child had ended already: {status:?}"),
        }
    }

    fn reap(&mut self) -> nix::Result<WaitStatus> {
        self.reaped = true;
        waitpid(self.pid, None)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.reaped && kill(self.pid, Signal::SIGKILL).is_ok() {
            let _ = self.reap();
        }
    }
}

/// Runs `work` in a child, and waits for it to succeed.
pub fn in_child(work: impl FnOnce() -> Result<()>) -> Result<()> {
    Child::spawn(|_| work())?.join()
}
