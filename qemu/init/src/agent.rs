// SPDX-License-Identifier: MIT OR Apache-2.0

//! Serves the host's requests, and relays calls from programs in the guest.

use crate::host::Host;
use crate::process;
use anyhow::{Result, bail};
use peermem_harness::protocol::message::{CALL_SOCKET, Event, MARK, Request, Setup, receive, send};
use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// Opens the port to the host, which appears a moment after its controller.
pub fn open_port() -> Result<File> {
    loop {
        for entry in fs::read_dir("/dev")? {
            let path = entry?.path();
            let name = path.to_string_lossy();
            if name.starts_with("/dev/vport") && name.ends_with("p1") {
                if let Ok(port) = File::options().read(true).write(true).open(&path) {
                    return Ok(port);
                }
            }
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// The connections that wait for an answer, by the number of their call.
type Callers = Arc<Mutex<HashMap<u64, UnixStream>>>;

fn relay_calls(host: Host) -> Result<Callers> {
    let listener = UnixListener::bind(CALL_SOCKET)?;
    fs::set_permissions(CALL_SOCKET, Permissions::from_mode(0o666))?;
    let callers = Callers::default();
    let waiting = callers.clone();
    thread::spawn(move || {
        for (id, caller) in (0..).zip(listener.incoming().flatten()) {
            if let Ok(call) = receive(BufReader::new(&caller)) {
                waiting.lock().unwrap().insert(id, caller);
                host.tell(&Event::Call(id, call));
            }
        }
    });
    Ok(callers)
}

/// Runs until the host ends the machine.
pub fn serve(mut requests: impl BufRead, host: Host, setup: &Setup) -> Result<()> {
    // Tests put the guest under memory pressure. `process::spawn` undoes this for children.
    fs::write("/proc/self/oom_score_adj", "-1000")?;
    let callers = relay_calls(host.clone())?;
    let inputs = process::Inputs::default();
    host.tell(&Event::Ready);
    // A write to a process that has since gone is no error of the agent's.
    loop {
        match receive(&mut requests)? {
            Request::Spawn(id, arguments) => process::spawn(id, &arguments, setup, &host, &inputs),
            Request::Input(id, bytes) => {
                let mut inputs = inputs.lock().unwrap();
                if bytes.is_empty() {
                    inputs.remove(&id);
                } else if let Some(input) = inputs.get_mut(&id) {
                    let _ = input.write_all(&bytes);
                }
            }
            Request::Mark(id) => fs::write("/dev/kmsg", format!("<0>{MARK}{id}\n"))?,
            Request::Answer(id, answer) => {
                if let Some(caller) = callers.lock().unwrap().remove(&id) {
                    let _ = send(caller, &answer);
                }
            }
            Request::Setup(_) => bail!("the host sent a second setup"),
        }
    }
}
