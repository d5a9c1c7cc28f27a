// SPDX-License-Identifier: MIT OR Apache-2.0

//! The patches to mlx5 are applied only on request.

use crate::{answer, complaint, in_checkout, script, write};
use anyhow::Result;
use std::process::Command;
use tempfile::{TempDir, tempdir};

/// Builds a made-up series, which changes a header, the core and mlx5, for a kernel whose
/// build does nothing.
fn build(root: &TempDir, options: &[&str]) -> Result<Command> {
    for (name, file) in [
        ("0001-RDMA-core-Declare", "include/rdma/ib_umem.h"),
        ("0002-RDMA-core-Change", "drivers/infiniband/core/Makefile"),
        ("0003-RDMA-mlx5-Change", "drivers/infiniband/hw/mlx5/mr.c"),
    ] {
        write(root, &format!("source/{file}"), "old\n")?;
        let patch = format!("--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-old\n+new\n");
        write(root, &format!("patches/{name}.patch"), patch)?;
    }
    write(
        root,
        "kdir/Makefile",
        "modules:\n\ttouch $(M)/Module.symvers\n",
    )?;
    write(root, "kdir/Module.symvers", "")?;
    write(root, "kdir/.config", "CONFIG_MLX5_INFINIBAND=m\n")?;
    let mut build = script("packaging/build-rdma-modules");
    build.current_dir(root).args(options);
    build.args(["source", "kdir", "patches", "out"]);
    Ok(build)
}

#[test]
fn mlx5_is_patched_and_built_only_with_the_option() -> Result<()> {
    let root = tempdir()?;
    let read = |name| std::fs::read_to_string(root.path().join("out").join(name));
    answer(&mut build(&root, &["--mlx5"])?)?;
    assert_eq!(read("drivers/infiniband/hw/mlx5/mr.c")?, "new\n");
    assert!(read("Kbuild")?.contains("core/ drivers/infiniband/hw/mlx5/\n"));

    answer(&mut build(&root, &[])?)?;
    assert_eq!(read("drivers/infiniband/core/Makefile")?, "new\n");
    assert!(read("Kbuild")?.contains(":= drivers/infiniband/core/\n"));
    Ok(())
}

#[test]
fn option_is_refused_where_there_is_nothing_to_replace() -> Result<()> {
    let root = tempdir()?;
    let mut build = build(&root, &["--mlx5"])?;
    write(&root, "kdir/.config", "CONFIG_MLX5_INFINIBAND=y\n")?;
    assert!(complaint(&mut build)?.contains("has no module mlx5_ib"));
    std::fs::remove_file(root.path().join("patches/0003-RDMA-mlx5-Change.patch"))?;
    assert!(complaint(&mut build)?.contains("has no patches for mlx5"));
    Ok(())
}

#[test]
fn each_patch_that_changes_mlx5_says_so_in_its_name() -> Result<()> {
    let mut grep = Command::new("grep");
    grep.args(["-Rl", "^+++ .*/mlx5/", "."]);
    let patches = answer(grep.current_dir(in_checkout("patches")))?;
    assert!(
        patches.lines().all(|name| name.contains("-RDMA-mlx5-")),
        "{patches}"
    );
    Ok(())
}
