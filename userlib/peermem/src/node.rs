// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why a device node of the module cannot be opened.

use std::os::unix::fs::MetadataExt;
use std::{fs, io, path::Path};

use nix::unistd::{Gid, Group};

use crate::error::Failure;

/// Whether the module is loaded. This needs no access to `/dev/peermem`.
pub fn is_loaded() -> bool {
    Path::new("/sys/module/peermem").exists()
}

pub(crate) fn not_loaded() -> Failure {
    Failure::new(
        libc::ENOENT,
        "the peermem module is not loaded; run `modprobe peermem`",
    )
}

/// Says whom a node admits, if it has just refused us.
pub(crate) fn explain_open(path: &Path, error: io::Error) -> Failure {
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
