// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs one of the host's commands, and clears up after it.

use crate::host::Host;
use nix::fcntl::{OFlag, open};
use nix::sys::signal::{Signal, killpg};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, setsid, write};
use peermem_harness::protocol::message::{Event, Setup};
use std::collections::HashMap;
use std::io::{self, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

/// A shell's status for a command that it could not start.
const NOT_STARTED: i32 = 127;
/// How long to wait for output that a daemon, which left the session, may hold open for ever.
const DRAIN: Duration = Duration::from_secs(10);

/// The standard inputs that are still open, by process number.
pub type Inputs = Arc<Mutex<HashMap<u64, ChildStdin>>>;

fn start(arguments: &[String], setup: &Setup) -> io::Result<Child> {
    let (program, arguments) = arguments.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(setup.environment.iter().cloned())
        .current_dir("/tmp")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let detach = || {
        setsid()?;
        write(
            open(c"/proc/self/oom_score_adj", OFlag::O_WRONLY, Mode::empty())?,
            b"0",
        )?;
        Ok(())
    };
    // SAFETY: The closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(detach) }.spawn()
}

fn forward(mut pipe: impl Read, mut deliver: impl FnMut(Vec<u8>)) {
    let mut buffer = [0; 16384];
    while let Ok(length @ 1..) = pipe.read(&mut buffer) {
        deliver(buffer[..length].to_vec());
    }
}

/// Returns the child's status once its whole process group is gone, and has released its files.
fn reap(mut child: Child) -> i32 {
    let status = child.wait().expect("nobody else waits for this child");
    while killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL).is_ok() {
        thread::sleep(Duration::from_millis(10));
    }
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// Starts a process. Its output and status reach the host as events.
pub fn spawn(id: u64, arguments: &[String], setup: &Setup, host: &Host, inputs: &Inputs) {
    let mut child = match start(arguments, setup) {
        Ok(child) => child,
        Err(error) => {
            let complaint = format!("{}: {error}\n", arguments.join(" "));
            host.tell(&Event::Stderr(id, complaint.into()));
            return host.tell(&Event::Exited(id, NOT_STARTED));
        }
    };
    inputs
        .lock()
        .unwrap()
        .extend(child.stdin.take().map(|input| (id, input)));

    let (open_pipe, all_closed) = mpsc::channel::<()>();
    let relay = |pipe: Box<dyn Read + Send>, event: fn(u64, Vec<u8>) -> Event| {
        let (host, open_pipe) = (host.clone(), open_pipe.clone());
        thread::spawn(move || {
            forward(pipe, |bytes| host.tell(&event(id, bytes)));
            drop(open_pipe);
        });
    };
    relay(Box::new(child.stdout.take().expect("piped")), Event::Stdout);
    relay(Box::new(child.stderr.take().expect("piped")), Event::Stderr);

    let (host, inputs) = (host.clone(), inputs.clone());
    thread::spawn(move || {
        let status = reap(child);
        let _ = all_closed.recv_timeout(DRAIN);
        host.tell(&Event::Exited(id, status));
        inputs.lock().unwrap().remove(&id);
    });
}
