// SPDX-License-Identifier: MIT OR Apache-2.0

//! Opening the module's device nodes, and why that can fail.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::{fs, io, path::Path};

use nix::unistd::{Gid, Group};

use crate::error::Failure;

/// The control device.
pub const CONTROL: &str = "/dev/peermem";

/// Whether the module is loaded. This needs no access to `/dev/peermem`.
pub fn is_loaded() -> bool {
    Path::new("/sys/module/peermem").exists()
}

/// Opens the control device.
pub fn open_control() -> Result<File, Failure> {
    let file = File::options().read(true).write(true).open(CONTROL);
    file.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound if is_loaded() => Failure::new(
            libc::ENOENT,
            "the module is loaded but its node is missing; in a container, pass the device in",
        ),
        io::ErrorKind::NotFound => not_loaded(),
        _ => explain_open(Path::new(CONTROL), error),
    })
}

/// Opens the control device, or else any published region, for the commands that both have.
pub fn open_any() -> Result<OwnedFd, Failure> {
    let file = open_control().or_else(|failure| open_published().ok_or(failure));
    file.map(OwnedFd::from)
}

fn open_published() -> Option<File> {
    let entries = fs::read_dir("/dev").ok()?.flatten();
    entries
        .filter(|entry| {
            entry
                .file_name()
                .as_encoded_bytes()
                .starts_with(b"peermem-")
        })
        .find_map(|node| File::open(node.path()).ok())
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
