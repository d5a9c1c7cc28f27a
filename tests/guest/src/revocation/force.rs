// SPDX-License-Identifier: MIT OR Apache-2.0

//! A forced revoke stops all that it can in spite of pinned dma-bufs, and ends with the last one.

use super::LENGTH;
use crate::edu::{Driver, EduMr, Importer, errno_of, physical_address, read_physical};
use crate::support::cli::Names;
use crate::support::raw::{force_revoke, force_revoke_id, force_unpublish};
use crate::support::*;
use anyhow::{Context, Result};
use itertools::Itertools;
use nix::errno::Errno;
use peermem::{Cause, Control, Log, Options, Permissions, Reason, Refusal, Region, Rights, What};
use peermem_harness::guest_test;
use peermem_verbs::Access;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

const NAME: &str = "forced";

/// Checks what a forced revoke reports as left: pinned dma-bufs, and devices' mappings of them.
#[track_caller]
fn assert_left(left: Option<Refusal>, dmabufs: u64, mappings: u64) {
    let left = left.expect("it reported that nothing is left");
    assert_eq!(
        (left.cause, left.asked, left.limit),
        (Cause::Pinned, dmabufs, mappings)
    );
}

fn revocations() -> Result<u64> {
    Ok(Control::open()?.module()?.total_revocations)
}

fn host_region() -> Result<Region> {
    Memory::create(Kind::Host, LENGTH, Options::default())
}

fn stops_all_but_pinning_importers(kind: Kind) -> Result<()> {
    let (driver, memory) = (Driver::load()?, Memory::new(kind, LENGTH)?);
    let (region, physical) = (memory.region(), physical_address(&memory)?);
    let (plain, pinned) = (region.export()?, region.export_pinned()?);
    let import = |importer, dmabuf| driver.edu().import(importer, dmabuf, 0, LENGTH);
    let pinning = import(Importer::Pinned, &pinned)?;
    let revocable = [
        import(Importer::Dynamic, &plain)?,
        import(Importer::Dynamic, &pinned)?,
        driver.edu().register(peermem::Route::Peer, &memory)?,
    ];
    let maps = [
        Mmap::shared(&plain, 0, LENGTH)?,
        Mmap::shared(&pinned, 0, LENGTH)?,
        Mmap::shared(region, 0, LENGTH)?,
    ];
    maps.iter().for_each(|map| map.write(0, &[1; LENGTH]));
    let (before, free) = (revocations()?, free_cma()?);

    assert_left(force_revoke(region)?, 1, 1);
    revocable.iter().for_each(EduMr::assert_revoked);
    maps.iter().for_each(Mmap::assert_raises_sigbus);
    memory.map.assert_raises_sigbus();

    // Nobody new is admitted.
    for (importer, dmabuf) in [
        (Importer::Dynamic, &plain),
        (Importer::Dynamic, &pinned),
        (Importer::Pinned, &pinned),
    ] {
        assert_eq!(errno_of(import(importer, dmabuf)), Errno::ENODEV);
        let map = Mmap::shared(dmabuf, 0, PAGE);
        assert_eq!(map.err(), Some(Errno::EKEYREVOKED));
    }
    let mr = driver.edu().register(peermem::Route::Peer, &memory);
    crate::edu::assert_refused(mr, Errno::EFAULT, Cause::Revoked);
    refused(region.export(), Errno::EKEYREVOKED, Cause::Revoked);
    refused(region.export_pinned(), Errno::EKEYREVOKED, Cause::Revoked);
    let map = Mmap::shared(region, 0, PAGE);
    assert_eq!(map.err(), Some(Errno::EKEYREVOKED));
    assert_errno(memory.file.read_at(&mut [0], 0), Errno::EKEYREVOKED);

    // The pinning importer still has the memory, so nobody else may get it.
    let neighbour = Memory::new(kind, 4 * MIB)?;
    let bytes = pattern(1, 256);
    pinning.write(0, &bytes)?;
    assert_bytes(&read_physical(physical, bytes.len())?, &bytes);
    assert_bytes(&neighbour.contents()?, &vec![0; 4 * MIB]);
    drop(neighbour);
    wait_until("only its memory is held", || {
        Ok((ram_bytes()?, free_cma()?) == (LENGTH, free))
    })?;

    // A driver can use a dma-buf without attaching, so each holder of the file counts.
    drop((pinning, revocable));
    assert_left(force_revoke(region)?, 1, 0);
    drop(pinned);
    refused(region.revoke(), Errno::EBUSY, Cause::Pinned);
    assert_revoking(region, Reason::Requested)?;
    assert_eq!((ram_bytes()?, revocations()?), (LENGTH, before));

    drop(maps);
    assert_revoked_soon(region, Reason::Requested)?;
    assert_eq!((ram_bytes()?, revocations()?), (0, before + 1));
    assert_eq!(force_revoke(region)?, None);
    Ok(region.revoke()?)
}
for_kinds!(stops_all_but_pinning_importers: Cma, Host; without_peer_rxe);

#[guest_test(nics = [Rxe, ConnectX], both_routes)]
fn each_ioctl_cuts_the_peer_off() -> Result<()> {
    let (nic, control, _names) = (Nic::open()?, Control::open()?, Names);
    type Force<'a> = &'a dyn Fn(&Region) -> peermem::Result<Option<Refusal>>;
    let ways: [(Force, Reason); 3] = [
        (&|region| force_revoke(region), Reason::Requested),
        (&|it| force_revoke_id(&control, it.id()), Reason::Requested),
        (&|_| force_unpublish(&control, NAME), Reason::Unpublished),
    ];
    for (force, reason) in ways {
        let memory = Memory::new(Kind::Host, LENGTH)?;
        let region = memory.region();
        region.publish(NAME, Permissions::default())?;
        let [first, second] = [region.export_pinned()?, region.export_pinned()?];
        let mr = nic.register(&memory.map, Access::READ_WRITE)?;
        let mut traffic = Traffic::start(&nic, mr.remote(0), LENGTH)?;
        let unforced = || [control.revoke_id(region.id()), region.revoke()];
        let before = revocations()?;

        for result in unforced().into_iter().chain([control.unpublish(NAME)]) {
            assert_eq!(refused(result, Errno::EBUSY, Cause::Pinned).asked, 2);
        }
        assert_live(region)?;
        traffic.assert_flowing()?;

        assert_left(force(region)?, 2, 0);
        nic.assert_dead(mr.remote(0));
        traffic.assert_cut_off()?;
        let node = Path::new("/dev/peermem-forced");
        assert_eq!(node.exists(), reason != Reason::Unpublished);

        drop(first);
        for result in unforced() {
            assert_eq!(refused(result, Errno::EBUSY, Cause::Pinned).asked, 1);
        }
        assert_revoking(region, reason)?;
        assert!(control.next_event(Log::Revocations, before)?.is_none());

        drop(second);
        assert_revoked_soon(region, reason)?;
        let event = control.next_event(Log::Revocations, before)?;
        let event = event.context("nothing was logged")?;
        assert_eq!(
            (event.id, event.what, event.name.as_deref()),
            (Some(region.id()), What::Revoked(reason), Some(NAME))
        );
        if node.exists() {
            control.unpublish(NAME)?;
        }
        assert_eq!(revocations()?, before + 1);
    }
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn is_an_ordinary_revoke_without_pinned_dmabufs() -> Result<()> {
    let (region, foreign) = (
        Memory::new(Kind::Bar, PAGE)?,
        Memory::new(Kind::Sysfs, PAGE)?,
    );
    let (_dmabuf, adopted) = (region.region().export()?, foreign.adopt()?);
    for handle in [&**region.region(), &*adopted] {
        assert_eq!(force_revoke(handle)?, None);
        assert_revoked(handle, Reason::Requested)?;
    }
    region.map.assert_raises_sigbus();
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn needs_the_same_rights() -> Result<()> {
    let (control, region, _names) = (Control::open()?, host_region()?, Names);
    region.publish(NAME, Permissions::default())?;
    let lent = region.lend(Rights::READ | Rights::WRITE)?;
    refused(force_revoke(&lent), Errno::EACCES, Cause::NoRight);
    without_capability(CAP_SYS_ADMIN, || {
        let by_id = force_revoke_id(&control, region.id());
        for result in [by_id, force_unpublish(&control, NAME)] {
            refused(result, Errno::EPERM, Cause::NoCapability);
        }
        Ok(())
    })?;
    assert_live(&region)
}

#[guest_test(without_peer_rxe)]
fn pinned_memory_stays_charged_to_its_creator() -> Result<()> {
    const SIZE: usize = 8 * MIB;
    let (cgroup, _quota) = (Cgroup::new()?, Parameter::set("host_quota_mib", "8")?);
    let create = || Control::open()?.create_host(SIZE as u64, Options::default());
    let member = Child::spawn(|parent| {
        cgroup.join()?;
        as_user(MEMBER, || {
            let region = create()?;
            let pinned = region.export_pinned()?;
            parent.send(region.id())?;
            parent.wait()?;
            refused(create(), Errno::EDQUOT, Cause::HostQuota);
            drop(pinned);
            assert_revoked_soon(&region, Reason::Requested)?;
            Ok(create().map(drop)?)
        })
    })?;
    let id = member.channel.receive()?;
    assert_left(force_revoke_id(&Control::open()?, id)?, 1, 0);
    assert!(cgroup.charged()? >= SIZE);
    member.channel.notify()?;
    member.join()?;
    wait_until("the charge is lifted", || Ok(cgroup.charged()? < SIZE / 2))
}

/// All that can hold a region with a pinned export.
struct Holders {
    region: Option<Region>,
    dmabuf: Option<OwnedFd>,
    map: Option<Mmap>,
    mr: Option<EduMr>,
    id: u64,
    forced: bool,
}

const STEPS: [fn(&mut Holders); 5] = [
    |holders| holders.region = None,
    |holders| holders.dmabuf = None,
    |holders| holders.map = None,
    |holders| holders.mr = None,
    Holders::force,
];

impl Holders {
    fn new(driver: &Driver) -> Result<Self> {
        let region = host_region()?;
        let dmabuf = region.export_pinned()?;
        Ok(Self {
            map: Some(Mmap::shared(&dmabuf, 0, LENGTH)?),
            mr: Some(driver.edu().import(Importer::Pinned, &dmabuf, 0, LENGTH)?),
            id: region.id(),
            dmabuf: Some(dmabuf),
            region: Some(region),
            forced: false,
        })
    }

    fn is_pinned(&self) -> bool {
        self.dmabuf.is_some() || self.map.is_some() || self.mr.is_some()
    }

    fn force(&mut self) {
        let result = force_revoke_id(&Control::open().expect("the control device"), self.id);
        match result {
            Ok(left) if self.is_pinned() => assert_left(left, 1, self.mr.is_some().into()),
            Ok(left) => assert_eq!((left, self.region.is_some()), (None, true)),
            gone => {
                assert!(!self.is_pinned() && self.region.is_none());
                refused(gone, Errno::ENOENT, Cause::NotFound);
            }
        }
        self.forced = true;
    }

    fn check(&self) -> Result<()> {
        let allocated = self.is_pinned() || self.region.is_some() && !self.forced;
        assert_eq!(ram_bytes()?, if allocated { LENGTH } else { 0 });
        if let Some(map) = &self.map {
            assert_eq!(map.store_signal(0).is_some(), self.forced);
        }
        self.mr.iter().try_for_each(|mr| mr.layout().map(drop))?;
        match &self.region {
            None => Ok(()),
            Some(region) if !self.forced => assert_live(region),
            Some(region) if self.is_pinned() => assert_revoking(region, Reason::Requested),
            Some(region) => assert_revoked(region, Reason::Requested),
        }
    }
}

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn every_order_of_letting_go_is_safe() -> Result<()> {
    let driver = Driver::load()?;
    for order in STEPS.iter().permutations(STEPS.len()) {
        let mut holders = Holders::new(&driver)?;
        for step in order {
            step(&mut holders);
            holders.check()?;
        }
        wait_until_idle()?;
    }
    Ok(())
}

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn killing_the_pinning_process_ends_it() -> Result<()> {
    let (driver, region) = (Driver::load()?, host_region()?);
    let child = Child::spawn(|parent| {
        let dmabuf = region.export_pinned()?;
        let mr = driver.edu().import(Importer::Pinned, dmabuf, 0, LENGTH)?;
        parent.notify()?;
        loop {
            mr.write(0, b"in flight")?;
        }
    })?;
    child.channel.wait()?;
    assert_left(force_revoke(&region)?, 1, 1);
    child.kill()?;
    assert_revoked_soon(&region, Reason::Requested)?;
    assert_eq!(ram_bytes()?, 0);
    Ok(())
}

/// Whichever comes last must finish the revocation, and only once.
#[guest_test(kernels = [Distro, Stock, Debug], seconds = 300, without_peer_rxe)]
fn races_with_the_release() -> Result<()> {
    Duel::repeat(500, |duel| {
        let memory = Memory::new(Kind::Host, PAGE)?;
        let (region, before) = (memory.region(), revocations()?);
        let pinned = region.export_pinned()?;
        let ((), left) = duel.run(|| drop(pinned), || force_revoke(region));
        let released_first = left?.is_none();
        if released_first {
            assert_revoked(region, Reason::Requested)?;
        }
        assert_revoked_soon(region, Reason::Requested)?;
        memory.map.assert_raises_sigbus();
        assert_eq!((ram_bytes()?, revocations()?), (0, before + 1));
        Ok(released_first)
    })
}
