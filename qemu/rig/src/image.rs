// SPDX-License-Identifier: MIT OR Apache-2.0

//! Everything that a boot needs, built from the checkout.

use crate::kernel::{Base, default_series};
use crate::{Kernel, Series, command, device, initramfs, modules, step};
use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const SCRATCH: &str = "/src/build/run";

/// The Cargo profile of the programs in the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    /// Quick to build, with debug assertions.
    Dev,
    /// For benchmarks.
    Release,
}

impl Build {
    /// Builds the workspace, and returns the directory of its programs.
    pub fn programs(self) -> Result<PathBuf> {
        let (profile, directory) = match self {
            Self::Dev => ("dev", "debug"),
            Self::Release => ("release", "release"),
        };
        step::run(
            "Building the programs",
            command!(
                "cargo",
                "build",
                "--profile",
                profile,
                "--lib",
                "--bins",
                "--examples"
            ),
        )?;
        Ok(Path::new("/src/build/cargo").join(directory))
    }
}

/// Makes a directory that guests can see, and removes those that killed runs left behind.
pub(crate) fn scratch_directory() -> Result<TempDir> {
    fs::create_dir_all(SCRATCH)?;
    for entry in fs::read_dir(SCRATCH)?.flatten() {
        let owner = entry.path().with_extension("");
        if !Path::new("/proc")
            .join(owner.strip_prefix(SCRATCH)?)
            .exists()
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(TempDir::with_prefix_in(
        format!("{}.", std::process::id()),
        SCRATCH,
    )?)
}

/// A kernel with its modules, and the files of the guest.
pub struct Image {
    pub(crate) base: Base,
    pub(crate) initramfs: PathBuf,
    /// The trees that make up the guest's root, topmost first, each below `/src` or `/cache`.
    pub layers: Vec<PathBuf>,
    /// The environment of the guest's processes.
    pub environment: Vec<(String, String)>,
    _scratch: TempDir,
}

impl Image {
    /// Builds whatever is stale, for the [`default_series`].
    pub fn build(kernel: Kernel, build: Build) -> Result<Self> {
        Self::of_series(default_series()?, kernel, build)
    }

    /// Builds whatever is stale.
    pub fn of_series(series: Series, kernel: Kernel, build: Build) -> Result<Self> {
        let sysroot = std::env::var_os("PEERMEM_SYSROOT").context("run this through qemu/enter")?;
        let base = Base::obtain(series, kernel)?;
        let programs = build.programs()?;
        let scratch = scratch_directory()?;

        let stage = scratch.path().join("stage");
        modules::install(kernel, &base, &stage)?;

        step::capture(
            command!("packaging/install", &programs, "userspace")
                .env("DESTDIR", &stage)
                .envs([("PREFIX", "/usr"), ("LIBDIR", "/usr/lib/x86_64-linux-gnu")]),
        )?;

        let initramfs = scratch.path().join("initramfs");
        initramfs::pack(&base, &programs.join("peermem-init"), &initramfs)?;
        let environment = [
            ("PATH", format!("/usr/sbin:/usr/bin:{}", programs.display())),
            ("HOME", "/root".into()),
            ("TERM", std::env::var("TERM").unwrap_or_default()),
            ("PEERMEM_BDF", device::BAR.bdf.into()),
            ("PEERMEM_BUILD", programs.display().to_string()),
            ("PEERMEM_KERNEL", kernel.to_string()),
            ("PEERMEM_SERIES", series.to_string()),
        ];
        Ok(Self {
            base,
            initramfs,
            layers: vec![stage, sysroot.into()],
            environment: environment.map(|(name, value)| (name.into(), value)).into(),
            _scratch: scratch,
        })
    }
}
