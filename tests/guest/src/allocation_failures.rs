// SPDX-License-Identifier: MIT OR Apache-2.0

//! Fails the first, second, ... allocation or user copy of an operation, until none is left.

mod dma;
mod mappings;
mod placement;

use crate::support::raw::{Stage, open_descriptors};
use crate::support::*;
use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use peermem::Control;
use peermem_harness::{device::E1000E, guest_test};
use peermem_verbs::Access;
use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const MOST_FAULT_POINTS: u32 = 500;

struct Injector(File);

impl Injector {
    fn new() -> Result<Self> {
        // With a probability of zero, only what `fail-nth` asks for fails.
        for (file, value) in [
            ("failslab/ignore-gfp-wait", "N"),
            ("failslab/verbose", "0"),
            ("fail_page_alloc/ignore-gfp-wait", "N"),
            ("fail_page_alloc/ignore-gfp-highmem", "N"),
            ("fail_page_alloc/min-order", "0"),
            ("fail_page_alloc/verbose", "0"),
            ("fail_usercopy/verbose", "0"),
        ] {
            write_text(format!("/sys/kernel/debug/{file}"), value)?;
        }
        let mut options = File::options();
        Ok(Self(
            options
                .read(true)
                .write(true)
                .open("/proc/thread-self/fail-nth")?,
        ))
    }

    /// Runs `operation` with its `nth` fault point failing, and says whether it had that many.
    fn inject<T>(&self, nth: u32, operation: impl FnOnce() -> T) -> Result<(T, bool)> {
        let (count, mut left) = (nth.to_string(), [0; 16]);
        self.0.write_at(count.as_bytes(), 0)?;
        let result = operation();
        // If the fault is still to come it may hit these calls, which are user copies too.
        let injected = self.0.read_at(&mut left, 0).is_ok() && left.starts_with(b"0\n");
        while self.0.write_at(b"0", 0).is_err() {}
        Ok((result, injected))
    }

    /// `attempt` sets up, injects, checks, and passes on whether the fault was reached.
    fn sweep(name: impl Debug, mut attempt: impl FnMut(&Self, u32) -> Result<bool>) -> Result<()> {
        let injector = Self::new()?;
        for nth in 1..MOST_FAULT_POINTS {
            if !attempt(&injector, nth)? {
                println!("{name:?} has {} fault points", nth - 1);
                assert!(nth > 1, "no fault was injected");
                return Ok(());
            }
        }
        bail!("{name:?} has more than {MOST_FAULT_POINTS} fault points")
    }

    /// Sweeps `operation` alone, on something freshly prepared each time. `check` gets its result,
    /// or `None` for a clean failure. At least one failure must be for want of memory.
    fn sweep_allocations<S, T>(
        name: impl Debug,
        prepare: impl Fn() -> Result<S>,
        operation: impl Fn(&S) -> Result<T>,
        check: impl Fn(S, Option<T>) -> Result<()>,
    ) -> Result<()> {
        let mut starved = false;
        Self::sweep(&name, |injector, nth| {
            let prepared = prepare()?;
            let (result, injected) = injector.inject(nth, || operation(&prepared))?;
            if let Err(error) = &result {
                let errno = errno_of(error);
                starved |= errno == Errno::ENOMEM;
                // The DMA API does not say why it has no address to give.
                let clean = matches!(errno, Errno::ENOMEM | Errno::EFAULT | Errno::EHOSTUNREACH);
                assert!(injected && clean, "{name:?}, fault {nth}: {error:?}");
            }
            check(prepared, result.ok()).with_context(|| format!("{name:?}, fault {nth}"))?;
            Ok(injected)
        })?;
        ensure!(starved, "no allocation of {name:?} was failed");
        Ok(())
    }
}

fn errno_of(error: &anyhow::Error) -> Errno {
    let ours = error.downcast_ref().map(peermem::Error::errno);
    let standard = error.downcast_ref().and_then(io::Error::raw_os_error);
    let raw = ours.or(standard).map(Errno::from_raw);
    let errno = raw.or(error.downcast_ref().copied());
    errno.unwrap_or(Errno::UnknownErrno)
}

#[guest_test(kernels = [Debug], seconds = 300)]
fn every_ioctl() -> Result<()> {
    let _disk = Disk::shared()?;
    let names: Vec<_> = Stage::new()?.calls().iter().map(|call| call.name).collect();
    for (index, name) in names.into_iter().enumerate() {
        let mut stage = Some(Stage::new()?);
        let (mut allocates, mut starved) = (false, false);
        Injector::sweep(name, |injector, nth| {
            let before = open_descriptors()?;
            let mut call = stage
                .as_ref()
                .expect("it is set")
                .calls()
                .swap_remove(index);
            let (result, injected) = injector.inject(nth, || call.run())?;
            let clean = matches!(result, Err(Errno::ENOMEM | Errno::EFAULT | Errno::ENOSPC))
                || name == "PEERMEM_ATTACH" && result == Err(Errno::EHOSTUNREACH);
            assert!(
                result.is_ok() || injected && clean,
                "{name}, fault {nth}: {result:?}"
            );
            assert_eq!(open_descriptors()?, before);
            allocates = call.out_fd.is_some()
                || matches!(
                    name,
                    "PEERMEM_PUBLISH" | "PEERMEM_ATTACH" | "PEERMEM_DIRECT_IO"
                );
            starved |= result == Err(Errno::ENOMEM);
            // A name or an attachment can be made or taken away only once.
            if name.ends_with("PUBLISH") || name.ends_with("TACH") {
                drop(stage.take());
                stage = Some(Stage::new()?);
            }
            // From here on the IRQ core passes over its own failures, and warns when it cleans up.
            let is_in_irq_core = name == "PEERMEM_OPEN_VECTOR" && starved && result.is_ok();
            Ok(injected && !is_in_irq_core)
        })?;
        // User copies alone would satisfy the sweep.
        assert!(starved || !allocates, "no allocation of {name} was failed");
        drop(stage);
        wait_until_idle()?;
    }
    Ok(())
}

/// The card keeps its vectors meanwhile, so the IRQ core makes its files only once.
#[guest_test(kernels = [Debug])]
fn second_vector() -> Result<()> {
    let (_binding, control) = (pci::Binding::new(E1000E, "peermem")?, Control::open()?);
    let open = |index| Ok(control.open_vector(pci::bar(E1000E).device, index, 2)?);
    let _first = open(0)?;
    drop(open(1)?);
    Injector::sweep_allocations(
        "a vector",
        || Ok(()),
        |()| open(1),
        |(), vector| {
            drop(vector);
            open(1).map(drop)
        },
    )
}

fn sweep_registration(name: impl Debug, map: impl Fn() -> Result<Mmap>) -> Result<()> {
    let (nic, control) = (Nic::open()?, Control::open()?);
    Injector::sweep(name, |injector, nth| {
        // A new mapping has its page tables still to be made.
        let map = map()?;
        let (result, injected) = injector.inject(nth, || nic.register(&map, Access::READ_WRITE))?;
        match result {
            Ok(mr) => {
                let bytes = pattern(nth.into(), map.length());
                nic.write(mr.remote(0), &bytes)?;
                assert_bytes(&map.read(0, map.length()), &bytes);
            }
            Err(error) => {
                let clean = matches!(error.errno(), Some(libc::ENOMEM | libc::EFAULT));
                assert!(injected && clean, "fault {nth}: {error}");
            }
        }
        let module = control.module()?;
        assert_eq!((module.mrs, module.mappings), (0, 0), "fault {nth}");
        Ok(injected)
    })
}

fn registration(kind: Kind) -> Result<()> {
    let memory = Memory::new(kind, 2 * PAGE)?;
    sweep_registration(kind, || {
        Ok(Mmap::shared(&memory.file, memory.file_offset, 2 * PAGE)?)
    })
}
for_kinds!(registration: Bar, Cma, Sysfs, CmaHeap; both_routes, kernels = [Debug]);

#[guest_test(kernels = [Debug])]
fn mixed_registration() -> Result<()> {
    let parts = [
        Memory::new(Kind::Cma, PAGE)?,
        Memory::new(Kind::Sysfs, PAGE)?,
    ];
    sweep_registration("a mixed MR", || {
        let map = Mmap::anonymous(4 * PAGE)?;
        for (index, part) in parts.iter().enumerate() {
            map.overlay((index + 1) * PAGE, &part.file, part.file_offset, PAGE)?;
        }
        Ok(map)
    })
}
