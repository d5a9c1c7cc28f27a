// SPDX-License-Identifier: MIT OR Apache-2.0

//! Messages between the host, the guest's init and the guest's programs: one JSON value a line.

use super::NicKind;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::io::{self, BufRead, Write};
use std::path::PathBuf;

/// Where init takes a [`Call`] from a program in the guest.
pub const CALL_SOCKET: &str = "/run/rig.sock";
/// Where the guest sees the host's backing files, uncached.
pub const HOST_DIRECTORY: &str = "/run/host";
/// The screen's last dump, in [`HOST_DIRECTORY`].
pub const SCREENDUMP: &str = "screen.ppm";
/// Starts the kernel log line that [`Request::Mark`] asks for.
pub const MARK: &str = "rig: mark ";

/// How init is to furnish the guest.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    /// The trees that make up the root, topmost first, each below `/src` or `/cache`.
    pub layers: Vec<PathBuf>,
    /// Whether there is a directory to mount at `/share`.
    pub share: bool,
    /// Whether there is a network card that leads to another guest.
    pub linked: bool,
    /// The guest's IPv4 address.
    pub address: String,
    /// The RDMA NIC to bring up.
    pub nic: NicKind,
    /// Whether to load `peermem.ko`.
    pub load_peermem: bool,
    /// The environment of every process.
    pub environment: Vec<(String, String)>,
}

/// From the host to init. The host numbers the processes.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answers [`Event::Booted`].
    Setup(Setup),
    /// Starts a process with these arguments.
    Spawn(u64, Vec<String>),
    /// Feeds a process's standard input, or closes it if there are no bytes.
    Input(u64, Vec<u8>),
    /// Logs [`MARK`] and this number, which shows the host that it has seen the log so far.
    Mark(u64),
    /// Answers the [`Event::Call`] with this number.
    Answer(u64, Answer),
}

/// From init to the host.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// Init runs and waits for its [`Setup`].
    Booted,
    /// The guest takes requests.
    Ready,
    /// A process wrote to its standard output.
    Stdout(u64, Vec<u8>),
    /// A process wrote to its standard error.
    Stderr(u64, Vec<u8>),
    /// A process ended with this status, and the rest of its session was killed.
    Exited(u64, i32),
    /// A program wants something of the host.
    Call(u64, Call),
}

/// What a program in the guest can ask of the host.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// Runs a QMP command with these arguments.
    Qmp(String, Value),
    /// Waits for the QMP event of this name.
    WaitEvent(String),
    /// Unplugs the device with this id.
    Unplug(String),
    /// Plugs in a new device with this id.
    Plug(String),
    /// Writes [`SCREENDUMP`].
    Screendump,
    /// Runs a command in the other guest of a pair.
    RunOnPeer(Vec<String>),
}

/// The result of a [`Call`].
pub type Answer = Result<Value, String>;

/// Writes one message.
pub fn send(mut writer: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    writer.write_all(&line)
}

/// Reads one message.
pub fn receive<T: DeserializeOwned>(mut reader: impl BufRead) -> io::Result<T> {
    let mut line = String::new();
    reader.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
