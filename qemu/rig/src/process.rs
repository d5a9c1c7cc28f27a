// SPDX-License-Identifier: MIT OR Apache-2.0

//! The host's handle on a process in a guest.

use crate::Output;
use crate::connection::{Connection, Unread};
use anyhow::{Result, anyhow};
use peermem_harness::protocol::message::Request;
use std::io::{Read, Write};
use std::mem::take;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

/// A process in a guest. When it ends, whatever it left in its process group is killed.
pub struct Process {
    pub(crate) guest: Arc<Connection>,
    pub(crate) id: u64,
    pub(crate) name: String,
}

impl Connection {
    pub fn spawn(self: Arc<Self>, arguments: &[impl AsRef<str>]) -> Result<Process> {
        let arguments: Vec<String> = arguments.iter().map(|word| word.as_ref().into()).collect();
        let (id, name) = (self.next_number(), arguments.join(" "));
        self.inbox
            .with(|inbox| inbox.processes.insert(id, Unread::default()));
        self.request(&Request::Spawn(id, arguments))?;
        Ok(Process {
            guest: self,
            id,
            name,
        })
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Process {
    fn wait_for<R>(
        &self,
        what: &str,
        patience: Duration,
        mut take: impl FnMut(&mut Unread) -> Option<R>,
    ) -> Result<R> {
        self.guest
            .inbox
            .wait(&format!("`{}` {what}", self.name), patience, |inbox| {
                take(inbox.processes.get_mut(&self.id)?)
            })
    }

    /// Returns the next line of standard output, without its newline.
    pub fn read_line(&self, patience: Duration) -> Result<String> {
        self.wait_for("printed a line", patience, |unread| {
            if let Some(end) = unread.stdout.iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = unread.stdout.drain(..=end).collect();
                return Some(Ok(text(&line[..end])));
            }
            let (status, complaint) = (unread.status?, text(&unread.stderr));
            Some(Err(anyhow!(
                "`{}` ended with status {status}\n{complaint}",
                self.name
            )))
        })?
    }

    /// Writes a line to standard input.
    pub fn write_line(&self, line: &str) -> Result<()> {
        self.guest
            .request(&Request::Input(self.id, format!("{line}\n").into()))
    }

    /// Copies `input` to standard input in the background, and then closes that.
    pub fn feed(&self, mut input: impl Read + Send + 'static) {
        let (guest, id) = (Arc::downgrade(&self.guest), self.id);
        thread::spawn(move || {
            let mut buffer = [0; 16384];
            while let (length, Some(guest)) =
                (input.read(&mut buffer).unwrap_or(0), guest.upgrade())
            {
                let sent = guest.request(&Request::Input(id, buffer[..length].into()));
                if length == 0 || sent.is_err() {
                    break;
                }
            }
        });
    }

    /// Copies the output as it comes, and returns the exit status.
    pub fn relay(
        &self,
        patience: Duration,
        stdout: &mut dyn Write,
        stderr: &mut dyn Write,
    ) -> Result<i32> {
        let start = Instant::now();
        while let Some(left) = patience.checked_sub(start.elapsed()) {
            let unread = self.wait_for("ended", left, |unread| {
                let is_news =
                    unread.status.is_some() || unread.stdout.len() + unread.stderr.len() > 0;
                is_news.then(|| take(unread))
            });
            let unread = match unread {
                Err(_) if start.elapsed() >= patience => break,
                unread => unread?,
            };
            stdout.write_all(&unread.stdout)?;
            stdout.flush()?;
            stderr.write_all(&unread.stderr)?;
            if let Some(status) = unread.status {
                return Ok(status);
            }
        }
        let seconds = patience.as_secs();
        Err(anyhow!(
            "the deadline of {seconds} s passed before `{}` ended",
            self.name
        ))
    }

    /// Closes standard input, waits for the end, and returns the output that was not read yet.
    pub fn wait(self, patience: Duration) -> Result<Output> {
        self.guest.request(&Request::Input(self.id, Vec::new()))?;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let status = self.relay(patience, &mut stdout, &mut stderr);
        let (stdout, stderr) = (text(&stdout), text(&stderr));
        match status {
            Ok(status) => Ok(Output {
                status,
                stdout,
                stderr,
            }),
            Err(error) => Err(anyhow!("{error}\n{stdout}{stderr}")),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.guest
            .inbox
            .with(|inbox| inbox.processes.remove(&self.id));
    }
}
