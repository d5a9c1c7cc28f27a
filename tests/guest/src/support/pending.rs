// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls that block in the kernel while the test looks on.

use super::{read_text, wait_until};
use anyhow::{Result, ensure};
use nix::unistd::{Pid, gettid};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

/// A call on a thread of its own.
pub struct Pending<T> {
    thread: JoinHandle<T>,
    task: Pid,
}

impl<T: Send + 'static> Pending<T> {
    pub fn start(call: impl FnOnce() -> T + Send + 'static) -> Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let thread = thread::spawn(move || {
            sender.send(gettid()).expect("the test waits for it");
            call()
        });
        let task = receiver.recv()?;
        Ok(Self { thread, task })
    }

    pub fn has_returned(&self) -> bool {
        self.thread.is_finished()
    }

    /// Whether the name of a kernel function on its stack contains `function`.
    pub fn is_in(&self, function: &str) -> bool {
        let stack = read_text(format!("/proc/self/task/{}/stack", self.task));
        stack.is_ok_and(|stack| stack.contains(function))
    }

    /// Fails if the call returns instead.
    pub fn wait_until_in(&self, function: &str) -> Result<()> {
        wait_until(&format!("the call is in {function}"), || {
            ensure!(!self.has_returned(), "the call did not wait in {function}");
            Ok(self.is_in(function))
        })
    }

    pub fn join(self) -> Result<T> {
        wait_until("the call returns", || Ok(self.has_returned()))?;
        Ok(self.thread.join().expect("the call panicked"))
    }
}
