// SPDX-License-Identifier: MIT OR Apache-2.0

//! The MR cache.

use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use peermem::{Access, CachedMr, Cause, Control, Hold, MrCache, Options};
use peermem_harness::guest_test;
use std::collections::VecDeque;
use std::thread;

on_stock_mlx5!(
    threads_never_get_an_mr_after_the_revoke,
    agrees_with_a_model
);

#[guest_test(nics = [Rxe, ConnectX], kernels = [Distro])]
fn hit_makes_no_system_call() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Bar, PAGE)?);
    let (mapping, cache) = (memory.region().map()?, MrCache::new(&nic.domain, 4));
    cache.add(&mapping)?;
    let get = || cache.get(mapping.as_ptr(), PAGE, Access::READ_WRITE);
    let (first, on_a_miss) = system_calls(get)?;
    let rkey = first?.rkey();
    let (same, on_hits) =
        system_calls(|| (0..1000).all(|_| get().is_ok_and(|mr| mr.rkey() == rkey)))?;
    assert_eq!((same, on_a_miss.is_empty(), on_hits), (true, false, vec![]));
    nic.assert_reaches(remote(&*get()?), &memory)
}

#[guest_test]
fn pointer_outside_its_handles_is_never_cached() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, PAGE)?);
    let (mapping, cache) = (memory.region().map()?, MrCache::new(&nic.domain, 4));
    cache.add(&mapping)?;
    let (heap, start) = (pattern(1, PAGE), mapping.as_ptr().cast_const());
    let outside = [
        (heap.as_ptr(), PAGE),
        (memory.map.as_ptr().cast_const(), PAGE),
        (start, PAGE + 1),
        (start.wrapping_sub(1), 2),
        (start, usize::MAX),
    ];
    for (start, length) in outside {
        assert_eq!(
            cache
                .get(start, length, Access::REMOTE_READ)
                .unwrap_err()
                .errno(),
            libc::ENOENT
        );
    }
    assert_eq!(cache.stats(), Default::default());
    Ok(())
}

#[guest_test(nics = [Rxe, ConnectX])]
fn threads_never_get_an_mr_after_the_revoke() -> Result<()> {
    const CAPACITY: usize = 6;
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, PAGE)?);
    let (mapping, cache) = (memory.region().map()?, MrCache::new(&nic.domain, CAPACITY));
    cache.add(&mapping)?;
    let look_up_until_revoked = || loop {
        let (was_live, offset) = (mapping.handle().is_live(), fastrand::usize(..CAPACITY + 2));
        let result = cache.get(mapping.as_ptr().wrapping_add(offset), 8, Access::READ_WRITE);
        let Ok(mr) = &result else {
            return refused(result, Errno::EKEYREVOKED, Cause::Revoked);
        };
        assert!(was_live && cache.stats().entries <= CAPACITY);
        assert_eq!(mr.address(), mapping.address() + offset as u64);
    };
    thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(look_up_until_revoked)));
        let churned = wait_until("entries are evicted", || Ok(cache.stats().evictions > 40));
        memory.region().revoke()?;
        churned
    })
}

/// One place in the address space, whose memory is replaced again and again.
struct Place {
    memory: peermem::Memory,
    /// Another view of the same bytes, and the mapping that an adopted range watches.
    view: Mmap,
    added: bool,
    live: bool,
}

/// What the cache should hold, oldest first.
#[derive(Default)]
struct Model {
    entries: VecDeque<Entry>,
    misses: u64,
}

struct Entry {
    place: usize,
    key: (usize, usize, Access),
    rkey: u32,
    used: bool,
}

struct Trial<'a> {
    nic: &'a Nic,
    random: fastrand::Rng,
    capacity: usize,
    cache: MrCache,
    model: Model,
    places: Vec<Place>,
    /// MRs that the user still holds, each with the id of its memory.
    held: VecDeque<(CachedMr, u64)>,
    hits: usize,
}

/// Even places are regions. Odd ones are adopted, and stay at the address of `old`.
fn place(index: usize, old: Option<Mmap>) -> Result<Place> {
    let control = Control::open()?;
    let (memory, view) = if index % 2 == 0 {
        let region = control.create_host(PAGE as u64, Options::default())?;
        (
            peermem::Memory::clone(&*region.map()?),
            Mmap::shared(&region, 0, PAGE)?,
        )
    } else {
        let view = old.unwrap_or_else(|| Mmap::unmapped(PAGE));
        let offset = (fastrand::usize(..256) * PAGE) as u64;
        view.overlay(
            0,
            pci::open(peermem_harness::device::BAR, "resource2")?,
            offset,
            PAGE,
        )?;
        // SAFETY: No reference points into a test's mapping.
        let adopted = unsafe { control.adopt_mapping(view.as_ptr(), PAGE, Options::default()) }?;
        (adopted.memory().clone(), view)
    };
    Ok(Place {
        memory,
        view,
        added: false,
        live: true,
    })
}

impl Trial<'_> {
    fn step(&mut self) -> Result<()> {
        let index = self.random.usize(..self.places.len());
        match self.random.u8(..40) {
            0 => {
                self.places[index].memory.handle().revoke()?;
                self.places[index].live = false;
            }
            1 => {
                assert_eq!(
                    self.cache.remove(&self.places[index].memory),
                    self.places[index].added
                );
                self.places[index].added = false;
                self.model.entries.retain(|entry| entry.place != index);
            }
            2..=4 => self.replace(index)?,
            5..=7 => {
                let place = &mut self.places[index];
                assert_eq!(self.cache.add(&place.memory).is_ok(), place.live);
                place.added |= place.live;
            }
            _ => self.get(index)?,
        }
        let stats = self.cache.stats();
        assert_eq!(
            (stats.entries, stats.misses),
            (self.model.entries.len(), self.model.misses)
        );
        Ok(())
    }

    /// An adopted range is replaced behind the cache's back, which must notice by itself.
    fn replace(&mut self, index: usize) -> Result<()> {
        let old = self.places.remove(index);
        if index % 2 == 0 {
            self.cache.remove(&old.memory);
            old.memory.handle().revoke()?;
        }
        let new = place(index, Some(old.view))?;
        if index % 2 == 1 {
            let stale = self.cache.get(new.memory.as_ptr(), 8, Access::READ_WRITE);
            assert_eq!(
                stale.unwrap_err().errno(),
                if old.added {
                    libc::EKEYREVOKED
                } else {
                    libc::ENOENT
                }
            );
            // On the dma-buf route the NIC hears of it a moment later.
            if on_dmabuf_route() {
                old.memory.handle().wait(Some(PATIENCE))?;
            }
        }
        self.cache.add(&new.memory)?;
        self.places.insert(index, Place { added: true, ..new });
        self.model.entries.retain(|entry| entry.place != index);
        Ok(())
    }

    fn get(&mut self, index: usize) -> Result<()> {
        let (offset, length, access) = [
            (0, 8, Access::READ_WRITE),
            (0, 8, Access::REMOTE_READ),
            (0, 16, Access::READ_WRITE),
            (1, 8, Access::READ_WRITE),
        ][self.random.usize(..4).min(self.random.usize(..4))];
        let (key, place) = ((offset, length, access), &self.places[index]);
        let result = self
            .cache
            .get(place.memory.as_ptr().wrapping_add(offset), length, access);
        if !(place.added && place.live) {
            assert_eq!(
                result.unwrap_err().errno(),
                if place.added {
                    libc::EKEYREVOKED
                } else {
                    libc::ENOENT
                }
            );
            self.model.entries.retain(|entry| entry.place != index);
            return Ok(());
        }
        let mr = result?;
        assert_eq!((mr.length(), mr.access()), (length, access));
        let bytes = pattern(self.random.u64(..), length);
        place.view.write(offset, &bytes);
        assert_bytes(&self.nic.read(remote(&mr), length)?, &bytes);
        let id = place.memory.handle().id();

        match self
            .model
            .entries
            .iter_mut()
            .find(|entry| (entry.place, entry.key) == (index, key))
        {
            Some(entry) => {
                assert_eq!(mr.rkey(), entry.rkey);
                entry.used = true;
                self.hits += 1;
            }
            None => self.insert(Entry {
                place: index,
                key,
                rkey: mr.rkey(),
                used: false,
            }),
        }
        self.hold(mr, id)
    }

    fn insert(&mut self, new: Entry) {
        let entries = &mut self.model.entries;
        self.model.misses += 1;
        let newest = Some(new).filter(|_| self.capacity > 0);
        while newest.is_some() && entries.len() == self.capacity {
            let spared = entries
                .pop_front()
                .filter(|entry| entry.used && self.places[entry.place].live);
            entries.extend(spared.map(|entry| Entry {
                used: false,
                ..entry
            }));
        }
        entries.extend(newest);
    }

    /// An MR that was handed out works until its memory dies, whatever the cache did since.
    fn hold(&mut self, mr: CachedMr, id: u64) -> Result<()> {
        self.held.push_back((mr, id));
        if self.held.len() > 5 {
            let (oldest, id) = self.held.pop_front().expect("it is not empty");
            let live = self
                .places
                .iter()
                .any(|place| place.live && place.memory.handle().id() == id);
            assert_eq!(oldest.is_live(), live);
            assert_eq!(self.nic.read(remote(&oldest), 1).is_ok(), live);
        }
        Ok(())
    }
}

#[guest_test(nics = [Rxe, ConnectX])]
fn agrees_with_a_model() -> Result<()> {
    let nic = Nic::open()?;
    for (seed, capacity, steps) in [(1, 0, 30), (2, 1, 100), (3, 4, 250), (4, 64, 250)] {
        println!("seed {seed}, capacity {capacity}");
        let mut trial = Trial {
            nic: &nic,
            random: fastrand::Rng::with_seed(seed),
            capacity,
            cache: MrCache::new(&nic.domain, capacity),
            model: Model::default(),
            places: (0..4)
                .map(|index| place(index, None))
                .collect::<Result<_>>()?,
            held: VecDeque::new(),
            hits: 0,
        };
        (0..4).try_for_each(|index| trial.replace(index))?;
        (0..steps).try_for_each(|_| trial.step())?;
        assert_eq!(trial.hits > 0, capacity > 0);

        trial.held.clear();
        let cached = trial.model.entries.len();
        wait_until("only cached MRs are left", || {
            let (control, mut mrs) = (Control::open()?, 0);
            for region in control.regions()? {
                let holds = control.holders(region.id)?.into_iter().map(|it| it.hold);
                mrs += holds
                    .filter(|it| matches!(it, Hold::Mr | Hold::Importer))
                    .count();
            }
            Ok(mrs == cached)
        })?;
    }
    Ok(())
}
