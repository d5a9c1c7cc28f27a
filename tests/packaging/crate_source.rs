// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where the `kernel` crate comes from. A server on loopback stands in for kernel.org.

use crate::{answer, complaint, in_checkout, script, write};
use anyhow::{Context, Result};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};
use tempfile::{TempDir, tempdir};

const SCRIPTS: &str = "kmod/sys/kernel";
const CHANGED: &str = "rust/kernel/rbtree.rs";

/// An empty cache, a copy of the scripts, and a tree of the files that they ask for.
struct Scene {
    root: TempDir,
    release: String,
    tree: PathBuf,
}

impl Scene {
    fn new() -> Result<Self> {
        let root = tempdir()?;
        let sources = fs::read_to_string(in_checkout(SCRIPTS).join("sources"))?;
        let release = sources.lines().find_map(|l| l.strip_prefix("release "));
        let release = release.context("`sources` names a release")?.to_owned();
        for name in ["fetch", "sources", "crate.patch"] {
            fs::copy(in_checkout(SCRIPTS).join(name), root.path().join(name))?;
        }
        let cached = answer(&mut script(&format!("{SCRIPTS}/fetch")))?;
        let mut tar = Command::new("tar");
        answer(
            tar.args(["-xf", &format!("{cached}/linux.tar.gz")])
                .current_dir(&root),
        )?;
        let tree = root.path().join(format!("linux-{release}"));
        fs::rename(root.path().join("linux"), &tree)?;
        Ok(Self {
            root,
            release,
            tree,
        })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Packs the tree as a release is packed.
    fn tarball(&self) -> Result<PathBuf> {
        let mut tar = Command::new("tar");
        tar.args(["-cJf", "release.tar.xz", &format!("linux-{}", self.release)]);
        answer(tar.current_dir(&self.root).env("XZ_OPT", "-0"))?;
        Ok(self.path("release.tar.xz"))
    }

    /// Both mirrors are empty directories until a test names another.
    fn fetch(&self) -> Command {
        let empty = format!("file://{}", self.path("empty").display());
        let mut fetch = Command::new("bash");
        fetch
            .arg(self.path("fetch"))
            .env_remove("PEERMEM_LINUX_SOURCE")
            .env("PEERMEM_CACHE", self.path("cache"))
            .env("DEBIAN_MIRROR", &empty)
            .env("PEERMEM_LINUX_MIRROR", &empty)
            .env("no_proxy", "*");
        fetch
    }

    /// Serves the tree once, at kernel.org's path for it, and returns the mirror's address.
    fn serve(&self) -> Result<String> {
        let (major, _) = self.release.split_once('.').context("a release has dots")?;
        let wanted = format!("GET /v{major}.x/linux-{}.tar.xz ", self.release);
        let body = fs::read(self.tarball()?)?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        thread::spawn(move || -> Result<()> {
            let (mut stream, _) = listener.accept()?;
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            assert!(request[0].starts_with(&wanted), "{request:?}");
            let length = body.len();
            write!(
                stream,
                "HTTP/1.0 200 OK\r\nContent-Length: {length}\r\n\r\n"
            )?;
            Ok(stream.write_all(&body)?)
        });
        Ok(format!("http://{address}"))
    }
}

fn change(tree: &Path) -> Result<()> {
    let text = fs::read_to_string(tree.join(CHANGED))?;
    write(tree, CHANGED, text + "// A later fix.\n").map(drop)
}

fn assert_gives_patched_crate(fetch: &mut Command) -> Result<()> {
    let directory = PathBuf::from(answer(fetch)?);
    let read = |name| fs::read_to_string(directory.join(name));
    assert!(read("rust/kernel/print.rs")?.contains("fn format_line"));
    assert!(read("LICENSES/preferred/GPL-2.0")?.contains("GNU GENERAL PUBLIC LICENSE"));
    Ok(())
}

#[test]
fn a_named_tree_is_taken_and_then_cached() -> Result<()> {
    let scene = Scene::new()?;
    assert_gives_patched_crate(scene.fetch().env("PEERMEM_LINUX_SOURCE", &scene.tree))?;
    assert_gives_patched_crate(&mut scene.fetch())
}

#[test]
fn a_named_tarball_is_taken() -> Result<()> {
    let scene = Scene::new()?;
    assert_gives_patched_crate(scene.fetch().env("PEERMEM_LINUX_SOURCE", scene.tarball()?))
}

#[test]
fn a_carried_copy_needs_no_mirror() -> Result<()> {
    let scene = Scene::new()?;
    let cached = answer(&mut script(&format!("{SCRIPTS}/fetch")))?;
    fs::copy(cached + "/linux.tar.gz", scene.path("linux.tar.gz"))?;
    assert_gives_patched_crate(&mut scene.fetch())
}

#[test]
fn a_named_source_that_differs_is_refused() -> Result<()> {
    let scene = Scene::new()?;
    change(&scene.tree)?;
    write(&scene.tree, "rust/syn/added.rs", "")?;
    let said = complaint(scene.fetch().env("PEERMEM_LINUX_SOURCE", &scene.tree))?;
    assert!(
        said.ends_with(&format!("in {CHANGED} rust/syn\n")),
        "{said}"
    );
    let said = complaint(scene.fetch().env("PEERMEM_LINUX_SOURCE", "/none"))?;
    assert!(said.contains("/none is not a tree or a tarball"), "{said}");
    Ok(())
}

#[test]
fn the_release_is_downloaded_when_debians_source_has_moved_on() -> Result<()> {
    let scene = Scene::new()?;
    let mirror = scene.serve()?;
    change(&scene.tree)?;
    fs::create_dir_all(scene.path("cache/linux"))?;
    fs::rename(&scene.tree, scene.path("cache/linux/source"))?;

    let said = complaint(&mut scene.fetch())?;
    assert!(said.contains(CHANGED), "{said}");
    assert!(said.contains("set PEERMEM_LINUX_SOURCE"), "{said}");
    assert_gives_patched_crate(scene.fetch().env("PEERMEM_LINUX_MIRROR", mirror))
}

#[test]
fn a_download_that_differs_is_refused_and_not_cached() -> Result<()> {
    let scene = Scene::new()?;
    change(&scene.tree)?;
    let said = complaint(scene.fetch().env("PEERMEM_LINUX_MIRROR", scene.serve()?))?;
    assert!(said.contains(CHANGED), "{said}");
    complaint(&mut scene.fetch()).map(drop)
}

#[test]
fn another_release_is_pinned_only_if_the_patch_applies() -> Result<()> {
    let scene = Scene::new()?;
    change(&scene.tree)?;
    answer(scene.fetch().args(["--pin", "7.3.99"]).arg(&scene.tree))?;
    assert_gives_patched_crate(scene.fetch().env("PEERMEM_LINUX_SOURCE", &scene.tree))?;

    write(&scene.tree, "rust/kernel/print.rs", "")?;
    let said = complaint(scene.fetch().args(["--pin", "7.4"]).arg(&scene.tree))?;
    assert!(said.contains("crate.patch does not apply"), "{said}");
    assert!(fs::read_to_string(scene.path("sources"))?.contains("\nrelease 7.3.99\n"));
    Ok(())
}
