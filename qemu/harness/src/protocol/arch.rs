// SPDX-License-Identifier: MIT OR Apache-2.0

//! The architectures of the rig's guests. The host is always x86-64.

use super::Series;
use serde::{Deserialize, Serialize};

/// An architecture, by Debian's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Arch {
    /// x86-64.
    Amd64,
    /// AArch64.
    Arm64,
}

impl Arch {
    /// That of this guest, or on the host that of the guests which this sysroot builds for.
    pub fn current() -> Self {
        let is_asked_for = || std::env::var_os("PEERMEM_ARCH").is_some_and(|name| name == "arm64");
        if cfg!(target_arch = "aarch64") || is_asked_for() {
            Self::Arm64
        } else {
            Self::Amd64
        }
    }

    /// The series that the rig has for it.
    pub fn series(self) -> &'static [Series] {
        match self {
            Self::Amd64 => &[
                Series::Linux7_3,
                Series::Linux6_12,
                Series::Linux6_1,
                Series::Linux7_3Realtime,
                Series::Linux7_3As7_0,
            ],
            Self::Arm64 => &[
                Series::Linux6_12,
                Series::Linux6_12Pages16k,
                Series::Linux7_3,
            ],
        }
    }

    /// What Cargo needs to build for it on the host, if anything.
    pub fn cross_target(self) -> Option<&'static str> {
        (self == Self::Arm64).then_some("aarch64-unknown-linux-gnu")
    }

    /// What goes before one of its programs to run that on the host, if anything.
    pub fn emulator(self) -> Option<&'static str> {
        (self == Self::Arm64).then_some("qemu-aarch64")
    }

    /// GNU's name, which is also that of Debian's library directory.
    pub fn triplet(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64-linux-gnu",
            Self::Arm64 => "aarch64-linux-gnu",
        }
    }
}
