// SPDX-License-Identifier: MIT OR Apache-2.0

//! Registering under `peermem run`.

use super::register;
use crate::bench::Bench;
use crate::case::{Case, Kind, PAGE};
use crate::meter::Figure;
use crate::plan::Setup;
use anyhow::{Context, Result, ensure};
use peermem::{Access, Request, Route};
use std::process::{Command, Stdio};
use std::{env, fs};

const PEER_ROUTE: &str = "/sys/module/rdma_rxe/parameters/peer_memory";

/// Has a new process measure `case`, so that both sides of a row have the same past.
pub fn apart(case: Case, is_preloaded: bool) -> Result<Figure> {
    let mut command = Command::new(if is_preloaded { "peermem" } else { "env" });
    command
        .args(is_preloaded.then_some("run"))
        .arg("--")
        .arg(env::current_exe()?);
    command
        .arg(format!("--only={case}"))
        .args(env::args_os().skip(1));
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(
        output.status.success(),
        "its process ended with {}",
        output.status
    );
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// The library does its work only where the peer route has failed.
fn without_peer_route(measure: impl FnOnce() -> Result<Figure>) -> Result<Figure> {
    let before = fs::read(PEER_ROUTE).context("it needs our soft-RoCE")?;
    fs::write(PEER_ROUTE, "N")?;
    let figure = measure();
    fs::write(PEER_ROUTE, before)?;
    figure
}

/// What the process of [`apart`] does.
pub fn inside(bench: &Bench, kind: Kind, is_preloaded: bool) -> Result<Figure> {
    let plain = || register::plain(bench, kind, PAGE);
    match (kind, is_preloaded, bench.setup) {
        (Kind::Host, ..) => plain(),
        (_, true, Setup::Rxe) => without_peer_route(plain),
        (_, true, _) => plain(),
        (_, false, _) => {
            // Two pages in turn, so that the library too must export each time.
            let request = Request::new(Access::READ_WRITE).route(Route::DmaBuf);
            let requests = [PAGE, 0].map(|offset| request.range(offset, PAGE));
            register::by_library(bench, &bench.region(kind, 2 * PAGE)?, &requests, PAGE)
        }
    }
}
