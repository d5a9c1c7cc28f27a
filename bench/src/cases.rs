// SPDX-License-Identifier: MIT OR Apache-2.0

//! Measures each case. `docs/performance.md` says what each includes.

mod cache;
mod footprint;
mod mapping;
mod register;
mod revoke;
mod scale;
mod transfer;
mod window;

use crate::bench::Bench;
use crate::case::{Case, Kind};
use crate::meter::Figure;
use anyhow::Result;

pub fn measure(bench: &Bench, case: Case) -> Result<Figure> {
    match case {
        Case::Register(kind, size) => register::plain(bench, kind, size),
        Case::RegisterOnStock(size) => register::plain(bench, Kind::Host, size),
        Case::RegisterByLibrary(size) => register::by_library(bench, size),
        Case::RegisterAdoptedOnce(size) => register::adopted_once(bench, size),
        Case::RegisterAmong { regions } => register::among(bench, regions),
        Case::Create(kind, size) => mapping::create(bench, kind, size),
        Case::CacheHit => cache::ours(bench),
        Case::CacheRefusal { entries } => cache::refusal(bench, entries),
        Case::LibfabricHit => cache::libfabric(bench),
        Case::Window => window::bind_and_invalidate(bench),
        Case::Transfer(verb, kind) => transfer::direct(bench, verb, kind),
        Case::TransferAndCopy(verb, kind) => transfer::with_copy(bench, verb, kind),
        Case::Revoke(kind, size) => revoke::region(bench, kind, size),
        Case::Scale(work, amount) => scale::per_unit(bench, work, amount),
        Case::TouchCma(size) => mapping::touch_cma(bench, size),
        Case::TouchHeap(size) => mapping::touch_heap(bench, size),
        Case::KernelMemory(size) => footprint::of_one_mr(bench, size),
        Case::Misplaced => mapping::misplaced(bench),
        Case::Limit(bytes) => Ok(Figure::count(bytes as f64)),
        Case::Placements => Ok(Figure::count(mapping::placements().count() as f64)),
    }
}
