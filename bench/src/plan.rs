// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rows of the table: what is compared with what, and the targets.

use crate::case::{Case, Copier, Exporter, GIB, KIB, Kind, MIB, PAGE, Verb, Work};
use anyhow::{Result, ensure};
use peermem::{CacheMode, Route};

pub const LARGE: usize = 256 * MIB;
pub const SIZES: [usize; 5] = [PAGE, 64 * KIB, MIB, 16 * MIB, LARGE];
pub const HUGE_BAR: usize = 8 * GIB;

pub struct Row {
    pub name: String,
    pub case: Case,
    /// The cheapest of them counts.
    pub baselines: Vec<Case>,
    /// The highest ratio that meets it. A row without one only reports.
    pub target: Option<f64>,
}

impl Row {
    fn new(case: Case, baseline: Case, target: impl Into<Option<f64>>) -> Self {
        Self {
            name: case.to_string(),
            case,
            baselines: vec![baseline],
            target: target.into(),
        }
    }

    fn or(mut self, baseline: Case) -> Self {
        self.baselines.push(baseline);
        self
    }

    pub fn cases(&self) -> impl Iterator<Item = Case> {
        [self.case].into_iter().chain(self.baselines.clone())
    }

    /// For a case that has more than one row.
    fn versus(mut self, baseline: &str) -> Self {
        self.name = format!("{}-vs-{baseline}", self.name);
        self
    }
}

/// What users of a real NIC could do instead.
fn beside_the_peers() -> Vec<Row> {
    use {Case::*, Exporter::*, Kind::*};
    let mut rows = vec![Row::new(
        DmaBuf(Region(Bar), PAGE),
        DmaBuf(Vfio, PAGE),
        1.05,
    )];
    for case in [DmaBuf, DmaBufInIommu] {
        let large = |exporter| case(exporter, LARGE);
        rows.push(Row::new(large(Region(Bar)), large(Vfio), 1.05));
        rows.push(Row::new(large(Region(Cma)), large(Heap), 0.1).or(large(Udmabuf)));
    }
    rows.extend(
        [Bar, Cma].map(|kind| Row::new(PeerInIommu(kind, LARGE), PeerInIommu(Huge, LARGE), 0.1)),
    );
    for route in [Route::Peer, Route::DmaBuf] {
        rows.push(Row::new(Slice(route, HUGE_BAR), Slice(route, PAGE), 1.1));
    }
    for (kind, target) in [(Host, 1.02), (Cma, 1.5)] {
        rows.push(Row::new(Preload(kind, true), Preload(kind, false), target));
    }
    for cache in [CacheMode::Uncached, CacheMode::WriteCombined] {
        for verb in [Verb::Write, Verb::Read] {
            let by = |copier| Copy(copier, verb, cache);
            rows.push(Row::new(by(Copier::Library), by(Copier::Memcpy), 1.2));
        }
    }
    rows
}

/// In the order of measuring. Host memory comes first, so that both boots have done the same
/// before it. libfabric comes last, as it hooks `munmap` for the rest of the process.
fn all() -> Vec<Row> {
    use {Case::*, Kind::*};
    let (one_page, large_host) = (Register(Host, PAGE), Register(Host, LARGE));
    let mut rows = Vec::new();
    for size in [PAGE, MIB, LARGE] {
        rows.push(Row::new(Register(Host, size), RegisterOnStock(size), 1.02));
    }
    for kind in [Cma, Bar] {
        rows.extend(SIZES.map(|size| Row::new(Register(kind, size), one_page, 1.15)));
    }
    rows.extend([
        Row::new(Register(Bar, HUGE_BAR), one_page, 1.15),
        Row::new(RegisterByLibrary(LARGE), one_page, 2.0),
        Row::new(Register(Cma, LARGE), large_host, None).versus("host"),
        Row::new(Register(Cma, LARGE), Register(Huge, LARGE), None).versus("huge"),
        Row::new(Register(Adopted, LARGE), large_host, 0.02),
        Row::new(RegisterAdoptedOnce(LARGE), one_page, None),
        Row::new(Create(Bar, LARGE), large_host, None),
        Row::new(Create(Cma, LARGE), CreateInHeap(LARGE), 1.0),
        Row::new(KernelMemory(LARGE), Limit(4 * KIB), 1.0),
        Row::new(KernelMemory(LARGE), KernelMemory(PAGE), 1.1).versus("4K"),
        Row::new(
            RegisterAmong { regions: 10_000 },
            RegisterAmong { regions: 1 },
            1.2,
        ),
    ]);
    for kind in [Cma, Bar] {
        for verb in [Verb::Write, Verb::Read, Verb::Send, Verb::Receive] {
            let case = Transfer(verb, kind);
            rows.push(Row::new(case, Transfer(verb, Host), 1.05));
            rows.push(Row::new(case, TransferAndCopy(verb, kind), None).versus("copy"));
        }
    }
    rows.extend([
        Row::new(Revoke(Bar, LARGE), Revoke(Bar, PAGE), None),
        Row::new(Revoke(Cma, LARGE), Revoke(Cma, PAGE), None),
        Row::new(Stop(Bar, LARGE), Stop(Bar, PAGE), 2.0),
        Row::new(Stop(Cma, LARGE), Stop(Cma, PAGE), 2.0),
    ]);
    for (work, usual) in [
        (Work::RevokedMrs, 100),
        (Work::Regions, 100),
        (Work::Ranges, 400),
        (Work::Extents, 4096),
        (Work::AdoptedMib, 25),
        (Work::HostMib, 32),
    ] {
        rows.push(Row::new(Scale(work, 10 * usual), Scale(work, usual), 1.1));
    }
    rows.extend(beside_the_peers());
    rows.extend([
        Row::new(TouchCma(LARGE), TouchHeap(LARGE), 0.25),
        Row::new(Misplaced, Placements, 0.0),
        Row::new(Window, one_page, 0.5),
        Row::new(
            CacheRefusal { entries: 10_000 },
            CacheRefusal { entries: 1000 },
            2.0,
        ),
        Row::new(PreloadLibfabricHit(true), PreloadLibfabricHit(false), 1.02),
        Row::new(CacheHit, LibfabricHit, 0.5),
    ]);
    rows
}

/// The rows whose name contains one of `words`, or all of them.
pub fn pick(words: &[String]) -> Result<Vec<Row>> {
    let mut rows = all();
    for word in words {
        let is_known = rows.iter().any(|row| row.name.contains(word));
        ensure!(is_known, "no row's name contains {word:?}; see --list");
    }
    rows.retain(|row| words.is_empty() || words.iter().any(|word| row.name.contains(word)));
    Ok(rows)
}

/// The sizes on the chart's line for `kind`.
pub fn chart_sizes(kind: Kind) -> impl Iterator<Item = usize> {
    SIZES
        .into_iter()
        .chain((kind == Kind::Bar).then_some(HUGE_BAR))
}
