// SPDX-License-Identifier: MIT OR Apache-2.0

//! Says where a measurement's time goes, by sampling on a timer. That needs no hardware counter, so
//! it works under emulation. Code that runs with interrupts off is charged to what turns them on.

use crate::case::{MIB, PAGE};
use crate::memory::Mmap;
use anyhow::{Context, Result};
use nix::errno::Errno;
use perf_event_open_sys::{bindings as perf, ioctls, perf_event_open};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

/// A prime, so that it does not beat with the loop under test.
const PERIOD_NS: u64 = 20_011;
const RING: usize = 8 * MIB;
const SHOWN: usize = 30;

pub struct Profiler {
    event: OwnedFd,
    /// A page that describes the ring, then the ring.
    ring: Mmap,
    user_mode_until: Cell<u64>,
    /// Kernel functions by address.
    symbols: BTreeMap<u64, String>,
    samples: RefCell<HashMap<String, u32>>,
}

fn kernel_symbols() -> Result<BTreeMap<u64, String>> {
    let parse = |line: &str| {
        let [address, "t" | "T", name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let address = u64::from_str_radix(address, 16).ok()?;
        Some((address, name.replace('\t', " ")))
    };
    let table = fs::read_to_string("/proc/kallsyms")?;
    Ok(table.lines().filter_map(parse).collect())
}

impl Profiler {
    /// Samples everything on `cpu`.
    pub fn new(cpu: usize) -> Result<Self> {
        let mut wanted = perf::perf_event_attr {
            size: size_of::<perf::perf_event_attr>() as u32,
            type_: perf::PERF_TYPE_SOFTWARE,
            config: perf::PERF_COUNT_SW_CPU_CLOCK.into(),
            sample_type: perf::PERF_SAMPLE_IP.into(),
            ..Default::default()
        };
        wanted.__bindgen_anon_1.sample_period = PERIOD_NS;
        wanted.set_disabled(1);
        // SAFETY: The struct is complete.
        let event = unsafe { perf_event_open(&mut wanted, -1, cpu as _, -1, 0) };
        let event = Errno::result(event).context("opening the profiling timer")?;
        // SAFETY: The new descriptor is ours.
        let event = unsafe { OwnedFd::from_raw_fd(event) };
        Ok(Self {
            ring: Mmap::shared(&event, PAGE + RING)?,
            event,
            user_mode_until: Cell::new(0),
            symbols: kernel_symbols()?,
            samples: RefCell::default(),
        })
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset < self.ring.length() && offset % 8 == 0);
        // SAFETY: The word is aligned and in the mapping, which only the kernel shares.
        unsafe { AtomicU64::from_ptr(self.ring.as_ptr().add(offset).cast()) }
    }

    fn head(&self) -> u64 {
        let offset = std::mem::offset_of!(perf::perf_event_mmap_page, data_head);
        self.word(offset).load(Ordering::Acquire)
    }

    pub fn start(&self) -> Result<()> {
        // SAFETY: The descriptor is an event.
        Errno::result(unsafe { ioctls::ENABLE(self.event.as_raw_fd(), 0) })?;
        Ok(())
    }

    /// From here to [`Self::stop`], user mode is only the meter's spin.
    pub fn leave_out_user_mode(&self) {
        self.user_mode_until.set(self.head());
    }

    pub fn stop(&self) -> Result<()> {
        // SAFETY: The descriptor is an event.
        Errno::result(unsafe { ioctls::DISABLE(self.event.as_raw_fd(), 0) })?;
        let tail = self.word(std::mem::offset_of!(perf::perf_event_mmap_page, data_tail));
        let read = |at: u64| self.word(PAGE + at as usize % RING).load(Ordering::Relaxed);
        let (mut at, mut samples) = (tail.load(Ordering::Relaxed), self.samples.borrow_mut());
        while at < self.head() {
            // A record starts with a 32-bit type, 16 bits of flags and a 16-bit size.
            let header = read(at);
            if header as u32 == perf::PERF_RECORD_SAMPLE {
                let name = match self.symbols.range(..=read(at + 8)).next_back() {
                    Some((_, name)) => Some(name.as_str()),
                    None => (at < self.user_mode_until.get()).then_some("(user mode)"),
                };
                if let Some(name) = name {
                    *samples.entry(name.into()).or_default() += 1;
                }
            }
            at += header >> 48;
        }
        tail.store(at, Ordering::Release);
        Ok(())
    }

    /// Prints the functions with the most samples, and forgets them all.
    pub fn print(&self, case: &str) {
        let mut samples: Vec<_> = self.samples.take().into_iter().collect();
        samples.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let total: u32 = samples.iter().map(|(_, count)| count).sum();
        // A case that ran in another process has printed its own.
        if total != 0 {
            eprintln!("Profile of {case}:");
        }
        for (name, count) in samples.iter().take(SHOWN) {
            let share = 100.0 * f64::from(*count) / f64::from(total);
            eprintln!("  {share:5.1}%  {name}");
        }
    }
}
