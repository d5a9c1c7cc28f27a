// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory cgroups, which limit and measure what the kernel allocates for a process.

use super::{read_text, write_text};
use anyhow::{Context, Result};
use std::fs;
use std::path::PathBuf;

/// A memory cgroup that lasts until drop. A process has one at a time.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn new() -> Result<Self> {
        write_text("/sys/fs/cgroup/cgroup.subtree_control", "+memory")?;
        let path = PathBuf::from(format!("/sys/fs/cgroup/test-{}", std::process::id()));
        fs::create_dir(&path)?;
        Ok(Self(path))
    }

    pub fn join(&self) -> Result<()> {
        write_text(self.0.join("cgroup.procs"), "0")
    }

    pub fn limit(&self, bytes: usize) -> Result<()> {
        write_text(self.0.join("memory.max"), &bytes.to_string())
    }

    /// Lets its processes have the memory of one NUMA node alone.
    pub fn confine_to_node(&self, node: u32) -> Result<()> {
        write_text("/sys/fs/cgroup/cgroup.subtree_control", "+cpuset")?;
        write_text(self.0.join("cpuset.mems"), &node.to_string())
    }

    pub fn charged(&self) -> Result<usize> {
        Ok(read_text(self.0.join("memory.current"))?.parse()?)
    }

    pub fn peak(&self) -> Result<usize> {
        Ok(read_text(self.0.join("memory.peak"))?.parse()?)
    }

    pub fn reclaimed_pages(&self) -> Result<usize> {
        let table = read_text(self.0.join("memory.stat"))?;
        let figure = table.lines().find_map(|line| line.strip_prefix("pgsteal "));
        Ok(figure.context("no pgsteal in memory.stat")?.parse()?)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
