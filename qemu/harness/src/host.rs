// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a test can ask of the host.

pub use crate::protocol::Output;

use crate::device::Device;
use crate::protocol::message::{
    Answer, CALL_SOCKET, Call, HOST_DIRECTORY, SCREENDUMP, receive, send,
};
use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

fn call(call: Call) -> Result<Value> {
    let init = UnixStream::connect(CALL_SOCKET)?;
    send(&init, &call)?;
    receive::<Answer>(BufReader::new(init))?.map_err(|reason| anyhow!(reason))
}

fn directory() -> &'static Path {
    Path::new(HOST_DIRECTORY)
}

/// The directory is mounted without a cache, so each read and write is one that the host makes.
fn read_file(path: &Path, offset: u64, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    File::open(path)
        .and_then(|file| file.read_exact_at(&mut bytes, offset))
        .with_context(|| format!("reading {length} bytes at {offset} of {}", path.display()))?;
    Ok(bytes)
}

/// Reads the file behind an ivshmem device's BAR 2.
pub fn read(device: Device, offset: u64, length: usize) -> Result<Vec<u8>> {
    read_file(&device.backing_file(directory()), offset, length)
}

/// Reads the file of the device that the last [`plug`] replaced.
pub fn read_unplugged(device: Device, offset: u64, length: usize) -> Result<Vec<u8>> {
    read_file(&device.previous_backing_file(directory()), offset, length)
}

/// Writes the file behind an ivshmem device's BAR 2.
pub fn write(device: Device, offset: u64, bytes: &[u8]) -> Result<()> {
    let file = File::options()
        .write(true)
        .open(device.backing_file(directory()))?;
    Ok(file.write_all_at(bytes, offset)?)
}

/// Runs a QMP command, and returns its result.
pub fn qmp(command: &str, arguments: Value) -> Result<Value> {
    call(Call::Qmp(command.into(), arguments))
}

/// Returns the oldest QMP event of this name since the test began, waiting for it if need be.
pub fn wait_event(name: &str) -> Result<Value> {
    call(Call::WaitEvent(name.into()))
}

/// Asks the guest to release a device behind a port, and returns when QEMU has deleted it.
pub fn unplug(device: Device) -> Result<()> {
    call(Call::Unplug(device.id.into())).map(drop)
}

/// Puts a new device, with zeroed memory, where one was unplugged. Returns when it can be used.
pub fn plug(device: Device) -> Result<()> {
    call(Call::Plug(device.id.into()))?;
    // The device shows in sysfs before it has its BARs. The test's deadline bounds this.
    let has_bars = || device.sysfs().join("resource0").exists();
    while !has_bars() {
        sleep(Duration::from_millis(20));
    }
    // A rescan takes the lock that the hotplug driver holds until it is done.
    Ok(fs::write(device.sysfs().join("rescan"), "1")?)
}

/// Returns the screen as a binary PPM picture.
pub fn screendump() -> Result<Vec<u8>> {
    call(Call::Screendump)?;
    Ok(fs::read(directory().join(SCREENDUMP))?)
}

/// Runs a command in the other guest of a [`Pair`](crate::Profile::Pair), 10.0.0.2.
pub fn run_on_peer(arguments: &[&str]) -> Result<Output> {
    let arguments = arguments.iter().map(|&word| word.into()).collect();
    Ok(serde_json::from_value(call(Call::RunOnPeer(arguments))?)?)
}
