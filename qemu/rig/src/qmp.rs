// SPDX-License-Identifier: MIT OR Apache-2.0

//! A QMP client. Tests send commands of their own choosing, so it is untyped.

use crate::watched::Watched;
use anyhow::{Result, bail};
use peermem_harness::protocol::message::{receive, send};
use serde_json::{Value, json};
use std::io::BufReader;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Qmp {
    /// Held from a command to its reply.
    socket: Mutex<UnixStream>,
    /// Replies and events that nobody has taken yet.
    inbox: Arc<Watched<Vec<Value>>>,
}

impl Qmp {
    pub fn connect(socket: UnixStream) -> Result<Self> {
        let mut reader = BufReader::new(socket.try_clone()?);
        let qmp = Self {
            socket: Mutex::new(socket),
            inbox: Arc::default(),
        };
        let inbox = qmp.inbox.clone();
        thread::spawn(move || {
            while let Ok(message) = receive(&mut reader) {
                inbox.with(|inbox| inbox.push(message));
            }
            inbox.close();
        });
        Ok(qmp)
    }

    /// Waits for a message that is `wanted`, and takes the oldest.
    pub fn take(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        self.inbox
            .wait(&format!("QEMU sent {what}"), PATIENCE, |inbox| {
                Some(inbox.remove(inbox.iter().position(&wanted)?))
            })
    }

    pub fn forget_events(&self) {
        self.inbox
            .with(|inbox| inbox.retain(|message| message["event"].is_null()));
    }

    pub fn execute(&self, command: &str, arguments: Value) -> Result<Value> {
        let socket = self.socket.lock().unwrap();
        send(
            &*socket,
            &json!({"execute": command, "arguments": arguments, "id": command}),
        )?;
        let mut reply = self.take("a reply", |message| message["id"] == command)?;
        if let Some(error) = reply["error"]["desc"].as_str() {
            bail!("QMP {command}: {error}");
        }
        Ok(reply["return"].take())
    }
}
