// SPDX-License-Identifier: MIT OR Apache-2.0

//! What Rust's runtime changes before `main`, and the program must get as the caller left it: the
//! action for `SIGPIPE`, and standard descriptors that were closed.

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;
use std::sync::OnceLock;

use nix::libc;

#[derive(Clone, Copy)]
struct Inherited {
    on_broken_pipe: libc::sighandler_t,
    is_closed: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = record;

extern "C" fn record() {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: Both calls only ask, and zeros are a valid action.
    let inherited = unsafe {
        libc::sigaction(libc::SIGPIPE, ptr::null(), action.as_mut_ptr());
        Inherited {
            on_broken_pipe: action.assume_init().sa_sigaction,
            is_closed: [0, 1, 2].map(|fd| libc::fcntl(fd, libc::F_GETFD) < 0),
        }
    };
    INHERITED.get_or_init(|| inherited);
}

pub fn restore_for(command: &mut Command) {
    let Some(&inherited) = INHERITED.get() else {
        return;
    };
    // SAFETY: A new process has no handlers, so the action is to ignore or the default. The closure
    // makes only system calls, and closes nothing before the `exec`.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGPIPE, inherited.on_broken_pipe);
            for (fd, _) in (0..).zip(inherited.is_closed).filter(|it| it.1) {
                libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            Ok(())
        })
    };
}
