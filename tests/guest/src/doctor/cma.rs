// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `doctor` says of the CMA areas and their holders.

use super::findings;
use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::Result;
use peermem_harness::guest_test;
use std::fs;

fn report(options: &str) -> Result<String> {
    Ok(findings(&cli::json(&format!("doctor{options}"))?, "cma"))
}

#[guest_test(machines = [Numa], kernels = [Distro], needs = [Cma])]
fn lists_each_area_with_its_option() -> Result<()> {
    let _names = Names;
    cli::text("create cam --cma 40M")?;
    let found = report("")?;
    assert_says(
        &found,
        &[
            "of 64 MiB is free) serves a plain --cma",
            "numa1 (64 MiB of 64 MiB is free) serves --cma with --numa-node 1",
        ],
    );
    assert!(
        !found.contains("128 MiB") && !found.contains("reserved (64 MiB of"),
        "{found}"
    );
    // The areas together have that much, and the default one has not.
    cli::fails("create more --cma 40M", &["no free run"])
}

/// No machine of the rig has these areas, so a saved sysfs stands for one.
#[guest_test(kernels = [Distro], needs = [Cma])]
fn tells_pools_from_areas_that_peermem_does_not_use() -> Result<()> {
    const POOLS: &str = "firmware/devicetree/base/reserved-memory";
    let add = |path: &str| fs::create_dir_all(format!("/tmp/areas/{path}"));
    let report = || report(" --sysfs /tmp/areas");
    assert_says(report()?, &["of 512 MiB is free in all areas together"]);

    for area in ["hugetlb0", "video@40000000"] {
        add(&format!("kernel/mm/cma/{area}"))?;
    }
    add(&format!("{POOLS}/video@40000000"))?;
    assert_says(
        report()?,
        &[
            "hugetlb0 is not one that peermem uses",
            "--cma-area video@40000000",
            "warning: there is no default area",
        ],
    );

    add("kernel/mm/cma/linux,cma")?;
    add(&format!("{POOLS}/linux,cma/linux,cma-default"))?;
    let found = report()?;
    assert_says(&found, &["linux,cma serves a plain --cma"]);
    assert!(!found.contains("warning"), "{found}");
    Ok(fs::remove_dir_all("/tmp/areas")?)
}

#[guest_test(kernels = [Distro], needs = [CmaHeap])]
fn says_who_holds_the_cma() -> Result<()> {
    let _names = Names;
    cli::text("create cam --cma 8M")?;
    cli::text("create dead --cma 1M")?;
    cli::text("revoke dead")?;
    let private = Memory::new(Kind::Cma, 2 * MIB)?;
    let _heap = Memory::new(Kind::CmaHeap, 16 * MIB)?;

    let found = report("")?;
    let region = format!("root (8 MiB), region {} of ", private.region().id());
    let process = format!("[{}] root (2 MiB)", std::process::id());
    assert_says(
        &found,
        &[
            "held by other drivers (16",
            "), cam of peermem[",
            &region,
            &process,
        ],
    );
    assert!(!found.contains("dead"), "{found}");
    as_user(MEMBER, || {
        assert_says(report("")?, &["cam of", "regions of other users (2 MiB)"]);
        Ok(())
    })
}
