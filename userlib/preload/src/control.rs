// SPDX-License-Identifier: MIT OR Apache-2.0

//! The control device, which stays open once a registration has needed it. A published node never
//! does, since it would hold its region.

use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use peermem_core::error::Failure;
use peermem_core::{abi, ioctl, node};

static FILE: AtomicI32 = AtomicI32::new(-1);

/// Runs `call` with the device, or with `None` if it must find a file of the module by itself.
pub fn with<T>(
    mut call: impl FnMut(Option<BorrowedFd<'_>>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let number = FILE.load(Relaxed);
    if number >= 0 {
        // SAFETY: We never close it. If the program has, any other file refuses the commands.
        let file = unsafe { BorrowedFd::borrow_raw(number) };
        let question = abi::peermem_get_module::default;
        let outcome = call(Some(file));
        if outcome.is_ok() || ioctl::attempt(file, abi::PEERMEM_GET_MODULE, question()).is_ok() {
            return outcome;
        }
        let _ = FILE.compare_exchange(number, -1, Relaxed, Relaxed);
    }
    let done = call(None)?;
    // A program that has closed its standard streams expects to get their numbers back.
    if let Some(file) = node::control_file()
        .ok()
        .filter(|it| it.as_raw_fd() > libc::STDERR_FILENO)
    {
        if FILE
            .compare_exchange(-1, file.as_raw_fd(), Relaxed, Relaxed)
            .is_ok()
        {
            let _ = file.into_raw_fd();
        }
    }
    Ok(done)
}
