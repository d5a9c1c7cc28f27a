// SPDX-License-Identifier: MIT OR Apache-2.0

//! Regions as dma-bufs: who may import them, the CPU's view, and their lifetime.

mod gpus;
mod pages;
mod vgem;
mod video;
mod vivid;
mod waiting;

use crate::edu::{Driver, EduMr, Importer, assert_refused, errno_of, revocable_importer};
use crate::support::*;
use anyhow::Result;
use itertools::Itertools;
use nix::errno::Errno;
use nix::kmod::{DeleteModuleFlags, delete_module};
use nix::sys::mman::{MapFlags, ProtFlags};
use peermem::{
    Access, BarRange, Cause, Control, Features, Options, Reason, Region, Request, Rights, Route,
};
use peermem_harness::{Kernel, device, guest_test, host, kernel};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

const LENGTH: usize = 64 * KIB;

for_kinds!(cpu_and_device_take_turns: Bar, Cma, Host; kernels = [Distro, Stock, Debug], without_peer_rxe);

/// A double buffer: the device fills one half while the CPU fills the other.
fn cpu_and_device_take_turns(kind: Kind) -> Result<()> {
    let driver = Driver::load()?;
    let memory = Memory::new(kind, 2 * PAGE)?;
    let dmabuf = memory.region().export()?;
    let map = Mmap::shared(&dmabuf, 0, 2 * PAGE)?;
    let mr = driver
        .edu()
        .import(Importer::Dynamic, &dmabuf, 0, 2 * PAGE)?;
    for (cpu_half, device_half) in [(0, PAGE), (PAGE, 0)] {
        let [from_cpu, from_device] = [(); 2].map(|()| pattern(fastrand::u64(..), PAGE));
        mr.write(device_half, &from_device)?;
        dmabuf_sync(&dmabuf, SYNC_START)?;
        assert_bytes(&map.read(device_half, PAGE), &from_device);
        map.write(cpu_half, &from_cpu);
        dmabuf_sync(&dmabuf, SYNC_END)?;
        assert_bytes(&mr.read(cpu_half, PAGE)?, &from_cpu);
        assert_bytes(&memory.read(cpu_half, PAGE)?, &from_cpu);
    }
    Ok(())
}

for_kinds!(revoke_ends_every_use: Bar, Cma, Host; kernels = [Distro, Stock, Debug], without_peer_rxe);

fn revoke_ends_every_use(kind: Kind) -> Result<()> {
    let driver = Driver::load()?;
    let memory = Memory::new(kind, 4 * MIB)?;
    let dmabufs = [memory.region().export()?, memory.region().export()?];
    let touched = Mmap::shared(&dmabufs[0], 0, 4 * MIB)?;
    let untouched = Mmap::shared(&dmabufs[1], PAGE as u64, PAGE)?;
    for offset in [0, 4 * MIB - 1] {
        assert_eq!(touched.store_signal(offset), None);
    }
    let import = |dmabuf| driver.edu().import(revocable_importer(), dmabuf, 0, LENGTH);
    let mrs = [import(&dmabufs[0])?, import(&dmabufs[1])?];
    assert_eq!(memory.region().info()?.dmabufs, 2);

    memory.region().revoke()?;
    touched.assert_raises_sigbus();
    untouched.assert_raises_sigbus();
    mrs.iter().for_each(EduMr::assert_revoked);
    // The open descriptors and dead MRs keep no memory.
    let module = Control::open()?.module()?;
    assert_eq!(
        (module.mappings, module.cma_bytes, module.host_bytes),
        (0, 0, 0)
    );

    assert_eq!(errno_of(import(&dmabufs[0])), Errno::ENODEV);
    assert_eq!(dmabuf_sync(&dmabufs[0], SYNC_START), Err(Errno::ENODEV));
    refused(memory.region().export(), Errno::EKEYREVOKED, Cause::Revoked);
    Ok(())
}

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn mapping_is_shared_and_in_bounds() -> Result<()> {
    let dmabuf = Memory::create(Kind::Host, LENGTH, Options::default())?.export()?;
    let private = Mmap::new(
        &dmabuf,
        0,
        PAGE,
        ProtFlags::PROT_READ,
        MapFlags::MAP_PRIVATE,
    );
    assert_eq!(private.err(), Some(Errno::EINVAL));
    assert_eq!(
        Mmap::shared(&dmabuf, PAGE as u64, LENGTH).err(),
        Some(Errno::EINVAL)
    );
    Ok(())
}

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn part_of_scattered_ranges_is_imported_in_order() -> Result<()> {
    let driver = Driver::load()?;
    let offsets = [9 * MIB, MIB, 5 * MIB].map(|offset| offset as u64);
    let ranges = offsets.map(|offset| BarRange::new(offset, PAGE as u64));
    let region = Control::open()?.create_bar(pci::bar(device::BAR), &ranges, Options::default())?;
    // From the middle of the second range to the middle of the third.
    let (start, in_second) = (PAGE as u64 + 2049, PAGE - 2049);
    let mr = driver
        .edu()
        .import(Importer::Dynamic, region.export()?, start, PAGE)?;
    let bytes = pattern(fastrand::u64(..), PAGE);
    mr.write(0, &bytes)?;
    assert_bytes(
        &host::read(device::BAR, offsets[1] + 2049, in_second)?,
        &bytes[..in_second],
    );
    assert_bytes(
        &host::read(device::BAR, offsets[2], 2049)?,
        &bytes[in_second..],
    );
    Ok(())
}

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn unfit_importers_are_refused() -> Result<()> {
    let driver = Driver::load()?;
    for kind in [Kind::Bar, Kind::Host] {
        let dmabuf = Memory::create(kind, LENGTH, Options::default())?.export()?;
        let import = |importer| driver.edu().import(importer, &dmabuf, 0, LENGTH);
        let (pinning, ram_only) = (Importer::Pinned, Importer::DynamicWithoutP2p);
        assert_refused(
            import(pinning),
            Errno::EOPNOTSUPP,
            Cause::ImporterNotRevocable,
        );
        if kind == Kind::Bar {
            assert_refused(import(ram_only), Errno::EOPNOTSUPP, Cause::ImporterNoP2p);
        } else {
            import(ram_only)?;
        }
    }
    Ok(())
}

for_kinds!(pinned_export_blocks_revoke: Cma, Host; kernels = [Distro, Stock, Debug], without_peer_rxe);

fn pinned_export_blocks_revoke(kind: Kind) -> Result<()> {
    let driver = Driver::load()?;
    let memory = Memory::new(kind, LENGTH)?;
    let region = memory.region();
    // The importer alone holds the dma-buf.
    let mr = driver
        .edu()
        .import(Importer::Pinned, region.export_pinned()?, 0, LENGTH)?;
    assert_eq!(
        refused(region.revoke(), Errno::EBUSY, Cause::Pinned).asked,
        1
    );
    assert!(region.is_live());
    mr.assert_reaches(kind, &memory, PAGE - 1)?;

    drop(mr);
    region.revoke()?;
    memory.map.assert_raises_sigbus();
    Ok(())
}

#[guest_test(kernels = [Distro, Stock, Debug])]
fn unsafe_exports_are_refused() -> Result<()> {
    let read_only = Memory::create(Kind::Host, PAGE, Options::default().read_only())?;
    refused(read_only.export(), Errno::EOPNOTSUPP, Cause::ExportReadOnly);

    let bar = Memory::create(Kind::Bar, PAGE, Options::default())?;
    refused(bar.export_pinned(), Errno::EOPNOTSUPP, Cause::PinnedBar);

    // A borrower can neither gain write access nor block the owner's revoke.
    let host = Memory::create(Kind::Host, PAGE, Options::default())?;
    refused(
        host.lend(Rights::READ)?.export(),
        Errno::EOPNOTSUPP,
        Cause::ExportReadOnly,
    );
    let lent = host.lend(Rights::READ | Rights::WRITE)?;
    refused(lent.export_pinned(), Errno::EACCES, Cause::NoRight);

    let (nic, foreign) = (Nic::open()?, Memory::new(Kind::VendorBar, PAGE)?);
    let request = Request::new(Access::READ_WRITE).route(Route::DmaBuf);
    let result = foreign.adopt()?.register(&nic.domain, request);
    refused(result, Errno::EOPNOTSUPP, Cause::Adopted);
    Ok(())
}

#[guest_test(kernels = [Distro, Stock, Debug])]
fn routes_are_reported() -> Result<()> {
    let patched = kernel() != Kernel::Stock;
    let features = Control::open()?.module()?.features;
    assert!(features.contains(Features::DMABUF_ROUTE));
    assert_eq!(features.contains(Features::PEER_ROUTE), patched);

    let nic = Nic::open()?;
    let mapping = Memory::create(Kind::Host, PAGE, Options::default())?.map()?;
    let result = mapping.register(&nic.domain, Access::READ_WRITE);
    if patched {
        assert_eq!(result?.route(), Route::Peer);
    } else {
        let error = result.expect_err("rxe has neither route");
        assert_eq!(error.route_errno(Route::Peer), Some(Errno::EFAULT as i32));
        assert_eq!(
            error.route_errno(Route::DmaBuf),
            Some(Errno::EOPNOTSUPP as i32)
        );
        for lack in ["no peer-memory ABI", "rxe0 cannot import a dma-buf"] {
            assert!(error.to_string().contains(lack), "{error}");
        }
    }
    Ok(())
}

/// All that can hold an exported region.
struct Holders {
    region: Option<Region>,
    dmabuf: Option<OwnedFd>,
    map: Option<Mmap>,
    mr: Option<EduMr>,
}

const STEPS: [fn(&mut Holders); 4] = [
    |holders| holders.region = None,
    |holders| holders.dmabuf = None,
    |holders| holders.map = None,
    |holders| holders.mr = None,
];

impl Holders {
    fn new(driver: &Driver) -> Result<Self> {
        let region = Memory::create(Kind::Host, LENGTH, Options::default())?;
        let (dmabuf, importer) = (region.export()?, revocable_importer());
        Ok(Self {
            map: Some(Mmap::shared(&dmabuf, 0, LENGTH)?),
            mr: Some(driver.edu().import(importer, &dmabuf, 0, LENGTH)?),
            dmabuf: Some(dmabuf),
            region: Some(region),
        })
    }

    /// Checks that those that are left still have the memory.
    fn assert_alive(&self) -> Result<()> {
        assert_eq!(ram_bytes()?, LENGTH);
        if let Some(map) = &self.map {
            assert_eq!(map.store_signal(0), None);
        }
        self.mr.iter().try_for_each(|mr| mr.layout().map(drop))?;
        Ok(())
    }
}

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn every_order_of_letting_go_is_safe() -> Result<()> {
    let driver = Driver::load()?;
    for order in STEPS.iter().permutations(STEPS.len()) {
        let mut holders = Holders::new(&driver)?;
        for step in order {
            holders.assert_alive()?;
            step(&mut holders);
        }
        wait_until_idle()?;
    }
    Ok(())
}

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn sigkill_after_any_steps_frees_everything() -> Result<()> {
    let driver = Driver::load()?;
    for steps in STEPS.iter().powerset() {
        let child = Child::spawn(|parent| {
            let mut holders = Holders::new(&driver)?;
            steps.iter().for_each(|step| step(&mut holders));
            let Some(mr) = &holders.mr else {
                return parent.notify_and_hang();
            };
            parent.notify()?;
            loop {
                mr.write(0, b"in flight")?;
            }
        })?;
        child.channel.wait()?;
        child.kill()?;
        wait_until_idle()?;
    }
    Ok(())
}

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn each_holder_keeps_the_module_loaded() -> Result<()> {
    let driver = Driver::load()?;
    for steps in STEPS.iter().combinations(STEPS.len() - 1) {
        let mut holders = Holders::new(&driver)?;
        steps.iter().for_each(|step| step(&mut holders));
        let result = delete_module(c"peermem", DeleteModuleFlags::O_NONBLOCK);
        assert_eq!(result, Err(Errno::EWOULDBLOCK));
    }
    Ok(())
}

/// An `O_PATH` descriptor puts off a dma-buf's release, but not the freeing of its file. The debug
/// kernel sees a use of that file.
#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn revoke_is_safe_when_only_a_path_is_left() -> Result<()> {
    let region = Memory::create(Kind::Host, PAGE, Options::default())?;
    let dmabuf = region.export()?;
    let mut options = File::options();
    let options = options.read(true).custom_flags(libc::O_PATH);
    let path = options.open(format!("/proc/self/fd/{}", dmabuf.as_raw_fd()))?;
    drop(dmabuf);
    // Each call waits for an RCU grace period, after which the file is freed.
    for _ in 0..3 {
        let command = libc::MEMBARRIER_CMD_GLOBAL;
        // SAFETY: the call takes no pointer.
        Errno::result(unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) })?;
    }
    assert_eq!(region.info()?.dmabufs, 1);
    region.revoke()?;
    assert_revoked(&region, Reason::Requested)?;
    drop(path);
    wait_until("it is released", || Ok(region.info()?.dmabufs == 0))
}
