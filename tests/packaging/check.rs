// SPDX-License-Identifier: MIT OR Apache-2.0

//! The check of a kernel and of the tools, on made-up headers.

use crate::{answer, complaint, script, write};
use anyhow::Result;
use tempfile::{TempDir, tempdir};

const CONFIG: &str = "CONFIG_X86_64=y\nCONFIG_MODULES=y\nCONFIG_PCI=y\nCONFIG_MMU_NOTIFIER=y\n\
                      CONFIG_DMA_SHARED_BUFFER=y\nCONFIG_ARCH_SUPPORTS_CFI_CLANG=y\n\
                      CONFIG_RANDSTRUCT_NONE=y\n";

fn headers(config: &str) -> Result<TempDir> {
    let root = tempdir()?;
    write(&root, ".config", config)?;
    let release = "#define UTS_RELEASE \"5.14.0-test\"\n";
    write(&root, "include/generated/utsrelease.h", release)?;
    Ok(root)
}

/// The build stops before it starts, with one line that has `cause` in it.
fn assert_refused(kdir: &TempDir, tools: &[(&str, &str)], cause: &str) -> Result<()> {
    let out = kdir.path().join("out");
    let mut build = script("packaging/build-module");
    let said = complaint(build.arg(kdir.path()).arg(&out).envs(tools.to_vec()))?;
    assert!(said.lines().count() == 1 && said.contains(cause), "{said}");
    assert!(!out.exists());
    Ok(())
}

#[test]
fn an_old_kernel_without_rust_passes() -> Result<()> {
    answer(script("kmod/sys/kernel/check").arg(headers(CONFIG)?.path()))?;
    Ok(())
}

#[test]
fn missing_headers_are_named() -> Result<()> {
    assert_refused(&tempdir()?, &[], "no kernel headers")
}

#[test]
fn a_missing_option_is_named() -> Result<()> {
    for (option, cause) in [
        ("CONFIG_X86_64", "5.14.0-test is not for x86-64"),
        ("CONFIG_MODULES", "without CONFIG_MODULES"),
        ("CONFIG_MMU_NOTIFIER", "without CONFIG_MMU_NOTIFIER"),
    ] {
        let config = CONFIG.replace(&format!("{option}=y"), &format!("# {option} is not set"));
        assert_refused(&headers(&config)?, &[], cause)?;
    }
    Ok(())
}

#[test]
fn an_option_that_cannot_be_served_is_named() -> Result<()> {
    for (option, cause) in [
        ("CFI", "kCFI"),
        ("CFI_CLANG", "kCFI"),
        ("RANDSTRUCT", "RANDSTRUCT"),
        ("GCC_PLUGIN_RANDSTRUCT", "RANDSTRUCT"),
        ("KMSAN", "KMSAN"),
    ] {
        let config = format!("{CONFIG}CONFIG_{option}=y\n");
        assert_refused(&headers(&config)?, &[], cause)?;
    }
    Ok(())
}

#[test]
fn a_missing_or_old_tool_is_named() -> Result<()> {
    let kdir = headers(CONFIG)?;
    let old = write(&kdir, "old", "echo \"tool $1 (2025-01-27)\"")?;
    let old = |version| format!("sh {} {version}", old.display());
    write(&kdir, "rustc-1.63.0/library/core/src/lib.rs", "")?;
    let old_source = format!("{}/rustc-1.63.0/library", kdir.path().display());
    for (variable, value, cause) in [
        ("RUST_LIB_SRC", &*old_source, "is of 1.63: install its own"),
        ("LIBCLANG_PATH", "/none", "bindgen cannot load libclang"),
        ("RUSTC", "/none", "rustc 1.85 or later, but found none"),
        ("RUSTC", &old("1.84.1"), "but found 1.84.1"),
        ("RUST_LIB_SRC", "/none", "install rust-src"),
        ("BINDGEN", "/none", "bindgen 0.71 or later, but found none"),
        ("BINDGEN", &old("0.9.0"), "but found 0.9.0"),
    ] {
        assert_refused(&kdir, &[(variable, value)], cause)?;
    }
    Ok(())
}
