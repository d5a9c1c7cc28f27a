// SPDX-License-Identifier: MIT OR Apache-2.0

//! The names that `apply --keep-going` could not make. They tell a region that still waits for its card
//! from one that an administrator has removed. The list also has the devices that it could not take.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use anyhow::{Context, Result};
use nix::fcntl::{Flock, FlockArg};

const DIRECTORY: &str = "/run/peermem";
/// The udev rule starts a recovery only while this exists.
const LIST: &str = "/run/peermem/pending";

pub fn names() -> BTreeSet<String> {
    let text = fs::read_to_string(LIST).unwrap_or_default();
    text.lines().map(String::from).collect()
}

/// The list, which no other run changes meanwhile.
pub struct Pending {
    /// Another file than the list, which any user can open and so could lock.
    _lock: Flock<File>,
    list: File,
    pub names: BTreeSet<String>,
}

impl Pending {
    pub fn lock() -> Result<Self> {
        let open = |path: &str, mode| {
            File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .mode(mode)
                .open(path)
        };
        let lock = || -> io::Result<Self> {
            fs::create_dir_all(DIRECTORY)?;
            let lock = open(&format!("{DIRECTORY}/lock"), 0o600)?;
            Ok(Self {
                _lock: Flock::lock(lock, FlockArg::LockExclusive).map_err(|it| it.1)?,
                list: open(LIST, 0o644)?,
                names: names(),
            })
        };
        lock().with_context(|| format!("cannot write in {DIRECTORY}; run this as root"))
    }

    /// Waits for a recovery that may have looked before the caller's change. `None` if there are none.
    pub fn after_recovery() -> Option<Self> {
        fs::exists(LIST).ok()?.then(Self::lock)?.ok()
    }

    pub fn save(&self) -> Result<()> {
        let text: String = self
            .names
            .iter()
            .flat_map(|name| [name.as_str(), "\n"])
            .collect();
        let written = self.list.write_all_at(text.as_bytes(), 0);
        let cut = written.and_then(|()| self.list.set_len(text.len() as u64));
        cut.with_context(|| format!("cannot write {LIST}"))
    }
}
