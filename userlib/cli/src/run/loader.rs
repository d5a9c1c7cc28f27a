// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which programs the loader does not preload into.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use elf::endian::AnyEndian;
use elf::{ElfStream, abi::PT_INTERP};
use nix::libc;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access, getgid, getuid};

/// The end of a sentence that says why `program` will not get the library, with a remedy.
pub fn obstacle(program: &OsStr) -> Option<&'static str> {
    let path = find(program)?;
    let elf = File::open(&path).map(ElfStream::<AnyEndian, _>::open_stream);
    match elf {
        // A script runs as its interpreter does.
        Ok(Err(_)) => None,
        Ok(Ok(elf)) if elf.segments().iter().all(|it| it.p_type != PT_INTERP) => {
            Some("it is linked statically; link it dynamically, or use the peer route")
        }
        _ => gained_privilege(&path),
    }
}

fn find(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into());
    }
    env::split_paths(&env::var_os("PATH")?)
        .map(|directory| directory.join(program))
        .find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}

fn gained_privilege(path: &Path) -> Option<&'static str> {
    if statvfs(path).ok()?.flags().contains(FsFlags::ST_NOSUID) {
        return None;
    }
    let file = path.metadata().ok()?;
    let is_other = |bit, id, ours| file.mode() & bit != 0 && id != ours;
    if is_other(libc::S_ISUID, file.uid(), getuid().as_raw())
        || is_other(libc::S_ISGID, file.gid(), getgid().as_raw())
    {
        return Some(
            "it is setuid or setgid; run it as that user and group, or use the peer route",
        );
    }
    // An empty buffer only asks for the length.
    let capabilities = rustix::fs::getxattr(path, "security.capability", &mut [0u8; 0]);
    (capabilities.is_ok() && !getuid().is_root()).then_some(
        "it has file capabilities; give it ambient ones instead, as with AmbientCapabilities= in \
         its unit, or use the peer route",
    )
}
