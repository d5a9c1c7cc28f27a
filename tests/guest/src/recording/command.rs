// SPDX-License-Identifier: MIT OR Apache-2.0

//! `peermem save` and `peermem load`.

use super::contents;
use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::Result;
use peermem::Region;
use peermem_harness::guest_test;
use std::fs;

/// Runs the commands as the guide prints them.
#[guest_test(kernels = [Distro], without_peer_rxe, seconds = 300)]
fn guides_recipe_loads_and_saves_a_region() -> Result<()> {
    let (_names, volume) = (Names, Volume::ext4("64M", "defaults")?);
    let mut expected = pattern(fastrand::u64(..), 3 * MIB + 5);
    fs::write(volume.path("input.raw"), &expected)?;
    fs::write(volume.path("output.raw"), vec![1; 9 * MIB])?;
    let recipe = format!(
        "cd {}\n{}",
        Volume::ROOT,
        cli::recipe("guide", "\npeermem save ")?
    );
    assert_says(run(&["sh", "-ec", &recipe])?, &["loaded 3", "saved 8 MiB"]);
    expected.resize(8 * MIB, 0);
    assert_bytes(&fs::read(volume.path("output.raw"))?, &expected);
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe, seconds = 300)]
fn parts_and_mistakes() -> Result<()> {
    let (_names, volume) = (Names, Volume::ext4("16M", "defaults")?);
    cli::text("create small --host 128K")?;
    let (region, bytes) = (Region::open("small")?, pattern(1, 128 * KIB));
    region.write_at(0, &bytes)?;
    let (file, other) = (volume.path("part"), volume.path("other"));
    let report = cli::json(&format!("save small {file} --offset 64K --length 32K"))?;
    assert_eq!(report["length"], 32 * KIB);
    assert_bytes(&fs::read(&file)?, &bytes[64 * KIB..96 * KIB]);
    cli::text(&format!("load small {file}"))?;
    let expected = [&bytes[64 * KIB..96 * KIB], &bytes[32 * KIB..]].concat();
    assert_bytes(&contents(&region)?, &expected);

    let terminal = format!("script -qec 'peermem save small {other}' /dev/null");
    assert_says(
        run(&["env", "TERM=xterm", "sh", "-c", &terminal])?,
        &["/128.00 KiB"],
    );
    fs::write(&other, vec![1; 129 * KIB])?;
    cli::fails(
        &format!("load small {other}"),
        &["room for 128 KiB", "--length"],
    )?;
    cli::fails(
        &format!("load small {file} --offset 32K --length 64K"),
        &["after 32 KiB", "ends"],
    )?;
    cli::fails(&format!("save small {file} --length 100"), &["block size"])?;
    cli::fails(
        &format!("save small {file} --offset 128K"),
        &["the region holds"],
    )?;
    cli::fails(&format!("save nothing {file}"), &["no such region"])?;
    assert_eq!(fs::metadata(&file)?.len() as usize, 32 * KIB);
    cli::fails("save small /tmp/cached", &["/tmp/cached", "tmpfs"])?;
    assert!(!fs::exists("/tmp/cached")?);
    let mounted = format!("save small {}", Disk::shared()?.path.display());
    cli::fails(&mounted, &["busy"])?;
    as_user(MEMBER, || {
        cli::fails(
            &format!("save small {}", volume.path("theirs")),
            &["--allow-pin"],
        )
    })?;

    cli::text("create large --host 65M")?;
    cli::fails(
        &format!("save large {file} --length {}", 64 * MIB + 1),
        &["block size"],
    )?;
    assert_bytes(&fs::read(&file)?, &bytes[64 * KIB..96 * KIB]);
    cli::fails(
        &format!("save large {}", volume.path("large")),
        &["No space left"],
    )
}
