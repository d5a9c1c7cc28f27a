// SPDX-License-Identifier: MIT OR Apache-2.0

//! Acts on a machine from outside, for the host's programs and for calls from the guest's.

use crate::connection::Connection;
use crate::device::{self, Device};
use crate::qemu;
use anyhow::{Context, Result};
use peermem_harness::protocol::message::{Call, SCREENDUMP};
use serde_json::{Value, json};
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

fn device_named(id: &str) -> Result<Device> {
    let found = device::ALL.iter().find(|device| device.id == id);
    found
        .copied()
        .with_context(|| format!("there is no device {id}"))
}

impl Connection {
    fn unplug(&self, device: Device) -> Result<Value> {
        self.qmp.execute("device_del", json!({"id": device.id}))?;
        self.qmp.take("DEVICE_DELETED", |message| {
            message["event"] == "DEVICE_DELETED" && message["data"]["device"] == device.id
        })
    }

    fn plug(&self, device: Device) -> Result<Value> {
        let directory = self.directory.path();
        let backing = device.backing_file(directory);
        if backing.exists() {
            fs::rename(backing, device.previous_backing_file(directory))?;
        }
        let (memory, properties) = qemu::describe(device, directory, self.next_number())?;
        if let Some(memory) = memory {
            self.qmp.execute("object-add", memory)?;
        }
        self.qmp.execute("device_add", properties)
    }

    pub(crate) fn screendump(&self) -> Result<PathBuf> {
        let path = self.directory.path().join(SCREENDUMP);
        self.qmp.execute("screendump", json!({"filename": path}))?;
        Ok(path)
    }

    /// Does what a program in the guest asked for.
    pub(crate) fn answer(&self, call: Call) -> Result<Value> {
        match call {
            Call::Qmp(command, arguments) => self.qmp.execute(&command, arguments),
            Call::WaitEvent(name) => self.qmp.take(&name, |message| message["event"] == *name),
            Call::Unplug(id) => self.unplug(device_named(&id)?),
            Call::Plug(id) => self.plug(device_named(&id)?),
            Call::Screendump => self.screendump().map(|_| Value::Null),
            Call::RunOnPeer(arguments) => {
                let peer = self.peer.get().and_then(|peer| peer.upgrade());
                let process = peer
                    .context("this guest is not one of a pair")?
                    .spawn(&arguments)?;
                // The caller runs under a deadline, which ends both guests.
                Ok(serde_json::to_value(process.wait(Duration::MAX)?)?)
            }
        }
    }
}
