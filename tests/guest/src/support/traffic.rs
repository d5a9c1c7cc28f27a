// SPDX-License-Identifier: MIT OR Apache-2.0

//! A peer that keeps writing while the test does something else.

use super::{Nic, PATIENCE, pattern, wait_until};
use anyhow::{Context, Result, ensure};
use peermem_verbs::{Buffer, Loopback, Remote, Request, Status};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

/// Requests in flight, so that the NIC is never idle.
const DEPTH: u64 = 4;
/// Each request's bytes start further into one pattern, so consecutive ones differ.
const VARIANTS: u64 = 251;

#[derive(Default)]
struct Shared {
    completed: AtomicU64,
    stop: AtomicBool,
}

/// A stream of WRITEs to one range, on a connection and a thread of its own.
pub struct Traffic {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<peermem_verbs::Result<()>>>,
}

impl Traffic {
    /// Returns once bytes are landing.
    pub fn start(nic: &Nic, to: Remote, length: usize) -> Result<Self> {
        let pair = Loopback::new(&nic.domain, &nic.port, DEPTH as u32)?;
        let source = Buffer::new(&nic.domain, length + VARIANTS as usize)?;
        source.write(0, &pattern(to.address, source.len()));
        let shared = Arc::new(Shared::default());
        let state = Arc::clone(&shared);
        let thread = thread::spawn(move || {
            // Naming the whole pair moves its target in here too.
            let (pair, mut posted) = (pair, 0);
            while !state.stop.load(SeqCst) {
                while posted < state.completed.load(SeqCst) + DEPTH {
                    let from = source.local((posted % VARIANTS) as usize, length);
                    pair.initiator.post(posted, Request::Write { from, to })?;
                    posted += 1;
                }
                pair.initiator.sends().wait(PATIENCE)?.ok()?;
                state.completed.fetch_add(1, SeqCst);
            }
            Ok(())
        });
        let mut this = Self {
            shared,
            thread: Some(thread),
        };
        this.assert_flowing()?;
        Ok(this)
    }

    /// Checks that a WRITE posted after this call succeeds.
    pub fn assert_flowing(&mut self) -> Result<()> {
        let goal = self.shared.completed.load(SeqCst) + DEPTH + 1;
        wait_until("more WRITEs complete", || {
            Ok(self.has_ended() || self.shared.completed.load(SeqCst) >= goal)
        })?;
        if self.has_ended() {
            self.join().context("the traffic has stopped")?;
        }
        Ok(())
    }

    /// Waits for the stream to fail, and returns how it did.
    pub fn error(mut self) -> Result<Status> {
        wait_until("the peer gets an error", || Ok(self.has_ended()))?;
        let error = self.join().expect_err("nobody stopped it");
        error.status().ok_or_else(|| error.into())
    }

    /// Checks that the stream ends with a remote access error.
    pub fn assert_cut_off(self) -> Result<()> {
        let status = self.error()?;
        ensure!(status == Status::REMOTE_ACCESS, "the peer got: {status}");
        Ok(())
    }

    /// Ends the stream, which must have been working.
    pub fn stop(mut self) -> Result<()> {
        self.assert_flowing()?;
        Ok(self.join()?)
    }

    fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn join(&mut self) -> peermem_verbs::Result<()> {
        self.shared.stop.store(true, SeqCst);
        let outcome = self.thread.take().map(JoinHandle::join);
        outcome.map_or(Ok(()), |outcome| {
            outcome.expect("the traffic thread panicked")
        })
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        let _ = self.join();
    }
}
