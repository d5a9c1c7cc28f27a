// SPDX-License-Identifier: MIT OR Apache-2.0

//! Fetches and builds the kernels.

use crate::cache::{self, Key};
use crate::{Kernel, command, step};
use anyhow::Result;
use std::fs;
use std::path::{Path, PathBuf};

const SERIES: &str = "7.3";
const TOOLCHAIN: [&str; 7] = [
    "bindgen", "binutils", "clang", "gcc", "lld", "pahole", "rustc",
];

/// A built kernel, without any module of ours.
pub struct Base {
    /// Names build directories. The stock and distro kernels share theirs.
    pub name: &'static str,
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

fn fetch() -> Result<PathBuf> {
    let script = "qemu/steps/fetch-kernel";
    let version = std::env::var("PEERMEM_KERNEL_VERSION").unwrap_or_default();
    let key = Key::default().contents(script)?.value((SERIES, &version));
    cache::entry("linux", key, |out| {
        step::run(
            "Downloading Debian's kernel",
            command!(script, out, SERIES, &version),
        )
    })
}

/// The inputs of anything compiled from the kernel's source.
fn compiled_from(linux: &Path) -> Result<Key> {
    let versions = step::capture(command!("dpkg-query", "--show").args(TOOLCHAIN))?;
    Ok(Key::default().value((linux, versions)))
}

fn debian(linux: &Path) -> Result<Base> {
    let script = "packaging/prepare-kernel";
    let release = read_line(&linux.join("release"))?;
    let source = linux.join("source");
    let headers = linux.join(format!("debian/usr/src/linux-headers-{release}"));
    let prepared = cache::entry("stock", compiled_from(linux)?.contents(script)?, |out| {
        step::run(
            "Generating the Rust metadata of Debian's kernel (about 3 minutes)",
            command!(script, &source, headers, &release, out.join("build")),
        )
    })?;
    let modules = linux.join("debian/usr/lib/modules").join(&release);
    Ok(Base {
        name: "debian",
        release,
        image: modules.join("vmlinuz.unsigned"),
        modules,
        source,
        kdir: prepared.join("build"),
        make_arguments: &[],
        memory_mib: 2048,
    })
}

fn debug(linux: &Path) -> Result<Base> {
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
        name: "debug",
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
    pub fn obtain(kernel: Kernel) -> Result<Self> {
        let linux = fetch()?;
        match kernel {
            Kernel::Distro | Kernel::Stock => debian(&linux),
            Kernel::Debug => debug(&linux),
        }
    }
}
