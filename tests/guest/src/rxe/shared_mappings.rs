// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel mappings through which rxe reaches the dma-bufs of a BAR.

use crate::support::*;
use anyhow::Result;
use peermem::{Access, Request};
use peermem_harness::guest_test;

/// The bytes of I/O memory that rxe has mapped, without the guard page behind each mapping.
fn mapped_bytes() -> Result<usize> {
    let areas = read_text("/proc/vmallocinfo")?;
    let ours = |line: &&str| line.contains("[rdma_rxe]") && line.contains(" ioremap");
    let size = |line: &str| {
        Ok(line
            .split_whitespace()
            .nth(1)
            .unwrap_or("")
            .parse::<usize>()?
            - PAGE)
    };
    areas.lines().filter(ours).map(size).sum()
}

#[guest_test(dmabuf_route)]
fn overlapping_mrs_map_each_byte_once() -> Result<()> {
    const PAGES: usize = 64;
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Bar, PAGES * PAGE)?);
    let mapping = memory.region().map()?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut covered = [false; PAGES];
    let mut mrs = Vec::new();
    // Short ones come first, so that the long ones find both mappings and gaps.
    for longest in (1..=PAGES).map(|pages| pages * PAGE) {
        let length = random.usize(1..=longest);
        let offset = random.usize(..=PAGES * PAGE - length);
        let request = Request::new(Access::READ_WRITE).range(offset, length);
        mrs.push((offset, mapping.register(&nic.domain, request)?));
        covered[offset / PAGE..(offset + length).div_ceil(PAGE)].fill(true);
        let pages = covered.iter().filter(|&&is_covered| is_covered).count();
        assert_eq!(mapped_bytes()?, pages * PAGE);
    }

    // Each goes on working when the MRs that made its mappings have gone.
    let last = mrs.pop();
    for (offset, mr) in mrs {
        let bytes = pattern(random.u64(..), mr.length());
        nic.write(remote(&mr), &bytes)?;
        assert_bytes(&memory.read(offset, bytes.len())?, &bytes);
    }
    assert!(last.is_some() && mapped_bytes()? > 0);
    memory.region().revoke()?;
    assert_eq!(mapped_bytes()?, 0);
    Ok(())
}
