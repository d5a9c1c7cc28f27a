// SPDX-License-Identifier: MIT OR Apache-2.0

//! Boots a guest, talks to its init, and judges its kernel log.

use crate::cache::{self, Key};
use crate::connection::Connection;
use crate::console::{Console, find_splat};
use crate::device::Device;
use crate::image::scratch_directory;
use crate::process::Process;
use crate::qemu::{self, Link};
use crate::qmp::Qmp;
use crate::{Arch, Image, Machine, Output};
use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use peermem_harness::protocol::message::{Event, Request, Setup, receive};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Child;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

const BOOT_PATIENCE: Duration = Duration::from_secs(600);
const KVM_TRIAL_PATIENCE: Duration = Duration::from_secs(20);
const LOG_PATIENCE: Duration = Duration::from_secs(60);

impl Connection {
    /// Handles init's events until QEMU ends.
    fn listen(self: Arc<Self>, agent: UnixStream, setup: Setup) {
        let (mut events, setup) = (BufReader::new(agent), Request::Setup(setup));
        // A request fails only if the guest has stopped, which the next read shows.
        while let Ok(event) = receive(&mut events) {
            match event {
                Event::Booted => drop(self.request(&setup)),
                Event::Ready => self.inbox.with(|inbox| inbox.ready = true),
                Event::Stdout(id, bytes) => self.deliver(id, |unread| unread.stdout.extend(bytes)),
                Event::Stderr(id, bytes) => self.deliver(id, |unread| unread.stderr.extend(bytes)),
                Event::Exited(id, status) => {
                    self.deliver(id, |unread| unread.status = Some(status))
                }
                Event::Call(id, call) => {
                    let guest = self.clone();
                    thread::spawn(move || {
                        let answer = guest.answer(call).map_err(|error| format!("{error:#}"));
                        guest.request(&Request::Answer(id, answer))
                    });
                }
            }
        }
        self.inbox.close();
    }
}

/// A running machine. It ends when dropped, or with the thread that booted it.
pub struct Guest {
    connection: Arc<Connection>,
    console: Console,
    qemu: Child,
}

/// KVM is tried only on request: where it is broken, as under some hypervisors, even a trial may
/// harm the host. It can open and still not work, so only a boot tells. The cache keeps the answer.
fn use_kvm(image: &Image, machine: &Machine) -> Result<bool> {
    let is_wanted = std::env::var_os("PEERMEM_KVM").is_some_and(|value| value == "1");
    if !is_wanted || machine.icount || Arch::current() != Arch::Amd64 {
        return Ok(false);
    }
    File::options()
        .read(true)
        .write(true)
        .open("/dev/kvm")
        .context("PEERMEM_KVM=1 needs /dev/kvm")?;
    let host = fs::read_to_string("/proc/version")?;
    let key = Key::default().value(host);
    let trial = cache::entry("kvm", key, |out| {
        eprintln!("Trying KVM");
        let guest = Guest::launch(image, &Machine::default(), None, true)?;
        match guest.wait_until_ready(KVM_TRIAL_PATIENCE) {
            Ok(()) => fs::write(out.join("works"), "")?,
            Err(_) => eprintln!("KVM does not work here, so guests are emulated"),
        }
        Ok(())
    })?;
    Ok(trial.join("works").exists())
}

impl Guest {
    fn launch(image: &Image, machine: &Machine, link: Option<Link>, kvm: bool) -> Result<Self> {
        let of_nic = [
            ("PEERMEM_NIC".into(), image.nic().to_string()),
            ("PEERMEM_ROUTE".into(), image.route.to_string()),
        ];
        let setup = Setup {
            layers: image.layers.clone(),
            share: machine.share.is_some(),
            linked: link.is_some(),
            address: format!("10.0.0.{}", link.as_ref().map_or(1, |link| link.number)),
            nic: image.nic(),
            load_peermem: machine.load_peermem,
            environment: [&image.environment[..], &of_nic].concat(),
        };
        let directory = scratch_directory()?;
        let qemu = qemu::start(image, machine, directory.path(), link, kvm)?;
        qemu.agent.set_write_timeout(Some(BOOT_PATIENCE))?;
        let (qmp, agent) = (Qmp::connect(qemu.qmp)?, qemu.agent.try_clone()?);
        let connection = Arc::new(Connection::new(qmp, agent, directory));
        let listener = connection.clone();
        thread::spawn(move || listener.listen(qemu.agent, setup));
        Ok(Self {
            connection,
            console: Console::follow(qemu.console),
            qemu: qemu.child,
        })
    }

    fn wait_until_ready(&self, patience: Duration) -> Result<()> {
        let inbox = &self.connection.inbox;
        if let Err(error) = inbox.wait("it was up", patience, |inbox| inbox.ready.then_some(())) {
            bail!("{error}\n{}{}", self.log(), self.qemu_log());
        }
        self.qmp("qmp_capabilities", json!({}))?;
        self.check_log()
    }

    /// Boots a machine, and returns when its NIC is up.
    pub fn boot(image: &Image, machine: &Machine) -> Result<Self> {
        let guest = Self::launch(image, machine, None, use_kvm(image, machine)?)?;
        guest.wait_until_ready(BOOT_PATIENCE)?;
        Ok(guest)
    }

    /// Boots two machines, 10.0.0.1 and 10.0.0.2, with a UNIX socket for a cable.
    pub fn boot_pair(image: &Image, machine: &Machine) -> Result<(Self, Self)> {
        let kvm = use_kvm(image, machine)?;
        let launch = |link| Self::launch(image, machine, Some(link), kvm);
        let cable = Link::pair()?;
        let (first, second) = (launch(cable.0)?, launch(cable.1)?);
        for (guest, peer) in [(&first, &second), (&second, &first)] {
            guest
                .connection
                .peer
                .get_or_init(|| Arc::downgrade(&peer.connection));
            guest.wait_until_ready(BOOT_PATIENCE)?;
        }
        Ok((first, second))
    }

    /// Starts a command as root.
    pub fn spawn(&self, arguments: &[impl AsRef<str>]) -> Result<Process> {
        self.connection.clone().spawn(arguments)
    }

    /// Runs a command as root, with no input.
    pub fn run(&self, arguments: &[impl AsRef<str>], patience: Duration) -> Result<Output> {
        self.spawn(arguments)?.wait(patience)
    }

    /// The file that holds BAR 2 of an ivshmem device.
    pub fn backing_file(&self, device: Device) -> PathBuf {
        device.backing_file(self.connection.directory.path())
    }

    /// Runs a QMP command.
    pub fn qmp(&self, command: &str, arguments: Value) -> Result<Value> {
        self.connection.qmp.execute(command, arguments)
    }

    /// Drops the QMP events so far, so that the next program cannot take them for its own.
    pub fn forget_events(&self) {
        self.connection.qmp.forget_events();
    }

    /// Returns the screen as a binary PPM picture.
    pub fn screendump(&self) -> Result<Vec<u8>> {
        Ok(fs::read(self.connection.screendump()?)?)
    }

    /// The kernel's log, as far as it has arrived.
    pub fn log(&self) -> String {
        self.console.text()
    }

    /// QEMU's own messages, among which are the emulated ConnectX's reasons for what it refused.
    pub fn qemu_log(&self) -> String {
        fs::read_to_string(self.connection.directory.path().join(qemu::LOG)).unwrap_or_default()
    }

    /// Waits for the rest of the log. Fails if the kernel has reported trouble or does not answer.
    pub fn check_log(&self) -> Result<()> {
        let mark = self.connection.next_number();
        // If the guest has stopped, the wait lasts until its last words are in.
        let _ = self.connection.request(&Request::Mark(mark));
        let complete = self.console.wait_for_mark(mark, LOG_PATIENCE);
        let log = self.log();
        if let Some(splat) = find_splat(&log) {
            let start = log
                .find(splat)
                .and_then(|at| log[..at].rfind("\n["))
                .unwrap_or(0);
            bail!("the kernel reported: {splat}\n{}", log[start..].trim());
        }
        complete
    }

    /// Ends the machine. Fails like [`Self::check_log`].
    pub fn shutdown(self) -> Result<()> {
        self.check_log()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // Unlike SIGKILL, this lets QEMU restore a terminal.
        let _ = kill(Pid::from_raw(self.qemu.id() as i32), Signal::SIGTERM);
        let _ = self
            .connection
            .inbox
            .wait("it ended", Duration::from_secs(5), |_| None::<()>);
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}
