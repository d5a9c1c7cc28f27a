// SPDX-License-Identifier: MIT OR Apache-2.0

//! The worker processes, and the disruptions that they suffer.

use super::part::{AREA, half_for};
use super::scoreboard::{Event, Scoreboard};
use super::worker::{self, Exchange};
use crate::edu::Edu;
use crate::support::*;
use anyhow::{Context, Result};
use fastrand::Rng;
use nix::errno::Errno;
use nix::kmod::{DeleteModuleFlags, delete_module};
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, setpgid};
use peermem_harness::device::{BAR, Device, HOTPLUG};
use peermem_harness::host;
use peermem_verbs::Access;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

const WORKERS: usize = 2;
/// More than there are workers, so that the area of one that was killed rests for a while.
const AREAS: usize = 2 * WORKERS;

#[derive(Clone, Copy, Debug)]
pub enum Disruption {
    Sigkill,
    Replug,
    DeleteLink,
    Reload,
}

impl Disruption {
    pub const ROUND: [Self; 5] = [
        Self::Sigkill,
        Self::Sigkill,
        Self::Replug,
        Self::DeleteLink,
        Self::Reload,
    ];
}

/// A range of a BAR that nobody may write to. The host fills it and checks it.
struct Canary {
    device: Device,
    start: u64,
    bytes: Vec<u8>,
}

impl Canary {
    fn place(device: Device, start: u64, length: usize) -> Result<Self> {
        let bytes = pattern(start, length);
        host::write(device, start, &bytes)?;
        Ok(Self {
            device,
            start,
            bytes,
        })
    }

    #[track_caller]
    fn check(&self) -> Result<()> {
        let found = host::read(self.device, self.start, self.bytes.len())?;
        assert_bytes(&found, &self.bytes);
        Ok(())
    }
}

/// A worker leads a process group, with the children that it forks.
struct Member {
    process: Child,
    area: u64,
}

pub struct Crew<'a> {
    members: Vec<Member>,
    resting_areas: VecDeque<Canary>,
    /// Where the MRs on the previous hotplug device pointed.
    old_half: Option<Canary>,
    exchange: Arc<Exchange>,
    random: Rng,
    edu: Edu,
    cgroup: &'a Cgroup,
}

fn new_exchange() -> Result<Arc<Exchange>> {
    let (sender, receiver) = Channel::nonblocking_pair()?;
    Ok(Arc::new(Exchange { sender, receiver }))
}

/// Registers a BAR over and over, holding the module only for moments.
fn register_across_a_reload(parent: &Channel) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Sysfs, PAGE)?);
    parent.notify()?;
    loop {
        if let Err(error) = nic.register(&memory.map, Access::REMOTE_READ) {
            assert_eq!(error.errno(), Some(libc::EFAULT), "{error}");
        }
        thread::sleep(Duration::from_millis(10));
    }
}

impl<'a> Crew<'a> {
    pub fn start(random: Rng, edu: Edu, cgroup: &'a Cgroup) -> Result<Self> {
        set_child_subreaper(true)?;
        let area = |index| Canary::place(BAR, (index * AREA) as u64, AREA);
        let mut crew = Self {
            members: Vec::new(),
            resting_areas: (0..AREAS).map(area).collect::<Result<_>>()?,
            old_half: None,
            exchange: new_exchange()?,
            random,
            edu,
            cgroup,
        };
        crew.fill_up().map(|()| crew)
    }

    fn fill_up(&mut self) -> Result<()> {
        while self.members.len() < WORKERS {
            let canary = self.resting_areas.pop_front().context("no area is free")?;
            canary.check()?;
            let (area, random) = (canary.start, self.random.fork());
            let process = Child::spawn(|parent| {
                setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
                self.cgroup.join()?;
                let nic = Nic::open()?;
                parent.notify()?;
                worker::work(random, nic, area, self.edu, Arc::clone(&self.exchange))
            })?;
            process.channel.wait()?;
            self.members.push(Member { process, area });
        }
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        let check = |member: &Member| member.process.check_running();
        self.members.iter().try_for_each(check)
    }

    fn kill(&mut self, index: usize) -> Result<()> {
        let Member { process, area } = self.members.swap_remove(index);
        let group = process.pid;
        killpg(group, Signal::SIGKILL)?;
        process.kill()?;
        // Its children hold its MRs too.
        while waitpid(Pid::from_raw(-group.as_raw()), None) != Err(Errno::ECHILD) {}
        let canary = Canary::place(BAR, area, AREA)?;
        self.resting_areas.push_back(canary);
        Ok(())
    }

    fn kill_all(&mut self) -> Result<()> {
        (0..self.members.len()).try_for_each(|_| self.kill(0))
    }

    pub fn suffer(&mut self, disruption: Disruption) -> Result<()> {
        let victim = self.random.usize(..WORKERS);
        let event = match disruption {
            Disruption::Sigkill => self.kill(victim).map(|()| Event::Sigkill),
            Disruption::Replug => self.replug().map(|()| Event::Replug),
            Disruption::DeleteLink => self.delete_link().map(|()| Event::DeleteLink),
            Disruption::Reload => self.reload().map(|()| Event::Reload),
        };
        Scoreboard::get().count(event?);
        self.fill_up()
    }

    fn replug(&mut self) -> Result<()> {
        let board = Scoreboard::get();
        self.old_half.iter().try_for_each(Canary::check)?;
        board.unplugs_begun.fetch_add(1, SeqCst);
        host::unplug(HOTPLUG)?;
        board.unplugs_done.fetch_add(1, SeqCst);
        host::plug(HOTPLUG)?;
        pci::write(HOTPLUG, "enable", "1")?;

        let (start, length) = (half_for(board.plugging()), AREAS * AREA);
        assert_bytes(&host::read(HOTPLUG, start, length)?, &vec![0; length]);
        self.old_half = Some(Canary::place(HOTPLUG, start, length)?);
        board.plugs_done.fetch_add(1, SeqCst);
        Ok(())
    }

    /// The workers' contexts are of no more use afterwards, so new workers take over.
    fn delete_link(&mut self) -> Result<()> {
        let board = Scoreboard::get();
        board.link_is_going.store(true, SeqCst);
        delete_link()?;
        self.kill_all()?;
        board.link_is_going.store(false, SeqCst);
        add_link()
    }

    fn reload(&mut self) -> Result<()> {
        let unload = || delete_module(c"peermem", DeleteModuleFlags::O_NONBLOCK);
        assert_eq!(unload(), Err(Errno::EWOULDBLOCK));
        self.kill_all()?;
        // Descriptors in flight hold the module.
        self.exchange = new_exchange()?;
        let bystander = Child::spawn(register_across_a_reload)?;
        bystander.channel.wait()?;
        wait_until("the module unloads", || Ok(unload().is_ok()))?;
        run(&peermem_harness::LOAD_MODULE)?;
        bystander.kill()
    }

    /// Lets the workers drop all that they hold, which checks their canaries.
    pub fn finish(mut self) -> Result<()> {
        Scoreboard::get().finished.store(true, SeqCst);
        let join = |member: Member| member.process.join();
        self.members.drain(..).try_for_each(join)?;
        let mut canaries = self.resting_areas.iter().chain(&self.old_half);
        canaries.try_for_each(Canary::check)
    }
}
