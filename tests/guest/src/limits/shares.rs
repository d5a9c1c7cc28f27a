// SPDX-License-Identifier: MIT OR Apache-2.0

//! All ordinary users together get a bounded part of RAM and of CMA, within their cpuset.

use crate::support::cli::assert_says;
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::{EDQUOT, EPERM};
use peermem::{Cause, Control, Options, Region};
use peermem_harness::guest_test;

const M: u64 = MIB as u64;

fn create(control: &Control, kind: Kind, length: u64, options: Options) -> peermem::Result<Region> {
    match kind {
        Kind::Cma => control.create_cma(length, options),
        _ => control.create_host(length, options),
    }
}

fn users_share_a_part(kind: Kind) -> Result<()> {
    let (control, cma) = (Control::open()?, meminfo("CmaTotal:").unwrap_or(0));
    let (parameter, cause, total, usual) = match kind {
        Kind::Cma => ("cma_share_percent", Cause::CmaShare, cma, 50),
        _ => (
            "host_share_percent",
            Cause::HostShare,
            meminfo("MemTotal:")? - cma,
            25,
        ),
    };
    let create = |length| create(&control, kind, length, Options::default());
    let assert_left = |user, left: u64| {
        as_user(user, || {
            let refusal = refused(
                create((left + 1).next_multiple_of(PAGE as u64)),
                EDQUOT,
                cause,
            );
            assert_eq!(refusal.limit, left);
            assert_says(refusal, &[parameter]);
            Ok(())
        })
    };
    assert_left(MEMBER, total * usual / 100)?;

    let (_small, share) = (Parameter::set(parameter, "2")?, total * 2 / 100);
    let _roots = create((2 * share).next_multiple_of(M))?;
    let holder = Child::spawn(|parent| {
        log_in(MEMBER)?;
        let _region = create(4 * M)?;
        parent.notify_and_hang()
    })?;
    holder.channel.wait()?;
    assert_left(OUTSIDER, share - 4 * M)?;

    let raised = Parameter::set(parameter, "4")?;
    as_user(OUTSIDER, || {
        Ok(create(share.next_multiple_of(2 * M)).map(drop)?)
    })?;
    drop(raised);
    holder.kill()?;
    wait_until("the share is given back", || {
        Ok(control.module()?.regions == 1)
    })?;
    assert_left(OUTSIDER, share)
}
for_kinds!(users_share_a_part: Cma, Host; without_peer_rxe);

#[guest_test(needs = [Cma], without_peer_rxe)]
fn alignment_is_paid_for() -> Result<()> {
    let (control, total) = (Control::open()?, meminfo("CmaTotal:")?);
    let options = Options::default().align(32 * M);
    let create = || control.create_cma(PAGE as u64, options);
    let member = Child::spawn(|parent| {
        log_in(MEMBER)?;
        let held: Vec<_> = std::iter::from_fn(|| create().ok()).collect();
        assert!((1..=total / 2 / (32 * M)).contains(&(held.len() as u64)));
        assert!(refused(create(), EDQUOT, Cause::CmaShare).asked >= 32 * M);
        parent.notify_and_hang()
    })?;
    member.channel.wait()?;
    control.create_cma(total / 4, Options::default())?;
    Ok(())
}

#[guest_test(kernels = [Distro], machines = [Numa], without_peer_rxe)]
fn regions_obey_the_cpuset() -> Result<()> {
    let (control, cgroup) = (Control::open()?, Cgroup::new()?);
    for (kind, node) in itertools::iproduct!(Kind::available([Kind::Cma, Kind::Host]), [0, 1]) {
        cgroup.confine_to_node(node)?;
        in_child(|| {
            cgroup.join()?;
            let region = create(&control, kind, 5 * M, Options::default())?;
            assert_eq!(region.info()?.numa_node, Some(node), "{kind:?}");
            let elsewhere = create(&control, kind, M, Options::default().numa_node(1 - node));
            assert_says(
                refused(elsewhere, EPERM, Cause::NodeForbidden),
                &["cpuset.mems"],
            );
            // The other node would have the rest. The machine gives each one GiB.
            assert!(create(&control, kind, 1100 * M, Options::default()).is_err());
            Ok(())
        })?;
    }
    Ok(())
}
