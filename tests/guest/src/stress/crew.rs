// SPDX-License-Identifier: MIT OR Apache-2.0

//! The worker processes, and the disruptions that end them.

use super::canary::Canary;
use super::place::AREA;
use super::racer;
use super::scoreboard::Scoreboard;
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
use peermem_harness::device::BAR;
use peermem_verbs::Access;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

const WORKERS: usize = 2;
/// More than there are workers, so that the area of one that was killed rests for a while.
pub const AREAS: usize = 2 * WORKERS;
/// The workers' threads are many, and must leave time for the racer and for the disruptions.
const WORKERS_NICENESS: libc::c_int = 5;
const RACERS_NICENESS: libc::c_int = 0;
const OWN_NICENESS: libc::c_int = -10;

/// A worker leads a process group, with the children that it forks.
struct Member {
    process: Child,
    area: u64,
}

pub struct Crew<'a> {
    members: Vec<Member>,
    resting_areas: VecDeque<Canary>,
    racer: Option<Child>,
    exchange: Arc<Exchange>,
    random: Rng,
    edu: Edu,
    cgroup: &'a Cgroup,
}

fn new_exchange() -> Result<Arc<Exchange>> {
    let (sender, receiver) = Channel::nonblocking_pair()?;
    Ok(Arc::new(Exchange { sender, receiver }))
}

fn set_niceness(niceness: libc::c_int) -> Result<()> {
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, niceness) })?;
    Ok(())
}

/// Waits for the leader's children too, since they hold what it held.
fn kill_group(leader: Child) -> Result<()> {
    let group = leader.pid;
    killpg(group, Signal::SIGKILL)?;
    leader.kill()?;
    while waitpid(Pid::from_raw(-group.as_raw()), None) != Err(Errno::ECHILD) {}
    Ok(())
}

/// Starts a process that leads a group, and returns once it has said that it is ready.
fn spawn_leader(work: impl FnOnce(&Channel) -> Result<()>) -> Result<Child> {
    let leader = Child::spawn(|parent| {
        setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        work(parent)
    })?;
    leader.channel.wait().map(|()| leader)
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
        set_niceness(OWN_NICENESS)?;
        // The first open loads the verbs providers. Each worker then inherits them.
        Nic::open()?;
        let area = |index| Canary::place(BAR, (index * AREA) as u64, AREA);
        let mut crew = Self {
            members: Vec::new(),
            resting_areas: (0..AREAS).map(area).collect::<Result<_>>()?,
            racer: None,
            exchange: new_exchange()?,
            random,
            edu,
            cgroup,
        };
        crew.fill_up().map(|()| crew)
    }

    /// Replaces the processes that have been killed.
    fn fill_up(&mut self) -> Result<()> {
        if self.racer.is_none() {
            let random = self.random.fork();
            self.racer = Some(spawn_leader(|parent| {
                parent.notify()?;
                set_niceness(RACERS_NICENESS)?;
                racer::run(random)
            })?);
        }
        while self.members.len() < WORKERS {
            let canary = self.resting_areas.pop_front().context("no area is free")?;
            canary.check()?;
            let (area, random) = (canary.start, self.random.fork());
            let process = spawn_leader(|parent| {
                self.cgroup.join()?;
                let nic = Nic::open()?;
                parent.notify()?;
                set_niceness(WORKERS_NICENESS)?;
                worker::work(random, nic, area, self.edu, Arc::clone(&self.exchange))
            })?;
            self.members.push(Member { process, area });
        }
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        let workers = self.members.iter().map(|member| &member.process);
        workers
            .chain(&self.racer)
            .try_for_each(Child::check_running)
    }

    fn kill(&mut self, index: usize) -> Result<()> {
        let Member { process, area } = self.members.swap_remove(index);
        kill_group(process)?;
        let canary = Canary::place(BAR, area, AREA)?;
        self.resting_areas.push_back(canary);
        Ok(())
    }

    fn kill_all(&mut self) -> Result<()> {
        (0..self.members.len()).try_for_each(|_| self.kill(0))
    }

    pub fn kill_one(&mut self) -> Result<()> {
        let victim = self.random.usize(..WORKERS);
        self.kill(victim)?;
        self.fill_up()
    }

    /// The workers' contexts are of no more use afterwards, so new workers take over.
    pub fn delete_link(&mut self) -> Result<()> {
        let board = Scoreboard::get();
        board.link_is_going.store(true, SeqCst);
        delete_link()?;
        self.kill_all()?;
        board.link_is_going.store(false, SeqCst);
        add_link()?;
        self.fill_up()
    }

    /// Sleep ends what lies in any BAR, so new workers take over here too.
    pub fn sleep(&mut self) -> Result<()> {
        let board = Scoreboard::get();
        self.racer.take().map(kill_group).transpose()?;
        let witness = Memory::new(Kind::Bar, PAGE)?;
        board.sleep_is_coming.store(true, SeqCst);
        sleep_and_wake()?;
        assert_revoked(witness.region(), peermem::Reason::Sleep)?;
        self.check()?;
        self.kill_all()?;
        board.sleep_is_coming.store(false, SeqCst);
        self.fill_up()
    }

    pub fn reload(&mut self) -> Result<()> {
        let unload = || delete_module(c"peermem", DeleteModuleFlags::O_NONBLOCK);
        assert_eq!(unload(), Err(Errno::EWOULDBLOCK));
        self.kill_all()?;
        self.racer.take().map(kill_group).transpose()?;
        detach_orphans()?;
        // Descriptors in flight hold the module.
        self.exchange = new_exchange()?;
        let bystander = Child::spawn(register_across_a_reload)?;
        bystander.channel.wait()?;
        wait_until("the module unloads", || Ok(unload().is_ok()))?;
        run(&peermem_harness::LOAD_MODULE)?;
        write_text("/sys/module/peermem/parameters/iommu_revoke", "Y")?;
        bystander.kill()?;
        self.fill_up()
    }

    /// Lets the workers drop all that they hold, which checks their canaries.
    pub fn finish(mut self) -> Result<()> {
        Scoreboard::get().finished.store(true, SeqCst);
        let join = |member: Member| member.process.join();
        self.members.drain(..).try_for_each(join)?;
        self.racer.take().map(Child::join).transpose()?;
        detach_orphans()?;
        self.resting_areas.iter().try_for_each(Canary::check)
    }
}

/// Ends the attachments that killed workers have left.
fn detach_orphans() -> Result<()> {
    let control = peermem::Control::open()?;
    for info in control.regions()?.iter().filter(|info| info.cards > 0) {
        let cards = control
            .holders(info.id)?
            .into_iter()
            .filter(|it| it.hold == peermem::Hold::Card);
        for card in cards.filter_map(|it| it.device) {
            control.detach(info.id, card.parse()?)?;
        }
    }
    for card in control.restricted()? {
        control.detach_stopped(None, card.device)?;
    }
    Ok(())
}
