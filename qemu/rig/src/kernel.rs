// SPDX-License-Identifier: MIT OR Apache-2.0

//! Fetches and builds the kernels.

use crate::cache::{self, Key};
use crate::{Arch, Kernel, Series, command, step};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// How `fetch-kernel` says that Debian does not have a kernel.
const NOT_IN_SUITE: i32 = 3;
const MEMORY_MIB: u32 = 2048;
const TOOLCHAIN: [&str; 7] = [
    "bindgen", "binutils", "clang", "gcc", "lld", "pahole", "rustc",
];

/// A built kernel, without any module of ours.
pub struct Base {
    /// Names build directories. The stock and distro kernels share theirs.
    pub name: String,
    /// The series of Linux.
    pub series: Series,
    /// What `uname -r` prints.
    pub release: String,
    /// The bootable image.
    pub image: PathBuf,
    /// The directory that holds `kernel/`, the tree of its own modules.
    pub modules: PathBuf,
    /// The unpatched source.
    pub source: PathBuf,
    /// The directory that external modules build against.
    pub kdir: PathBuf,
    /// What `make` needs to pick the kernel's compiler.
    pub make_arguments: &'static [&'static str],
    /// The RAM of its guests.
    pub memory_mib: u32,
}

fn read_line(path: &Path) -> Result<String> {
    Ok(fs::read_to_string(path)?.trim().into())
}

/// The Debian suite that has a series.
fn suite(series: Series) -> String {
    match series {
        Series::Linux6_1 => "bookworm".into(),
        Series::Linux6_12 | Series::Linux6_12Pages16k => "trixie".into(),
        Series::Linux7_3 | Series::Linux7_3Realtime | Series::Linux7_3As7_0 => {
            env::var("PEERMEM_BACKPORTS").unwrap_or("trixie-backports".into())
        }
    }
}

/// The point release of `series` that the user asks for, if any.
fn pinned_version(series: Series) -> Option<String> {
    let version = env::var("PEERMEM_KERNEL_VERSION").ok()?;
    version
        .starts_with(&format!("{}.", series.version()))
        .then_some(version)
}

/// Debian's name for the build of a series.
fn flavour(series: Series) -> String {
    match series {
        Series::Linux6_12Pages16k => "arm64-16k".into(),
        Series::Linux7_3Realtime => "rt-amd64".into(),
        _ => Arch::current().to_string(),
    }
}

/// Tells a series from the others in the names of directories.
fn full_name(series: Series) -> String {
    match flavour(series).as_str() {
        "amd64" => series.version().to_string(),
        flavour => format!("{}-{flavour}", series.version()),
    }
}

fn fetch(series: Series) -> Result<PathBuf> {
    let script = "qemu/steps/fetch-kernel";
    let version = pinned_version(series).unwrap_or_default();
    let arguments = [
        suite(series),
        series.version().to_string(),
        flavour(series),
        version,
    ];
    let key = Key::default().contents(script)?.value(&arguments);
    let name = full_name(series);
    cache::entry(&format!("linux-{name}"), key, |out| {
        step::run(
            &format!("Downloading Debian's Linux {name}"),
            command!(script, out).args(&arguments),
        )
    })
}

/// The series to use when the user names none: 7.3, or 6.12 on arm64 and once Debian has dropped 7.3.
pub fn default_series() -> Result<Series> {
    let (newest, stable) = (Series::Linux7_3, Series::Linux6_12);
    if let Ok(version) = env::var("PEERMEM_KERNEL_VERSION") {
        let mut all = Arch::current().series().iter().copied();
        return all
            .find(|&series| pinned_version(series).is_some())
            .with_context(|| {
                format!("PEERMEM_KERNEL_VERSION={version} is of no series that the rig has")
            });
    }
    if Arch::current() == Arch::Arm64 {
        return Ok(stable);
    }
    match fetch(newest) {
        Ok(_) => Ok(newest),
        Err(error) if step::exit_code(&error) == Some(NOT_IN_SUITE) => {
            let suite = suite(newest);
            eprintln!("Debian's {suite} no longer has Linux {newest}: going on with {stable}.");
            Ok(stable)
        }
        Err(error) => Err(error),
    }
}

/// The inputs of anything compiled from the kernel's source.
fn compiled_from(linux: &Path) -> Result<Key> {
    let versions = step::capture(command!("dpkg-query", "--show").args(TOOLCHAIN))?;
    Ok(Key::default().value((linux, versions)))
}

fn debian(series: Series, linux: &Path) -> Result<Base> {
    let release = read_line(&linux.join("release"))?;
    let kdir = linux.join("headers").canonicalize()?;
    Ok(Base {
        name: match full_name(series).as_str() {
            "7.3" => "debian".into(),
            name => format!("debian-{name}"),
        },
        series,
        release,
        image: linux.join("vmlinuz"),
        modules: linux.join("modules"),
        source: linux.join("source"),
        kdir,
        make_arguments: match Arch::current() {
            Arch::Amd64 => &[],
            Arch::Arm64 => &["ARCH=arm64", "CROSS_COMPILE=aarch64-linux-gnu-"],
        },
        memory_mib: MEMORY_MIB,
    })
}

fn debug(series: Series, linux: &Path) -> Result<Base> {
    let (script, config) = ("qemu/steps/build-debug", "/src/qemu/debug.config");
    let source = linux.join("source");
    let key = compiled_from(linux)?.contents(script)?.contents(config)?;
    let built = cache::entry("debug", key, |out| {
        step::run(
            "Building the debug kernel (about 30 minutes on 2 cores)",
            command!(script, out, &source, config),
        )
    })?;
    let kdir = built.join("build");
    let release = read_line(&kdir.join("include/config/kernel.release"))?;
    Ok(Base {
        name: "debug".into(),
        series,
        image: kdir.join("arch/x86/boot/bzImage"),
        modules: built.join("usr/lib/modules").join(&release),
        release,
        source,
        kdir,
        make_arguments: &["LLVM=1"],
        // KASAN takes 1 GiB to shadow a mapping of the 8 GiB BAR. With more than this, q35 would
        // put some RAM above 4 GiB.
        memory_mib: 2752,
    })
}

impl Base {
    /// Takes the kernel from the cache, or makes it.
    pub fn obtain(series: Series, kernel: Kernel) -> Result<Self> {
        let arch = Arch::current();
        ensure!(
            arch.series().contains(&series) && series.kernels().contains(&kernel),
            "the rig has no {kernel} kernel of Linux {series} for {arch}"
        );
        let linux = fetch(series)?;
        match kernel {
            Kernel::Distro | Kernel::Stock => debian(series, &linux),
            Kernel::Debug => debug(series, &linux),
        }
    }

    /// The kernel that was last installed in a Debian tree. Nothing is built for it.
    pub(crate) fn installed(series: Series, root: &Path) -> Result<Self> {
        let link = root.join("vmlinuz");
        let image = link
            .canonicalize()
            .with_context(|| format!("finding {}", link.display()))?;
        let name = image.to_string_lossy();
        let (_, release) = name
            .rsplit_once("/vmlinuz-")
            .context("a kernel is named after its release")?;
        let modules = root.join("usr/lib/modules").join(release);
        Ok(Self {
            name: "installed".into(),
            series,
            release: release.into(),
            source: modules.join("source"),
            kdir: modules.join("build"),
            modules,
            image,
            make_arguments: &[],
            memory_mib: MEMORY_MIB,
        })
    }
}
