// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rows of the table: what is compared with what, where, and the targets.

use crate::case::{Case, Command, Copier, Exporter, GIB, KIB, Kind, MIB, PAGE, Size, Verb, Work};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use peermem::{CacheMode, Route};
use std::fmt;

pub const LARGE: usize = 256 * MIB;
pub const HUGE_BAR: usize = 8 * GIB;
const SIZES: [usize; 5] = [PAGE, 64 * KIB, MIB, 16 * MIB, LARGE];

/// The kernel and the NIC of one boot.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Setup {
    /// mlx5 as it comes with Linux 7.3
    Mlx5,
    /// mlx5 with the patches
    Mlx5Peer,
    /// mlx5 as it comes with Linux 6.12
    #[value(name = "mlx5-6.12")]
    OldMlx5,
    /// That with the patches
    #[value(name = "mlx5-peer-6.12")]
    OldMlx5Peer,
    /// Soft-RoCE with neither the patches nor the module
    Stock,
    /// Soft-RoCE with the patches, and both routes
    Rxe,
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub type Measurement = (Setup, Case);

pub struct Row {
    pub name: String,
    pub subject: Measurement,
    /// The cheapest of them counts.
    pub baselines: Vec<Measurement>,
    /// The highest ratio that meets it. A row without one only reports.
    pub target: Option<f64>,
}

impl Setup {
    fn row(self, case: Case, baseline: Case, target: impl Into<Option<f64>>) -> Row {
        Row {
            name: case.to_string(),
            subject: (self, case),
            baselines: vec![(self, baseline)],
            target: target.into(),
        }
    }
}

impl Row {
    fn or(mut self, baseline: Case) -> Self {
        self.baselines.push((self.subject.0, baseline));
        self
    }

    fn named(self, name: impl Into<String>) -> Self {
        let name = name.into();
        Self { name, ..self }
    }

    /// For a case that has more than one row.
    fn versus(self, baseline: &str) -> Self {
        let name = format!("{}-vs-{baseline}", self.name);
        self.named(name)
    }

    pub fn measurements(&self) -> impl Iterator<Item = Measurement> {
        [self.subject].into_iter().chain(self.baselines.clone())
    }
}

/// The dma-buf route, which needs no patch. Debian's 6.12 has no CMA, and its VFIO no export.
fn on_stock_mlx5(setup: Setup) -> Vec<Row> {
    use {Case::*, Exporter::*, Kind::*};
    let is_old = setup == Setup::OldMlx5;
    let (ram, suffix) = if is_old { (Pages, "-6.12") } else { (Cma, "") };
    let row = |name: String, case, baseline, target: f64| {
        let row = setup.row(case, baseline, (!is_old).then_some(target));
        row.named(format!("mlx5-{name}{suffix}"))
    };
    let label = |kind, size| format!("{kind}-{}", Size(size));
    let export = |kind, size, baseline, target| {
        row(
            label(kind, size),
            DmaBuf(Region(kind), size),
            baseline,
            target,
        )
    };
    let (one_page, udmabuf) = (Register(Host, PAGE), DmaBuf(Udmabuf, LARGE));
    let mut rows = match is_old {
        true => vec![
            export(ram, LARGE, udmabuf, 0.007),
            export(Bar, LARGE, Register(Huge, LARGE), 0.9),
            export(Bar, PAGE, one_page, 1.0),
        ],
        false => vec![
            export(ram, LARGE, udmabuf, 0.007).or(DmaBuf(Heap, LARGE)),
            export(Bar, LARGE, DmaBuf(Vfio, LARGE), 0.9),
            export(Bar, PAGE, DmaBuf(Vfio, PAGE), 1.0),
        ],
    };
    rows.push(export(Bar, HUGE_BAR, DmaBuf(Region(Bar), PAGE), 1.2));
    for (kind, size) in [(ram, PAGE), (ram, LARGE), (Bar, PAGE), (Bar, LARGE)] {
        let name = format!("again-{}", label(kind, size));
        rows.push(row(name, ByLibrary(kind, size), one_page, 1.4));
    }
    rows.push(row(
        "run".into(),
        Preload(ram, true),
        Preload(ram, false),
        1.25,
    ));
    for (kind, size) in [(ram, LARGE), (Bar, LARGE), (Bar, HUGE_BAR)] {
        let name = format!("stop-{}", label(kind, size));
        rows.push(row(name, Stop(kind, size), Stop(kind, PAGE), 2.0));
    }
    rows
}

fn on_mlx5() -> Vec<Row> {
    use {Case::*, Kind::*, Setup::*};
    let mut rows = on_stock_mlx5(Mlx5);
    rows.extend(on_stock_mlx5(OldMlx5));
    for (setup, suffix) in [(Mlx5Peer, ""), (OldMlx5Peer, "-6.12")] {
        let row = setup.row(Register(Bar, LARGE), Register(Huge, LARGE), 0.01);
        rows.push(row.named(format!("mlx5-peer-256M{suffix}")));
    }
    let row = Mlx5Peer.row(Register(Cma, LARGE), Register(Huge, LARGE), 0.01);
    rows.push(row.named("mlx5-peer-cma-256M"));
    for size in [LARGE, HUGE_BAR] {
        let row = Mlx5Peer.row(Stop(Bar, size), Stop(Bar, PAGE), 2.0);
        rows.push(row.named(format!("mlx5-stop-peer-{}", Size(size))));
    }
    for (setup, route) in [(Mlx5Peer, Route::Peer), (Mlx5, Route::DmaBuf)] {
        rows.push(setup.row(Slice(route, HUGE_BAR), Slice(route, PAGE), 1.1));
    }
    rows
}

/// Host memory comes first, so that both boots have done the same before it.
fn registering() -> Vec<Row> {
    use {Case::*, Exporter::*, Kind::*, Setup::*};
    let (one_page, large_host) = (Register(Host, PAGE), Register(Host, LARGE));
    let mut rows = Vec::new();
    for case in [PAGE, MIB, LARGE].map(|size| Register(Host, size)) {
        let baselines = vec![(Stock, case)];
        rows.push(Row {
            baselines,
            ..Rxe.row(case, case, 1.02)
        });
    }
    for kind in [Cma, Bar] {
        rows.extend(SIZES.map(|size| Rxe.row(Register(kind, size), one_page, 1.15)));
    }
    let among = |regions| RegisterAmong { regions };
    rows.extend([
        Rxe.row(Register(Bar, HUGE_BAR), one_page, 1.15),
        Rxe.row(ByLibrary(Cma, LARGE), one_page, 2.0)
            .named("register-library-256M"),
        Rxe.row(Register(Cma, LARGE), large_host, None)
            .versus("host"),
        Rxe.row(Register(Cma, LARGE), Register(Huge, LARGE), None)
            .versus("huge"),
        Rxe.row(Register(Adopted, LARGE), large_host, 0.02),
        Rxe.row(RegisterAdoptedOnce(LARGE), one_page, None),
        Rxe.row(KernelMemory(LARGE), Limit(4 * KIB), 1.0),
        Rxe.row(KernelMemory(LARGE), KernelMemory(PAGE), 1.1)
            .versus("4K"),
        Rxe.row(among(10_000), among(1), 1.2),
        Rxe.row(DmaBuf(Region(Cma), LARGE), DmaBuf(Heap, LARGE), 0.1)
            .or(DmaBuf(Udmabuf, LARGE)),
        Rxe.row(Preload(Host, true), Preload(Host, false), 1.02),
        Rxe.row(Preload(Cma, true), Preload(Cma, false), 1.5),
        Rxe.row(Window, one_page, 0.5),
    ]);
    rows
}

fn moving_bytes() -> Vec<Row> {
    use {Case::*, Kind::*, Setup::Rxe};
    let mut rows = Vec::new();
    for kind in [Cma, Bar] {
        for verb in [Verb::Write, Verb::Read, Verb::Send, Verb::Receive] {
            let case = Transfer(verb, kind);
            rows.push(Rxe.row(case, Transfer(verb, Host), 1.05));
            rows.push(
                Rxe.row(case, TransferAndCopy(verb, kind), None)
                    .versus("copy"),
            );
        }
    }
    for verb in [Verb::Write, Verb::Read] {
        for (cache, baseline) in [
            (CacheMode::Uncached, Copier::Words),
            (CacheMode::WriteCombined, Copier::Memcpy),
        ] {
            let by = |copier| Copy(copier, verb, cache);
            rows.push(Rxe.row(by(Copier::Library), by(baseline), 1.2));
        }
        for size in [PAGE, 16 * MIB] {
            rows.push(Rxe.row(Handle(verb, size), Memfd(verb, size), 1.3));
        }
    }
    rows.extend([Cma, Pages].map(|kind| Rxe.row(Record(kind), Record(Huge), 1.0)));
    rows
}

fn making_and_revoking() -> Vec<Row> {
    use {Case::*, Kind::*, Setup::Rxe};
    vec![
        Rxe.row(Create(Bar, LARGE), Register(Host, LARGE), None),
        Rxe.row(Create(Cma, LARGE), CreateInHeap(LARGE), 1.0),
        Rxe.row(Create(Pages, LARGE), CreateMemfd(LARGE), 0.5)
            .named("create-host-256M"),
        Rxe.row(TouchCma(LARGE), TouchHeap(LARGE), 0.25),
        Rxe.row(Misplaced, Placements, 0.0),
        Rxe.row(Revoke(Bar, LARGE), Revoke(Bar, PAGE), None),
        Rxe.row(Revoke(Cma, LARGE), Revoke(Cma, PAGE), None),
        Rxe.row(Stop(Bar, LARGE), Stop(Bar, PAGE), 2.0),
        Rxe.row(Stop(Cma, LARGE), Stop(Cma, PAGE), 2.0),
    ]
}

fn growing() -> Vec<Row> {
    use {Command::*, Setup::*};
    let scales = [
        (Rxe, Work::RevokedMrs, 100),
        (Rxe, Work::Regions, 100),
        (Rxe, Work::CmaRegions, 100),
        (Rxe, Work::Ranges, 400),
        (Rxe, Work::Extents, 4096),
        (Rxe, Work::AdoptedMib, 25),
        (Rxe, Work::HostMib, 32),
        (Mlx5, Work::Imports, 100),
    ];
    let scales = scales.map(|(setup, work, usual)| {
        setup.row(Case::Scale(work, 10 * usual), Case::Scale(work, usual), 1.1)
    });
    let commands = [Apply, List, Show, Doctor, Remove].map(|command| {
        let row = Rxe.row(
            Case::Command(command, 1000),
            Case::Command(command, 100),
            1.2,
        );
        row.named(format!("command-{command}"))
    });
    scales.into_iter().chain(commands).collect()
}

/// libfabric comes last, as it hooks `munmap` for the rest of the process.
fn caching() -> Vec<Row> {
    use {Case::*, Setup::Rxe};
    let refusal = |entries| CacheRefusal { entries };
    vec![
        Rxe.row(refusal(10_000), refusal(1000), 2.0),
        Rxe.row(PreloadLibfabricHit(true), PreloadLibfabricHit(false), 1.02),
        Rxe.row(CacheHit, LibfabricHit, 0.5),
    ]
}

/// The rows whose name contains one of `words`, or all of them, in the order of measuring.
pub fn pick(words: &[String]) -> Result<Vec<Row>> {
    let groups = [
        on_mlx5,
        registering,
        moving_bytes,
        making_and_revoking,
        growing,
        caching,
    ];
    let mut rows: Vec<_> = groups.iter().flat_map(|group| group()).collect();
    for word in words {
        let is_known = rows.iter().any(|row| row.name.contains(word));
        ensure!(is_known, "no row's name contains {word:?}; see --list");
    }
    rows.retain(|row| words.is_empty() || words.iter().any(|word| row.name.contains(word)));
    Ok(rows)
}
