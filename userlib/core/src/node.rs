// SPDX-License-Identifier: MIT OR Apache-2.0

//! Opening the module's device nodes, and why that can fail.

use std::cell::RefCell;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::unistd::{Gid, Group};

use crate::error::Failure;

/// The control device.
pub const CONTROL: &str = "/dev/peermem";

/// Whether the module is loaded. This needs no access to `/dev/peermem`.
pub fn is_loaded() -> bool {
    Path::new("/sys/module/peermem").exists()
}

/// As [`open_control`], with no search for the cause of a failure.
pub fn control_file() -> io::Result<File> {
    File::options().read(true).write(true).open(CONTROL)
}

/// Opens the control device.
pub fn open_control() -> Result<File, Failure> {
    control_file().map_err(explain_control)
}

fn explain_control(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::NotFound if is_loaded() => Failure::new(
            libc::ENOENT,
            "the module is loaded but its node is missing; in a container, pass the device in",
        ),
        io::ErrorKind::NotFound => not_loaded(),
        _ => explain_open(Path::new(CONTROL), error),
    }
}

/// A way to the module for a process that cannot open the control device.
enum Way {
    Published(PathBuf),
    Handle(RawFd),
}

thread_local! {
    /// The one that worked last. A search costs more with each node.
    static LAST_WAY: RefCell<Option<Way>> = const { RefCell::new(None) };
}

impl Way {
    fn all() -> impl Iterator<Item = Self> {
        let entries = |path| fs::read_dir(path).into_iter().flatten().flatten();
        let nodes =
            entries("/dev").filter(|it| it.file_name().as_encoded_bytes().starts_with(b"peermem-"));
        let descriptors =
            entries("/proc/self/fd").filter_map(|it| it.file_name().to_str()?.parse().ok());
        nodes
            .map(|it| Self::Published(it.path()))
            .chain(descriptors.map(Self::Handle))
    }

    fn open(&self, takes_handles: bool) -> Option<OwnedFd> {
        match self {
            Self::Published(path) => File::open(path).ok().map(OwnedFd::from),
            Self::Handle(number) if takes_handles => {
                // SAFETY: Another thread may close the descriptor meanwhile. It is only looked up and
                // duplicated, and the copy is checked again.
                let fd = unsafe { BorrowedFd::borrow_raw(*number) };
                let copy = is_handle(fd).then(|| fd.try_clone_to_owned())?.ok()?;
                is_handle(copy.as_fd()).then_some(copy)
            }
            Self::Handle(_) => None,
        }
    }
}

fn is_handle(fd: BorrowedFd<'_>) -> bool {
    fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())).is_ok_and(|target| {
        let target = target.as_os_str().as_encoded_bytes();
        target == b"anon_inode:[peermem]" || target.starts_with(CONTROL.as_bytes())
    })
}

fn open_somehow(takes_handles: bool) -> Result<OwnedFd, Failure> {
    let search = || {
        // A thread that is ending has no memory of it.
        let last = LAST_WAY.try_with(RefCell::take).ok().flatten();
        let opened = |way: Way| Some((way.open(takes_handles)?, way));
        let (file, way) = last
            .and_then(opened)
            .or_else(|| Way::all().find_map(opened))?;
        let _ = LAST_WAY.try_with(|last| last.replace(Some(way)));
        Some(file)
    };
    match control_file() {
        Ok(file) => Ok(file.into()),
        Err(error) => search().ok_or_else(|| explain_control(error)),
    }
}

/// Opens the control device, or else any published region, for the commands that both have.
pub fn open_any() -> Result<OwnedFd, Failure> {
    open_somehow(false)
}

/// As [`open_any`], or else a copy of a handle that someone passed to this process.
pub(crate) fn open_any_or_handle() -> Result<OwnedFd, Failure> {
    open_somehow(true)
}

/// What to say if [`is_loaded`] is false.
pub fn not_loaded() -> Failure {
    Failure::new(
        libc::ENOENT,
        "the peermem module is not loaded; run `modprobe peermem`",
    )
}

/// Says whom a node admits, if it has just refused us.
pub fn explain_open(path: &Path, error: io::Error) -> Failure {
    let (Some(libc::EACCES), Ok(node)) = (error.raw_os_error(), fs::metadata(path)) else {
        return error.into();
    };
    let group = Group::from_gid(Gid::from_raw(node.gid())).ok().flatten();
    let group = group.map_or_else(|| node.gid().to_string(), |group| group.name);
    let (uid, mode) = (node.uid(), node.mode() & 0o777);
    Failure::new(
        libc::EACCES,
        format!(
            "permission denied: {} has owner {uid}, group {group} and mode {mode:04o}; \
             ask an administrator for access",
            path.display()
        ),
    )
}
