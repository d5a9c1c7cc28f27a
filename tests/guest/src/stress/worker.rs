// SPDX-License-Identifier: MIT OR Apache-2.0

//! A process whose threads do random operations on the same few regions, mappings and MRs.

/// The value, or else the end of an operation that has nothing to work on.
macro_rules! or_nothing {
    ($option:expr) => {
        match $option {
            Some(value) => value,
            None => return Ok(None),
        }
    };
}

mod cards;
mod exports;
mod handles;

use super::life::{Life, judge};
use super::part::Part;
use super::place::Places;
use super::pool::Pool;
use super::scoreboard::{Event, Scoreboard};
use super::view::{DmaMr, Piece, SoftMr, View};
use crate::edu::{Edu, Importer};
use crate::support::*;
use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use nix::sys::signal::Signal;
use peermem::Control;
use peermem_harness::device::BAR;
use peermem_verbs::{Access, Status};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::{panic, process, thread};

const THREADS: usize = 3;

/// Returns `None` if there was nothing to do it to.
type Operation = fn(&mut Thread) -> Result<Option<()>>;

/// With their weights. A transfer of the edu device takes a quarter of a second.
const OPERATIONS: [(Event, usize, Operation); 25] = [
    (Event::Create, 24, Thread::create),
    (Event::Mmap, 28, Thread::mmap),
    (Event::Register, 36, Thread::register),
    (Event::Traffic, 40, Thread::traffic),
    (Event::Deregister, 8, Thread::deregister),
    (Event::Revoke, 10, Thread::revoke),
    (Event::ForceRevoke, 8, Thread::force_revoke),
    (Event::ReadAndWrite, 16, Thread::read_and_write),
    (Event::Munmap, 6, Thread::munmap),
    (Event::Mremap, 6, Thread::mremap),
    (Event::Touch, 16, Thread::touch),
    (Event::Fork, 2, Thread::fork),
    (Event::PassFd, 3, Thread::pass_fd),
    (Event::ReceiveFd, 6, Thread::receive_fd),
    (Event::ImportDmaBuf, 5, Thread::import_dmabuf),
    (Event::RegisterDmaBuf, 16, Thread::register_dmabuf),
    (Event::ExportMappedBar, 6, Thread::export_mapped_bar),
    (Event::Cut, 2, Thread::cut),
    (Event::RegisterForDma, 4, Thread::register_for_dma),
    (Event::Dma, 3, Thread::dma),
    (Event::Attach, 6, Thread::attach),
    (Event::Ring, 6, Thread::ring),
    (Event::Split, 3, Thread::split),
    (Event::Record, 12, Thread::record),
    (Event::OpenVector, 3, Thread::open_vector),
];

/// The two ends of a socket that all workers share.
pub struct Exchange {
    pub sender: Channel,
    pub receiver: Channel,
}

struct Worker {
    control: Control,
    disk: Arc<Disk>,
    edu: Edu,
    exchange: Arc<Exchange>,
    places: Arc<Places>,
    regions: Pool<Part>,
    views: Pool<View>,
    mrs: Pool<SoftMr>,
    dma_mrs: Pool<DmaMr>,
    /// The view that was last used. What ends things aims here, to hit a use in progress.
    in_use: Pool<View>,
    /// Keeps canaries in place for a while.
    ended: Pool<Part>,
    /// A probe changes the signal handlers of the whole process.
    probing: Mutex<()>,
    /// Threads would share an attachment, and one could end it under another.
    attaching: Mutex<()>,
}

struct Thread {
    worker: Arc<Worker>,
    nic: Nic,
    random: Rng,
}

/// Works in the area of each BAR that begins at `start`, until the run is finished.
pub fn work(
    mut random: Rng,
    nic: Nic,
    start: u64,
    edu: Edu,
    exchange: Arc<Exchange>,
) -> Result<()> {
    // One thread's failure must not wait for the others.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(1);
    }));
    let worker = Arc::new(Worker {
        control: Control::open()?,
        disk: Disk::shared()?,
        edu,
        exchange,
        places: Places::new(start),
        regions: Pool::new(6),
        views: Pool::new(4),
        mrs: Pool::new(6),
        dma_mrs: Pool::new(3),
        in_use: Pool::new(1),
        ended: Pool::new(16),
        probing: Mutex::new(()),
        attaching: Mutex::new(()),
    });
    thread::scope(|scope| {
        for _ in 0..THREADS {
            let (worker, nic, random) = (Arc::clone(&worker), nic.sibling(), random.fork());
            let mut thread = Thread {
                worker,
                nic,
                random,
            };
            scope.spawn(move || thread.run().expect("an operation went wrong"));
        }
    });
    Ok(())
}

/// Judges a load from `at`, and returns the signal that it raised.
fn load(map: &Mmap, at: usize, life: impl Fn() -> Life) -> Result<Option<Signal>> {
    let mut signal = None;
    judge(life, || {
        signal = map.load_signal(at);
        signal.map_or(Ok(()), |signal| Err(anyhow!("a load raised {signal}")))
    })?;
    Ok(signal)
}

fn touch(view: &View, piece: &Piece) -> Result<()> {
    let signal = load(&view.map, piece.at, || piece.life_for_the_cpu())?;
    ensure!(
        signal != Some(Signal::SIGSEGV) || !piece.is_mapped(),
        "a mapping raised SIGSEGV, not SIGBUS"
    );
    Ok(())
}

impl Worker {
    fn guard(&self, part: &Arc<Part>) {
        if part.life() == Life::Ended {
            part.guard(&self.control);
            self.ended.remove(part);
            self.ended.add(Arc::clone(part));
        }
    }

    fn guard_all(&self, view: &View) {
        view.parts().for_each(|part| self.guard(part));
    }

    /// Guards a part that has just been revoked, and tries each of this process's mappings of it.
    fn check_holders(&self, part: &Arc<Part>) -> Result<()> {
        self.guard(part);
        let mut views = self.views.all();
        views.extend(self.in_use.all());
        views.extend(self.mrs.all().iter().map(|mr| Arc::clone(&mr.view)));
        views.extend(self.dma_mrs.all().iter().map(|mr| Arc::clone(&mr.view)));
        let _alone = self.probing.lock();
        for view in &views {
            let mut pieces = view.pieces.iter().filter(|it| Arc::ptr_eq(&it.part, part));
            pieces.try_for_each(|piece| touch(view, piece))?;
        }
        Ok(())
    }

    /// Judges a registration of `view`, and returns an MR that is worth keeping.
    fn register<Mr>(
        &self,
        view: &Arc<View>,
        link: impl Fn() -> Life,
        register: impl FnOnce() -> Result<Mr>,
    ) -> Result<Option<Mr>> {
        self.in_use.add(Arc::clone(view));
        let mr = judge(|| view.life_for_new_mrs().max(link()), register)?;
        if mr.is_none() || !view.has_its_devices() {
            self.views.remove(view);
            return Ok(None);
        }
        if view.pieces.len() > 1 {
            Scoreboard::get().count(Event::MixedMr);
        }
        if view.parts().any(|part| part.is_foreign()) {
            Scoreboard::get().count(Event::MrOnAnAdoptedRange);
        }
        Ok(mr)
    }

    /// Judges a transfer. Canaries come first, so that a forbidden write has something to spoil.
    fn transfer<T>(
        &self,
        view: &Arc<View>,
        life: impl Fn() -> Life,
        transfer: impl FnOnce() -> Result<T>,
    ) -> Result<Option<T>> {
        self.guard_all(view);
        self.in_use.add(Arc::clone(view));
        let outcome = judge(life, transfer);
        self.guard_all(view);
        outcome
    }
}

impl Thread {
    fn run(&mut self) -> Result<()> {
        let repeat = |&(event, weight, operation)| std::iter::repeat_n((event, operation), weight);
        let choices: Vec<_> = OPERATIONS.iter().flat_map(repeat).collect();
        let board = Scoreboard::get();
        while !board.finished.load(SeqCst) {
            let (event, operation) = choices[self.random.usize(..choices.len())];
            if operation(self)
                .with_context(|| format!("in {event:?}"))?
                .is_some()
            {
                board.count(event);
            }
        }
        Ok(())
    }

    /// A view and the index of one of its pieces.
    fn victim(&mut self) -> Option<(Arc<View>, usize)> {
        let pool = [&self.worker.views, &self.worker.in_use][self.random.usize(..2)];
        let view = pool.pick(&mut self.random)?;
        let index = self.random.usize(..view.pieces.len());
        Some((view, index))
    }

    fn create(&mut self) -> Result<Option<()>> {
        let worker = &self.worker;
        let part = Part::any_region(&worker.control, &worker.places, &mut self.random)?;
        worker.regions.add(Arc::new(or_nothing!(part)));
        Ok(Some(()))
    }

    fn mmap(&mut self) -> Result<Option<()>> {
        let (worker, random) = (&self.worker, &mut self.random);
        let mut parts = Vec::new();
        for index in 0..random.usize(1..=3) {
            parts.push(match random.u8(..4) {
                0 if index > 0 => Arc::new(Part::anonymous(random)),
                1 => Arc::new(or_nothing!(Part::any_foreign(&worker.places, random)?)),
                _ => or_nothing!(worker.regions.pick(random)),
            });
        }
        random.shuffle(&mut parts);
        match View::new(parts.clone(), &worker.control)? {
            Some(view) => worker.views.add(Arc::new(view)),
            None => {
                let ended = parts.iter().filter(|part| part.life() == Life::Ended);
                ended.for_each(|part| worker.regions.remove(part));
            }
        }
        Ok(Some(()))
    }

    fn register(&mut self) -> Result<Option<()>> {
        let (worker, link) = (&self.worker, || Scoreboard::get().link());
        let view = or_nothing!(worker.views.pick(&mut self.random));
        let register = || Ok(self.nic.register(&view.map, Access::READ_WRITE)?);
        if let Some(mr) = worker.register(&view, link, register)? {
            worker.mrs.add(Arc::new(SoftMr::new(mr, view)));
        }
        Ok(Some(()))
    }

    /// WRITEs a random range and READs it back.
    fn traffic(&mut self) -> Result<Option<()>> {
        let worker = &self.worker;
        let mr = or_nothing!(worker.mrs.pick(&mut self.random));
        let bytes = mr.view.bytes();
        let (first, last) = (self.random.usize(..PAGE / 2), self.random.usize(..PAGE / 2));
        let bytes = &bytes[first..bytes.len() - last];
        let place = mr.start.at(first);
        let write = || {
            let (was_ended, result) = (mr.life() == Life::Ended, self.nic.write(place, bytes));
            match result {
                Err(_) if was_ended && Scoreboard::get().link() == Life::Live => {
                    assert_status(result, Status::REMOTE_ACCESS);
                    Err(anyhow!("it was refused"))
                }
                result => Ok(result?),
            }
        };
        let read = || Ok(self.nic.read(place, bytes.len())?);
        if worker.transfer(&mr.view, || mr.life(), write)?.is_none() {
            worker.mrs.remove(&mr);
        } else if let Some(read) = worker.transfer(&mr.view, || mr.life(), read)? {
            assert_bytes(&read, bytes);
        }
        Ok(Some(()))
    }

    fn deregister(&mut self) -> Result<Option<()>> {
        let mr = or_nothing!(self.worker.mrs.pick(&mut self.random));
        mr.deregister().map(Some)
    }

    fn revoke(&mut self) -> Result<Option<()>> {
        let (view, index) = or_nothing!(self.victim());
        let part = &view.pieces[index].part;
        let revoked = part.revoke()?;
        self.worker.check_holders(part)?;
        Ok(revoked.then_some(()))
    }

    fn munmap(&mut self) -> Result<Option<()>> {
        let (view, index) = or_nothing!(self.victim());
        view.unmap(&view.pieces[index])?;
        self.worker.guard_all(&view);
        Ok(Some(()))
    }

    fn mremap(&mut self) -> Result<Option<()>> {
        let (view, index) = or_nothing!(self.victim());
        let (piece, worker) = (&view.pieces[index], &self.worker);
        let moved = or_nothing!(view.remap(piece)?);
        worker.guard_all(&view);
        if piece.part.region().is_some() {
            let _alone = worker.probing.lock();
            load(&moved, 0, || piece.part.life())?;
        }
        Ok(Some(()))
    }

    /// Cuts a mapping up near an adopted page, which only a real unmapping may revoke.
    fn split(&mut self) -> Result<Option<()>> {
        let life = || Scoreboard::get().wakefulness();
        let memory = Memory::on(Kind::Sysfs, BAR, BAR.size() / 2, HUGE_PAGE)?;
        let adopted = or_nothing!(judge(life, || Ok(memory.map.adopt(0, PAGE)?))?);
        let at = self.random.usize(1..HUGE_PAGE / PAGE) * PAGE;
        match self.random.bool() {
            true => memory.map.advise(at, PAGE, libc::MADV_RANDOM)?,
            false => memory.map.unmap(at, PAGE)?,
        }
        ensure!(adopted.is_live() || life() != Life::Live, "a split revoked");
        memory.map.unmap(0, PAGE)?;
        ensure!(!adopted.is_live(), "munmap did not revoke");
        Ok(Some(()))
    }

    fn touch(&mut self) -> Result<Option<()>> {
        let (view, index) = or_nothing!(self.victim());
        let _alone = self.worker.probing.lock();
        touch(&view, &view.pieces[index]).map(Some)
    }

    /// The child faults its own pages in, and loses them if the parent then revokes. The child's end
    /// must not harm the parent's MRs.
    fn fork(&mut self) -> Result<Option<()>> {
        let (view, index) = or_nothing!(self.victim());
        let is_killed = self.random.bool();
        let child = Child::spawn(|parent| {
            let touch_all = || view.pieces.iter().try_for_each(|piece| touch(&view, piece));
            touch_all()?;
            parent.notify()?;
            parent.wait()?;
            touch_all()?;
            match is_killed {
                true => parent.notify_and_hang(),
                false => parent.notify(),
            }
        })?;
        child.channel.wait()?;
        if self.random.bool() {
            let part = &view.pieces[index].part;
            part.revoke()?;
            self.worker.check_holders(part)?;
        }
        child.channel.notify()?;
        child.channel.wait()?;
        if is_killed {
            child.kill()
        } else {
            child.join()
        }
        .map(Some)
    }

    fn import_dmabuf(&mut self) -> Result<Option<()>> {
        let worker = &self.worker;
        let part = or_nothing!(worker.regions.pick(&mut self.random));
        let export = || Ok(part.region().context("the pool holds regions")?.export()?);
        let dmabuf = or_nothing!(judge(|| part.life(), export)?);
        let view = Arc::new(or_nothing!(View::of_dmabuf(part, &dmabuf)?));
        worker.in_use.add(Arc::clone(&view));
        let importer = [Importer::Revocable, Importer::Dynamic][self.random.usize(..2)];
        let import = || worker.edu.import(importer, &dmabuf, 0, view.map.length());
        if let Some(mr) = judge(|| view.life(), import)? {
            worker.views.add(Arc::clone(&view));
            worker.dma_mrs.add(Arc::new(DmaMr { mr, view }));
        }
        Ok(Some(()))
    }

    fn register_for_dma(&mut self) -> Result<Option<()>> {
        let worker = &self.worker;
        let view = or_nothing!(worker.views.pick(&mut self.random));
        let register = || worker.edu.register_map(Importer::Peer, &view.map, true);
        if let Some(mr) = worker.register(&view, || Life::Live, register)? {
            worker.dma_mrs.add(Arc::new(DmaMr { mr, view }));
        }
        Ok(Some(()))
    }

    fn dma(&mut self) -> Result<Option<()>> {
        const LENGTH: usize = 256;
        let worker = &self.worker;
        let mr = or_nothing!(worker.dma_mrs.pick(&mut self.random));
        let bytes = mr.view.bytes();
        let at = self.random.usize(..=bytes.len() - LENGTH);
        let write = || Ok(mr.mr.write(at, &bytes[at..][..LENGTH])?);
        if worker
            .transfer(&mr.view, || mr.view.life(), write)?
            .is_none()
        {
            worker.dma_mrs.remove(&mr);
        }
        Ok(Some(()))
    }
}
