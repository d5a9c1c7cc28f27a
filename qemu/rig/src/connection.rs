// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's channels to one guest.

use crate::qmp::Qmp;
use crate::watched::Watched;
use anyhow::{Result, anyhow};
use peermem_harness::protocol::message::{Request, send};
use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, Weak};
use tempfile::TempDir;

/// What has arrived from a process and has not been read yet.
#[derive(Default)]
pub(crate) struct Unread {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub status: Option<i32>,
}

/// What init has sent.
#[derive(Default)]
pub(crate) struct Inbox {
    pub ready: bool,
    pub processes: HashMap<u64, Unread>,
}

/// The part of a guest that its processes and threads share.
pub(crate) struct Connection {
    pub qmp: Qmp,
    pub inbox: Watched<Inbox>,
    pub directory: TempDir,
    pub peer: OnceLock<Weak<Connection>>,
    agent: Mutex<UnixStream>,
    numbers: AtomicU64,
}

impl Connection {
    pub fn new(qmp: Qmp, agent: UnixStream, directory: TempDir) -> Self {
        Self {
            qmp,
            inbox: Watched::default(),
            directory,
            peer: OnceLock::new(),
            agent: Mutex::new(agent),
            numbers: AtomicU64::new(1),
        }
    }

    pub fn next_number(&self) -> u64 {
        self.numbers.fetch_add(1, Ordering::Relaxed)
    }

    pub fn request(&self, request: &Request) -> Result<()> {
        send(&*self.agent.lock().unwrap(), request).map_err(|_| anyhow!("the guest stopped"))
    }

    pub fn deliver(&self, id: u64, update: impl FnOnce(&mut Unread)) {
        self.inbox
            .with(|inbox| inbox.processes.get_mut(&id).map(update));
    }
}
