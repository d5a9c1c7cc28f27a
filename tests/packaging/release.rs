// SPDX-License-Identifier: MIT OR Apache-2.0

//! The files that repeat the version of `Cargo.toml`.

use crate::in_checkout;
use anyhow::Result;
use std::fs::read_to_string;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn the_packages_have_the_workspaces_version() -> Result<()> {
    let changelog = read_to_string(in_checkout("debian/changelog"))?;
    assert!(
        changelog.starts_with(&format!("peermem ({VERSION}) ")),
        "debian/changelog needs an entry for {VERSION}"
    );
    let spec = read_to_string(in_checkout("packaging/rpm/peermem.spec"))?;
    let version = spec.lines().find_map(|line| line.strip_prefix("Version:"));
    assert_eq!(version.map(str::trim), Some(VERSION), "in peermem.spec");
    Ok(())
}

#[test]
fn debian_knows_each_symbol_version() -> Result<()> {
    let known = read_to_string(in_checkout("debian/libpeermem1.symbols"))?;
    for line in read_to_string(in_checkout("userlib/c/symbols.txt"))?.lines() {
        let release = line.rsplit(' ').next().unwrap_or_default();
        let entry = format!(" (symver)PEERMEM_{release} {release}");
        assert!(
            known.lines().any(|line| line == entry),
            "debian/libpeermem1.symbols needs the line `{entry}`"
        );
    }
    Ok(())
}
