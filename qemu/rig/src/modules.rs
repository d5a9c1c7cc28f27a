// SPDX-License-Identifier: MIT OR Apache-2.0

//! Builds the external modules, and lays out a `/usr/lib/modules` that has them and the kernel's.

use crate::cache::{self, Key};
use crate::kernel::Base;
use crate::{Arch, Kernel, Means, Series, command, step};
use anyhow::{Context, Result};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Holds the modules of one product without their debug information, which is slow to load.
const STRIPPED: &str = "stripped";

/// BTF takes seconds for each module, and no test reads it.
fn make_arguments(base: &Base) -> Result<Vec<String>> {
    let jobs = format!("-j{}", std::thread::available_parallelism()?);
    let ours = [&jobs, "CONFIG_DEBUG_INFO_BTF_MODULES="];
    let all = ours.iter().chain(base.make_arguments);
    Ok(all.map(|&argument| argument.into()).collect())
}

fn kbuild(base: &Base, source: &Path) -> Result<Command> {
    let mut make = Command::new("make");
    make.arg("-C")
        .arg(&base.kdir)
        .arg(format!("M={}", source.display()))
        .args(make_arguments(base)?);
    Ok(make)
}

fn strip_modules(product: &Path) -> Result<()> {
    let strip = format!("{}-strip", Arch::current().triplet());
    let stripped = product.join(STRIPPED);
    let _ = fs::remove_dir_all(&stripped);
    fs::create_dir(&stripped)?;
    for object in fs::read_to_string(product.join("modules.order"))?.lines() {
        let module = product.join(object).with_extension("ko");
        let copy = stripped.join(module.file_name().context("a module has a name")?);
        step::capture(command!(&strip, "--strip-debug", "-o", copy, module))?;
    }
    Ok(())
}

fn patched_rdma(base: &Base) -> Result<PathBuf> {
    let script = "packaging/build-rdma-modules";
    let patches = &format!("/src/patches/{}", base.series.version());
    let with_mlx5 = base.series.has(Means::PeerMlx5);
    let key = Key::default()
        .value(&base.kdir)
        .contents(script)?
        .contents(patches)?
        .value(with_mlx5);
    cache::entry(&format!("rdma-{}", base.name), key, |out| {
        step::run(
            "Building the patched RDMA modules (a few minutes)",
            Command::new(script)
                .args(with_mlx5.then_some("--mlx5"))
                .args([&base.source, &base.kdir, Path::new(patches), out])
                .args(base.make_arguments),
        )?;
        strip_modules(out)
    })
}

/// Debian leaves the CMA heap out.
fn cma_heap(base: &Base) -> Result<PathBuf> {
    cache::entry("cma-heap", Key::default().value(&base.kdir), |out| {
        fs::copy(
            base.source.join("drivers/dma-buf/heaps/cma_heap.c"),
            out.join("cma_heap.c"),
        )?;
        fs::write(out.join("Kbuild"), "obj-m := cma_heap.o\n")?;
        step::run("Building the CMA heap", &mut kbuild(base, out)?)?;
        strip_modules(out)
    })
}

/// It leaves soft-iWARP out too, which is a NIC that needs the connection manager.
fn soft_iwarp(base: &Base) -> Result<PathBuf> {
    cache::entry("siw", Key::default().value(&base.kdir), |out| {
        let source = base.source.join("drivers/infiniband/sw/siw/.");
        step::capture(command!("cp", "-R", source, out))?;
        let mut make = kbuild(base, out)?;
        step::run("Building soft-iWARP", make.arg("CONFIG_RDMA_SIW=m"))?;
        strip_modules(out)
    })
}

/// Builds a part of the checkout incrementally, in the directory below `build/` that `build` gets.
fn in_checkout(
    base: &Base,
    name: &str,
    key: Key,
    build: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let out = Path::new("/src/build").join(&base.name).join(name);
    cache::refresh(&out, &key.value(&base.kdir), || {
        build(&out)?;
        strip_modules(&out)
    })?;
    Ok(out)
}

fn peermem(base: &Base) -> Result<PathBuf> {
    // One module serves the patched kernel and the stock one, where its weak imports stay unbound.
    let config = fs::read_to_string(base.kdir.join(".config"))?;
    let peer_symvers = (config.contains("\nCONFIG_MODVERSIONS=y"))
        .then(|| patched_rdma(base).map(|rdma| rdma.join("Module.symvers")))
        .transpose()?;
    let key = Key::default()
        .value(&peer_symvers)
        .contents("Kbuild")?
        .contents("kmod")?
        .contents("uapi")?;
    let (name, hidden) = match base.series {
        Series::Linux7_3As7_0 => ("peermem-as-7.0", "ATTACH_REVOCABLE"),
        _ => ("peermem", ""),
    };
    in_checkout(base, name, key, |out| {
        step::run(
            "Building peermem",
            command!("packaging/build-module", &base.kdir, out)
                .args(make_arguments(base)?)
                .env("HIDDEN_PROBES", hidden)
                .env("PEER_SYMVERS", peer_symvers.unwrap_or_default()),
        )
    })
}

/// Without `rdma` they are built for the kernel's own RDMA modules.
fn test_modules(base: &Base, rdma: Option<&Path>) -> Result<PathBuf> {
    let source = "/src/tests/kmod";
    let name = if rdma.is_some() {
        "test-modules"
    } else {
        "test-modules-stock"
    };
    let key = Key::default().value(rdma).contents(source)?;
    in_checkout(base, name, key, |out| {
        step::capture(command!("packaging/link-tree", source, out, "."))?;
        step::run(
            &format!("Building {name}"),
            kbuild(base, out)?.args(rdma.map(|rdma| format!("RDMA={}", rdma.display()))),
        )
    })
}

/// Makes `root/usr/lib/modules/RELEASE` from links to the kernel's modules and copies of ours.
fn lay_out(base: &Base, modules: &[PathBuf], root: &Path) -> Result<PathBuf> {
    let tree = root.join("usr/lib/modules").join(&base.release);
    fs::create_dir_all(tree.join("updates"))?;
    symlink(base.modules.join("kernel"), tree.join("kernel"))?;
    for module in modules {
        let name = module.file_name().context("a module has a name")?;
        fs::copy(module, tree.join("updates").join(name))?;
    }
    Ok(tree)
}

/// `depmod` unpacks thousands of modules, so it runs again only when its answer can change.
fn index(base: &Base, modules: &[PathBuf]) -> Result<PathBuf> {
    let names: Vec<_> = modules.iter().map(|module| module.file_name()).collect();
    let mut key = Key::default().value((&base.kdir, names));
    for field in ["depends", "softdep", "alias"] {
        key = key.value(step::capture(
            command!("modinfo", "-F", field).args(modules),
        )?);
    }
    cache::entry("depmod", key, |out| {
        let root = tempfile::tempdir()?;
        let tree = lay_out(base, modules, root.path())?;
        for list in [
            "modules.order",
            "modules.builtin",
            "modules.builtin.modinfo",
        ] {
            fs::write(
                tree.join(list),
                fs::read(base.modules.join(list)).unwrap_or_default(),
            )?;
        }
        step::run(
            "Indexing the modules",
            command!(
                "depmod",
                "-b",
                root.path().join("usr"),
                "-o",
                out,
                &base.release
            ),
        )
    })
}

/// Builds the modules that are stale, and installs all of them below `root`.
pub fn install(kernel: Kernel, base: &Base, root: &Path) -> Result<()> {
    let rdma = (kernel != Kernel::Stock)
        .then(|| patched_rdma(base))
        .transpose()?;
    let mut products = vec![peermem(base)?, test_modules(base, rdma.as_deref())?];
    products.extend(rdma);
    if kernel != Kernel::Debug && base.series.has(Means::CmaHeap) {
        products.push(cma_heap(base)?);
    }
    if kernel == Kernel::Distro && base.series.has(Means::DmabufRxe) {
        products.push(soft_iwarp(base)?);
    }
    let mut modules = Vec::new();
    for product in products {
        modules.extend(cache::files_below(&product.join(STRIPPED))?);
    }

    let tree = lay_out(base, &modules, root)?;
    symlink(&base.kdir, tree.join("build"))?;
    let index = index(base, &modules)?
        .join("lib/modules")
        .join(&base.release);
    for file in cache::files_below(&index)? {
        symlink(&file, tree.join(file.strip_prefix(&index)?))?;
    }
    Ok(())
}
