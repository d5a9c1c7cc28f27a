// SPDX-License-Identifier: MIT OR Apache-2.0

//! Follows the module's log of revocations on behalf of the middleware's caches.
//!
//! A thread waits for them. A call of this process that revokes does not wait for that thread, as the
//! caller may register next.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{iter, process, thread};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, SigmaskHow};
use peermem_core::{abi, ioctl, node};

use crate::{caches, device_memory, glibc};

/// An MR that died while it was being registered enters its cache after the first telling. So there is
/// a second, after this many quiet milliseconds.
const QUIET: u32 = 100;

/// The process that has the thread, which a child of `fork` does not.
static OWNER: AtomicU32 = AtomicU32::new(0);
static FILE: AtomicI32 = AtomicI32::new(-1);
/// The latest revocation of which the caches have been told.
static TOLD: AtomicU64 = AtomicU64::new(0);

fn next_revocation(after_sequence: u64, flags: u32) -> Result<u64, i32> {
    let fd = Some(FILE.load(SeqCst))
        .filter(|&fd| fd >= 0)
        .ok_or(libc::EBADF)?;
    // SAFETY: We never close it. If the program has, any other file refuses the command.
    let file = unsafe { BorrowedFd::borrow_raw(fd) };
    let question = abi::peermem_event {
        header: ioctl::flags(flags),
        after_sequence,
        log: abi::PEERMEM_LOG_STOPS,
        ..Default::default()
    };
    ioctl::attempt(file, abi::PEERMEM_NEXT_EVENT, question)
        .map(|event| event.out_sequence)
        .map_err(|(errno, _)| errno as i32)
}

fn latest_after(sequence: u64) -> Option<u64> {
    let next = |&sequence: &u64| next_revocation(sequence, 0).ok();
    iter::successors(next(&sequence), next).last()
}

/// `peermem-core` calls this after each revoke.
#[unsafe(no_mangle)]
extern "C" fn peermem_preload_catch_up() {
    if let Some(latest) = latest_after(TOLD.load(SeqCst)) {
        caches::drop_device_memory();
        TOLD.fetch_max(latest, SeqCst);
    }
}

fn watch(mut seen: u64) {
    loop {
        match next_revocation(seen, abi::PEERMEM_EVENT_WAIT) {
            Ok(sequence) => seen = latest_after(sequence).unwrap_or(sequence),
            Err(libc::EINTR) => continue,
            Err(_) => break,
        }
        peermem_preload_catch_up();
        let stays_quiet = (0..QUIET).all(|_| {
            thread::sleep(Duration::from_millis(1));
            next_revocation(seen, 0).is_err()
        });
        if stays_quiet {
            caches::drop_device_memory();
        }
    }
    // The program has closed the descriptor. Its next registration starts anew.
    FILE.store(-1, SeqCst);
    OWNER.store(0, SeqCst);
    caches::drop_device_memory();
}

fn is_running() -> bool {
    let owner = OWNER.load(SeqCst);
    owner != 0 && owner == process::id()
}

/// Whether a registration of device memory by `caller` must call [`start_for`] first.
#[inline]
pub fn is_wanted(caller: usize) -> bool {
    caches::may_get_mr_of(caller) && !is_running()
}

/// Starts the thread if `range` has device memory, and this process may read the log.
#[cold]
pub fn start_for(range: Range<u64>) {
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = STARTING.lock();
    let file = (!is_running()).then(node::open_any).and_then(Result::ok);
    let Some(file) = file.filter(|_| device_memory::is_in(range)) else {
        return;
    };
    FILE.store(file.into_raw_fd(), SeqCst);
    let seen = latest_after(0).unwrap_or(0);
    TOLD.store(seen, SeqCst);
    OWNER.store(process::id(), SeqCst);
    // The thread inherits the mask, and must take none of the program's signals.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let thread = thread::Builder::new().name("peermem-caches".into());
    let _ = thread.spawn(move || watch(seen));
    let _ = mask.map(|mask| mask.thread_set_mask());
}

/// It ends an adopted range, and no cache hooks it. Allocators and signal handlers call it, so this
/// takes no lock and allocates nothing.
#[unsafe(no_mangle)]
unsafe extern "C" fn mprotect(start: *mut c_void, length: usize, protection: c_int) -> c_int {
    // SAFETY: The arguments are the program's own.
    let status = unsafe { glibc::next_mprotect()(start, length, protection) };
    let errno = Errno::last_raw();
    if next_revocation(TOLD.load(SeqCst), 0).is_ok() {
        let start = start.addr() as u64;
        caches::pretend_to_unmap(&(start..start.saturating_add(length as u64)));
    }
    Errno::set_raw(errno);
    status
}
