// SPDX-License-Identifier: MIT OR Apache-2.0

//! The scripts that run before the module is built, on made-up kernel and OFED trees.

use anyhow::Result;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use tempfile::{TempDir, tempdir};

const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging");
const METADATA: &str = "rust/libkernel.rmeta";
const RELEASE: &str = "include/generated/utsrelease.h";

fn write(root: &TempDir, name: &str, text: &str) -> Result<()> {
    let path = root.path().join(name);
    fs::create_dir_all(path.with_file_name(""))?;
    Ok(fs::write(path, text)?)
}

/// Headers that lack nothing, but for `edit` of their configuration.
fn headers(edit: impl FnOnce(String) -> String) -> Result<TempDir> {
    let rustc = String::from_utf8(Command::new("rustc").arg("--version").output()?.stdout)?;
    let config = format!(
        "CONFIG_RUST=y\nCONFIG_PCI=y\nCONFIG_MMU_NOTIFIER=y\nCONFIG_DMA_SHARED_BUFFER=y\n\
         CONFIG_RUSTC_VERSION_TEXT=\"{}\"\n",
        rustc.trim()
    );
    let root = tempdir()?;
    write(&root, ".config", &edit(config))?;
    write(&root, RELEASE, "#define UTS_RELEASE \"7.3.1-test\"\n")?;
    write(&root, METADATA, "")?;
    Ok(root)
}

fn script(name: &str) -> Command {
    Command::new(Path::new(PACKAGING).join(name))
}

/// The build stops before it starts, with one line that has `cause` in it.
fn assert_refused(kdir: &TempDir, cause: &str) -> Result<()> {
    let out = kdir.path().join("out");
    let output = script("build-module").arg(kdir.path()).arg(&out).output()?;
    let complaint = String::from_utf8(output.stderr)?;
    assert_eq!(
        (output.status.code(), complaint.lines().count()),
        (Some(1), 1),
        "{complaint}"
    );
    assert!(complaint.contains(cause), "{complaint}");
    assert!(!out.exists());
    Ok(())
}

#[test]
fn whole_headers_pass() -> Result<()> {
    let kdir = headers(|config| config)?;
    assert!(script("check-kernel").arg(kdir.path()).status()?.success());
    Ok(())
}

#[test]
fn missing_headers_are_named() -> Result<()> {
    assert_refused(&tempdir()?, "no kernel headers")
}

#[test]
fn another_series_is_named() -> Result<()> {
    let kdir = headers(|config| config)?;
    write(&kdir, RELEASE, "#define UTS_RELEASE \"7.30.1\"\n")?;
    assert_refused(&kdir, "7.30.1 is not Linux 7.3")
}

#[test]
fn a_kernel_without_rust_is_named() -> Result<()> {
    let kdir = headers(|config| config.replace("CONFIG_RUST=y", "# CONFIG_RUST is not set"))?;
    assert_refused(&kdir, "without CONFIG_RUST")
}

#[test]
fn missing_crate_metadata_is_named() -> Result<()> {
    let kdir = headers(|config| config)?;
    fs::remove_file(kdir.path().join(METADATA))?;
    assert_refused(&kdir, "run peermem-prepare-kernel 7.3.1-test")
}

#[test]
fn another_rustc_is_named() -> Result<()> {
    let kdir = headers(|config| config.replace("\"rustc 1.", "\"rustc 0."))?;
    assert_refused(&kdir, "needs rustc 0.")
}

#[test]
fn only_the_target_kernels_ofed_symbols_are_used() -> Result<()> {
    let ofed = tempdir()?;
    let export = "0x1\tib_register_peer_memory_client\tib_uverbs\tEXPORT_SYMBOL\t\n";
    let new = format!("{}/7.3.2/Module.symvers", std::env::consts::ARCH);
    write(&ofed, "7.3.1/Module.symvers", export)?;
    write(&ofed, &new, export)?;
    write(
        &ofed,
        "7.3.3/Module.symvers",
        "0x2\tib_umem_get\tib_uverbs\tEXPORT_SYMBOL\t\n",
    )?;
    symlink("7.3.1", ofed.path().join("default"))?;

    for (release, expected) in [
        ("7.3.1", Some("7.3.1/Module.symvers")),
        ("7.3.2", Some(&new)),
        ("7.3.3", None),
        ("7.3.4", None),
    ] {
        let output = script("find-ofed")
            .arg(release)
            .env("OFED_DIR", ofed.path())
            .output()?;
        let expected = expected.map(|name| format!("{}\n", ofed.path().join(name).display()));
        assert!(output.status.success());
        assert_eq!(
            String::from_utf8(output.stdout)?,
            expected.unwrap_or_default()
        );
    }
    Ok(())
}
