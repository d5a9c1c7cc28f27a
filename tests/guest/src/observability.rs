// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tracepoints, fdinfo and counters.

use crate::support::*;
use anyhow::Result;
use peermem::{Access, Control, Handle, Reason, Request, Rights, sys};
use peermem_harness::{device::BAR, guest_test};
use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd};

#[guest_test(kernels = [Distro])]
fn tracepoints_follow_a_region() -> Result<()> {
    let (nic, trace) = (Nic::open()?, Trace::start("peermem:*")?);
    let region = Memory::create(Kind::Host, 4 * PAGE, Default::default())?;
    let id = region.id();
    let mr = region.map()?.register(
        &nic.domain,
        Request::new(Access::READ_WRITE).range(PAGE, 2 * PAGE),
    )?;
    region.revoke()?;
    region.revoke()?;
    drop((mr, region));
    wait_until_idle()?;
    assert_eq!(
        trace.events()?,
        [
            format!(
                "peermem_register: id={id} route=peer offset={PAGE} length={}",
                2 * PAGE
            ),
            format!(
                "peermem_revoke: id={id} reason={}",
                Reason::Requested.to_raw()
            ),
            format!("peermem_release: id={id}"),
        ]
    );
    Ok(())
}

fn fdinfo(handle: &Handle) -> Result<BTreeMap<String, String>> {
    let text = read_text(format!("/proc/self/fdinfo/{}", handle.as_fd().as_raw_fd()))?;
    let fields = text
        .lines()
        .filter_map(|line| line.strip_prefix("peermem-")?.split_once(":\t"));
    Ok(fields
        .map(|(key, value)| (key.into(), value.into()))
        .collect())
}

#[guest_test]
fn fdinfo_describes_the_handle() -> Result<()> {
    let (nic, region) = (
        Nic::open()?,
        Memory::create(Kind::Host, PAGE, Default::default())?,
    );
    let _users = (
        region.map()?.register(&nic.domain, Access::READ_WRITE)?,
        region.export()?,
    );
    let lent = region.lend(Rights::READ)?;
    region.revoke()?;
    let fields = fdinfo(&lent)?;
    for (key, value) in [
        ("id", region.id() as u32),
        ("source", sys::PEERMEM_SOURCE_HOST),
        ("state", sys::PEERMEM_STATE_REVOKED),
        ("reason", sys::PEERMEM_REASON_REQUESTED),
        ("rights", sys::PEERMEM_RIGHT_READ),
        ("length", PAGE as u32),
        ("mrs", 1),
        ("dmabufs", 1),
    ] {
        assert_eq!(fields[key], value.to_string(), "{key}");
    }
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn physical_addresses_are_for_administrators() -> Result<()> {
    let memory = Memory::on(Kind::Bar, BAR, PAGE as u64, PAGE)?;
    let shown = || {
        let listed = Control::open()?.regions()?[0].physical;
        anyhow::Ok((
            memory.region().info()?.physical,
            listed,
            fdinfo(memory.region())?.remove("physical"),
        ))
    };
    let address = pci::resource(BAR, pci::MEMORY_BAR)?.start + PAGE as u64;
    assert_eq!(
        shown()?,
        (Some(address), Some(address), Some(format!("{address:#x}")))
    );
    without_capability(CAP_SYS_ADMIN, || {
        assert_eq!(shown()?, (None, None, None));
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWUSER)?;
        assert_eq!(
            shown()?,
            (None, None, None),
            "a user namespace's root is no administrator"
        );
        Ok(())
    })
}

fn counters_follow_what_happens(kind: Kind) -> Result<()> {
    let (nic, control) = (Nic::open()?, Control::open()?);
    let start = control.module()?;
    let counters = || {
        let now = control.module()?;
        let totals = [
            now.total_registrations - start.total_registrations,
            now.total_refusals - start.total_refusals,
            now.total_revocations - start.total_revocations,
        ];
        anyhow::Ok((
            [now.regions, now.mrs, now.mappings, now.dmabufs],
            [now.cma_bytes, now.host_bytes],
            totals,
        ))
    };
    let (first, host) = (Memory::new(kind, 2 * PAGE)?, Memory::new(Kind::Host, PAGE)?);
    let access = peermem_verbs::Access::READ_WRITE;
    let _users = (nic.register(&first.map, access)?, host.region().export()?);
    let page = PAGE as u64;
    let bytes = if kind == Kind::Cma {
        [2 * page, page]
    } else {
        [0, 3 * page]
    };
    assert_eq!(counters()?, ([2, 1, 1, 1], bytes, [1, 0, 0]));

    first.region().revoke()?;
    nic.refusal(&first.map, access)?;
    let ([regions, mrs, _, dmabufs], bytes, totals) = counters()?;
    assert_eq!(
        ([regions, mrs, dmabufs], bytes, totals),
        ([2, 1, 1], [0, page], [1, 1, 1])
    );
    Ok(())
}
for_kinds!(counters_follow_what_happens: Cma, Host);
