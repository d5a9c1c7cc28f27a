// SPDX-License-Identifier: MIT OR Apache-2.0

//! A peer that keeps writing while the test does something else.

use super::{Mmap, Nic, PAGE, PATIENCE, pattern, wait_until};
use anyhow::{Context, Result, ensure};
use peermem_verbs::{Buffer, Loopback, Remote, Request, Status};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

/// Requests in flight, so that the NIC is never idle.
const DEPTH: u64 = 4;
/// Each request's bytes start further into one pattern, so consecutive ones differ.
const VARIANTS: u64 = 251;
/// What a glimpse takes from each page.
const SAMPLE: usize = 8;

#[derive(Default)]
struct Shared {
    completed: AtomicU64,
    stop: AtomicBool,
}

/// A stream of WRITEs to one range, on a connection and a thread of its own.
pub struct Traffic {
    shared: Arc<Shared>,
    /// What the requests take their bytes from.
    bytes: Vec<u8>,
    thread: Option<JoinHandle<peermem_verbs::Result<()>>>,
}

impl Traffic {
    /// Returns once bytes are landing.
    pub fn start(nic: &Nic, to: Remote, length: usize) -> Result<Self> {
        let pair = Loopback::new(&nic.domain, &nic.port, DEPTH as u32)?;
        let source = Buffer::new(&nic.domain, length + VARIANTS as usize)?;
        let bytes = pattern(to.address, source.len());
        source.write(0, &bytes);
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
            bytes,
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

    /// Leaves the stream to itself, because its NIC will never complete it.
    pub fn abandon(mut self) {
        self.thread = None;
    }

    /// The first bytes of each page. It is quick, and shows any change that a WRITE makes to a page.
    pub fn glimpse(map: &Mmap) -> Vec<Vec<u8>> {
        let pages = (0..map.length()).step_by(PAGE);
        pages.map(|at| map.read(at, SAMPLE)).collect()
    }

    /// Whether a glimpse of the stream's range shows a WRITE that has landed only in part.
    pub fn is_in_mid_message(&self, glimpse: &[Vec<u8>]) -> bool {
        !(0..VARIANTS as usize).any(|start| {
            let mut pages = glimpse.iter().zip(self.bytes[start..].chunks(PAGE));
            pages.all(|(seen, sent)| sent.starts_with(seen))
        })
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
