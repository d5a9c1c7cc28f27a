// SPDX-License-Identifier: MIT OR Apache-2.0

//! How long a revocation takes to stop the NIC, which is the first thing that it does.

use super::revoke::check_dead;
use crate::bench::Bench;
use crate::case::Kind;
use crate::memory::Mmap;
use crate::meter::Figure;
use crate::plan::Setup;
use anyhow::{Context, Result};
use nix::time::{ClockId, clock_gettime};
use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

const PROBES: &str = "/sys/kernel/tracing/kprobe_events";
const TRACER: &str = "/sys/kernel/tracing/instances/peermem-bench";

/// Notes when a function of the kernel returns from an invalidation. The NIC has stopped by then.
struct Probe(());

fn edit_probes(line: &str) -> Result<()> {
    let mut probes = File::options().append(true).open(PROBES)?;
    probes
        .write_all(line.as_bytes())
        .context("placing a kprobe")
}

impl Probe {
    fn new(function: &str) -> Result<Self> {
        edit_probes(&format!("r:bench/stopped {function}"))?;
        let this = Self(());
        fs::create_dir(TRACER)?;
        // Only the raw format has nanoseconds.
        for (file, value) in [
            ("trace_clock", "mono"),
            ("options/raw", "1"),
            ("events/bench/enable", "1"),
        ] {
            fs::write(format!("{TRACER}/{file}"), value)?;
        }
        Ok(this)
    }

    fn latest(&self) -> Result<Duration> {
        let trace = fs::read_to_string(format!("{TRACER}/trace"))?;
        let mut events = trace.lines().filter(|line| !line.starts_with('#'));
        let time = events.next_back().and_then(|line| line.split(' ').nth(2));
        Ok(Duration::from_nanos(
            time.context("no MR was invalidated")?.parse()?,
        ))
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let _ = fs::remove_dir(TRACER);
        let _ = edit_probes("-:bench/stopped");
    }
}

pub fn touched_region(bench: &Bench, kind: Kind, size: usize) -> Result<Figure> {
    let by_dmabuf = matches!(bench.setup, Setup::Mlx5 | Setup::OldMlx5);
    let probe = Probe::new(match by_dmabuf {
        true => "mlx5_ib_dmabuf_invalidate_cb",
        false => "ib_invalidate_peer_memory",
    })?;
    bench.meter.median(|| {
        let region = bench.region(kind, size)?;
        let memory = Mmap::shared(&region, size)?;
        memory.touch_each_table();
        let mr = match by_dmabuf {
            true => bench.import(region.export()?, memory.as_ptr(), size),
            false => bench.register(&memory),
        }?;
        bench.check(mr.remote(0), &memory, size)?;
        let called = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?);
        region.revoke()?;
        let taken = probe
            .latest()?
            .checked_sub(called)
            .context("the MR was not invalidated")?;
        check_dead(bench, &mr)?;
        Ok(Figure::count(taken.as_nanos() as f64))
    })
}
