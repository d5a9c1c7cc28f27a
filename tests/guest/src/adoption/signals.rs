// SPDX-License-Identifier: MIT OR Apache-2.0

//! A caught signal fails no call. A process's first adoption locks each of its mappings, and Linux
//! gives that up when any signal is pending.

use crate::support::*;
use anyhow::Result;
use nix::sys::mman::ProtFlags;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use peermem_harness::guest_test;
use peermem_verbs::Access;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;

const MAPPINGS: usize = 2000;
const TRIALS: usize = 6;

static CAUGHT: AtomicU32 = AtomicU32::new(0);

extern "C" fn count(_: libc::c_int) {
    CAUGHT.fetch_add(1, SeqCst);
}

/// Runs `call` while another thread sends signals.
fn under_signals(call: impl FnOnce() -> Result<()>) -> Result<()> {
    let action = SigAction::new(
        SigHandler::Handler(count),
        SaFlags::SA_RESTART,
        SigSet::empty(),
    );
    // SAFETY: the handler only counts.
    unsafe { sigaction(Signal::SIGUSR1, &action) }?;
    let (caller, is_done) = (nix::unistd::gettid().as_raw(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                // SAFETY: the call takes no pointer.
                unsafe {
                    libc::syscall(libc::SYS_tgkill, std::process::id(), caller, libc::SIGUSR1)
                };
                thread::sleep(std::time::Duration::from_micros(200));
            }
        });
        while CAUGHT.load(SeqCst) == 0 {
            thread::yield_now();
        }
        let outcome = call();
        is_done.store(true, SeqCst);
        outcome
    })
}

#[guest_test(seconds = 300)]
fn first_adoption_succeeds() -> Result<()> {
    let (bar, crowd) = (
        Memory::new(Kind::Sysfs, PAGE)?,
        Mmap::anonymous(MAPPINGS * PAGE)?,
    );
    for page in (0..MAPPINGS).step_by(2) {
        crowd.protect(page * PAGE, PAGE, ProtFlags::PROT_NONE)?;
    }
    type Call<'a> = &'a dyn Fn(&Nic) -> Result<()>;
    let calls: [Call; 3] = [
        &|nic| Ok(nic.register(&bar.map, Access::READ_WRITE).map(drop)?),
        &|_| Ok(bar.adopt().map(drop)?),
        &|_| Ok(bar.map.export(0, PAGE).map(drop)?),
    ];
    for call in calls {
        let mut met = 0;
        while met < TRIALS {
            let trial = Child::spawn(|parent| {
                let nic = Nic::open()?;
                under_signals(|| {
                    let before = CAUGHT.load(SeqCst);
                    call(&nic)?;
                    parent.send(CAUGHT.load(SeqCst) > before)
                })
            })?;
            met += usize::from(trial.channel.receive::<bool>()?);
            trial.join()?;
        }
    }
    Ok(())
}
