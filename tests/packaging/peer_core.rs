// SPDX-License-Identifier: MIT OR Apache-2.0

//! The choice of the peer core's symbol versions, on a made-up OFED tree. `make test-install`
//! covers a core that is installed.

use crate::{answer, complaint, script, write};
use anyhow::Result;
use std::os::unix::fs::symlink;
use tempfile::tempdir;

const FIND: &str = "packaging/find-peer-core";
const OTHER_EXPORT: &str = "0x9\tib_umem_get\tib_uverbs\tEXPORT_SYMBOL\t\n";

fn export(version: u32) -> String {
    format!("{version:#x}\tib_register_peer_memory_client\tib_uverbs\tEXPORT_SYMBOL")
}

fn symvers(version: u32) -> String {
    format!("{OTHER_EXPORT}{}\t\n", export(version))
}

#[test]
fn only_the_target_kernels_ofed_symbols_are_used() -> Result<()> {
    let ofed = tempdir()?;
    let by_arch = format!("{}/7.3.2/Module.symvers", std::env::consts::ARCH);
    write(&ofed, "7.3.1/Module.symvers", symvers(1))?;
    write(&ofed, &by_arch, symvers(2))?;
    write(&ofed, "7.3.3/Module.symvers", OTHER_EXPORT)?;
    symlink("7.3.1", ofed.path().join("default"))?;

    let find = |release| answer(script(FIND).arg(release).env("OFED_DIR", ofed.path()));
    assert_eq!(find("7.3.1")?, export(1));
    assert_eq!(find("7.3.2")?, export(2));
    assert_eq!(find("7.3.3")?, "");
    assert_eq!(find("7.3.4")?, "");
    Ok(())
}

#[test]
fn a_named_file_wins_and_must_have_the_symbols() -> Result<()> {
    let ofed = tempdir()?;
    write(&ofed, "7.3.1/Module.symvers", symvers(1))?;
    let mut find = script(FIND);
    find.arg("7.3.1").env("OFED_DIR", ofed.path());

    find.env("PEER_SYMVERS", write(&ofed, "named", symvers(2))?);
    assert_eq!(answer(&mut find)?, export(2));
    write(&ofed, "named", OTHER_EXPORT)?;
    assert!(complaint(&mut find)?.contains("named does not list"));
    Ok(())
}
