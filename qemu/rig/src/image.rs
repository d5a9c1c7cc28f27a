// SPDX-License-Identifier: MIT OR Apache-2.0

//! Everything that a boot needs, built from the checkout.

use crate::cache::{self, Key};
use crate::kernel::{Base, default_series};
use crate::{
    Arch, Kernel, Means, NicKind, Route, Series, command, connectx, device, initramfs, modules,
    step,
};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const SCRATCH: &str = "/src/build/run";

fn libdir() -> String {
    format!("/usr/lib/{}", Arch::current().triplet())
}

fn guest_root() -> Result<PathBuf> {
    let root = std::env::var_os("PEERMEM_GUEST_ROOT");
    Ok(root.context("run this through qemu/enter")?.into())
}

/// The Cargo profile of the programs in the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    /// Quick to build, with debug assertions.
    Dev,
    /// For benchmarks.
    Release,
}

impl Build {
    /// Builds the workspace for the guests of a series, and returns the directory of its programs.
    pub fn programs(self, series: Series) -> Result<PathBuf> {
        let (profile, directory) = match self {
            Self::Dev => ("dev", "debug"),
            Self::Release => ("release", "release"),
        };
        let mut cargo = Command::new("cargo");
        cargo.args([
            "build",
            "--profile",
            profile,
            "--lib",
            "--bins",
            "--examples",
        ]);
        if self == Self::Release {
            // They take minutes to optimise, and never run so.
            cargo.args(["--workspace", "--exclude=peermem-guest-tests"]);
        }
        let mut out = PathBuf::from("/src/build/cargo");
        if let Some(target) = Arch::current().cross_target() {
            cargo.args(["--target", target]);
            out.push(target);
        }
        if series == Series::Linux6_12Pages16k {
            cargo.arg("--features=peermem-guest-tests/pages-16k");
        }
        step::run("Building the programs", &mut cargo)?;
        Ok(out.join(directory))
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

/// A tree with libibverbs' patched soft-RoCE provider in the place of Debian's.
fn rxe_provider() -> Result<PathBuf> {
    let script = "packaging/build-rxe-provider";
    let libibverbs = step::capture(command!("dpkg-query", "--show", "libibverbs1"))?;
    let key = Key::default().value(libibverbs).contents(script)?;
    cache::entry("rxe-provider", key.contents("patches/rdma-core")?, |out| {
        let providers = format!("{}{}/libibverbs", out.display(), libdir());
        step::run(
            "Building the soft-RoCE provider",
            command!(script, providers),
        )
    })
}

/// The layer that completes a root whose packages were only unpacked.
fn furnishings(root: &Path) -> Result<PathBuf> {
    let script = "qemu/steps/furnish-guest";
    let key = Key::default().value(root).contents(script)?;
    cache::entry("furnishings", key, |out| {
        step::run("Furnishing the guest's root", command!(script, root, out))
    })
}

/// A kernel with its modules, and the files of the guest.
pub struct Image {
    pub(crate) base: Base,
    pub(crate) initramfs: PathBuf,
    pub(crate) route: Route,
    /// The library with the model, if the NIC is a ConnectX.
    pub(crate) connectx: Option<PathBuf>,
    kernel: Kernel,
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
        let base = Base::obtain(series, kernel)?;
        let programs = build.programs(series)?;
        let scratch = scratch_directory()?;

        let stage = scratch.path().join("stage");
        modules::install(kernel, &base, &stage)?;

        step::capture(
            command!("packaging/install", &programs, "userspace")
                .env("DESTDIR", &stage)
                .envs([("PREFIX", "/usr"), ("LIBDIR", &libdir())]),
        )?;

        let mut layers = vec![stage];
        if Arch::current() == Arch::Arm64 {
            layers.push(furnishings(&guest_root()?)?);
        }
        layers.push(guest_root()?);
        Self::assemble(base, kernel, &programs, layers, scratch)
    }

    /// A Debian tree below the checkout, with its own kernel and modules, which are of `series`.
    pub fn of_tree(series: Series, root: &Path) -> Result<Self> {
        let root = root
            .canonicalize()
            .with_context(|| root.display().to_string())?;
        let base = Base::installed(series, &root)?;
        let programs = Build::Dev.programs(series)?;
        Self::assemble(
            base,
            Kernel::Stock,
            &programs,
            vec![root],
            scratch_directory()?,
        )
    }

    fn assemble(
        base: Base,
        kernel: Kernel,
        programs: &Path,
        layers: Vec<PathBuf>,
        scratch: TempDir,
    ) -> Result<Self> {
        let initramfs = scratch.path().join("initramfs");
        initramfs::pack(
            &base,
            &guest_root()?,
            &programs.join("peermem-init"),
            &initramfs,
        )?;
        let environment = [
            ("PATH", format!("/usr/sbin:/usr/bin:{}", programs.display())),
            ("HOME", "/root".into()),
            ("TERM", std::env::var("TERM").unwrap_or_default()),
            ("PEERMEM_BDF", device::BAR.bdf.into()),
            ("PEERMEM_BUILD", programs.display().to_string()),
            ("PEERMEM_KERNEL", kernel.to_string()),
            ("PEERMEM_SERIES", base.series.to_string()),
        ];
        Ok(Self {
            base,
            initramfs,
            route: Route::Peer,
            connectx: None,
            kernel,
            layers,
            environment: environment.map(|(name, value)| (name.into(), value)).into(),
            _scratch: scratch,
        })
    }

    /// Gives the guests this NIC with this route, instead of soft-RoCE with the peer route.
    pub fn with_nic(mut self, nic: NicKind, route: Route) -> Result<Self> {
        self.route = route;
        match nic {
            NicKind::Rxe => self.with_soft_roce(route),
            NicKind::ConnectX => self.with_connectx(route),
        }
    }

    pub(crate) fn nic(&self) -> NicKind {
        self.connectx
            .as_ref()
            .map_or(NicKind::Rxe, |_| NicKind::ConnectX)
    }

    /// The word for the kernel's command line that takes the peer route from a driver that has it.
    pub(crate) fn route_argument(&self) -> Option<&'static str> {
        let has_patched_mlx5 =
            self.kernel != Kernel::Stock && self.base.series.has(Means::PeerMlx5);
        match (self.route, self.nic()) {
            (Route::Peer, _) => None,
            (Route::DmaBuf, NicKind::Rxe) => Some("rdma_rxe.peer_memory=0"),
            (Route::DmaBuf, NicKind::ConnectX) => {
                has_patched_mlx5.then_some("mlx5_ib.peer_memory=0")
            }
        }
    }

    fn with_connectx(mut self, route: Route) -> Result<Self> {
        let series = self.base.series;
        ensure!(
            series.has(Means::ConnectXModel),
            "the rig has the emulated ConnectX only for amd64"
        );
        ensure!(
            route == Route::DmaBuf || series.has(Means::PeerMlx5) && self.kernel != Kernel::Stock,
            "the peer route needs the patches for mlx5, which the {} kernel of Linux {series} lacks; \
             use the dma-buf route, or the distro kernel of 7.3 or 6.12",
            self.kernel
        );
        self.connectx = Some(connectx::build(series)?);
        Ok(self)
    }

    fn with_soft_roce(mut self, route: Route) -> Result<Self> {
        if route == Route::DmaBuf {
            let (series, means) = (self.base.series, Means::DmabufRxe);
            ensure!(
                series.has(means) && self.kernel != Kernel::Stock,
                "the dma-buf route needs {means}, which the {} kernel of Linux {series} lacks; \
                 use the distro or debug kernel of 7.3 for amd64",
                self.kernel
            );
            self.layers.insert(0, rxe_provider()?);
            // Soft-RoCE maps a BAR for itself there, and KASAN shadows that mapping too.
            self.base.memory_mib += if self.kernel == Kernel::Debug {
                1280
            } else {
                0
            };
        }
        Ok(self)
    }
}
