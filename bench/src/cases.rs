// SPDX-License-Identifier: MIT OR Apache-2.0

//! Measures each case. `docs/performance.md` says what each includes.

mod cache;
mod command;
mod copy;
mod file;
mod footprint;
mod import;
mod mapping;
mod preload;
mod register;
mod revoke;
mod scale;
mod stop;
mod transfer;
mod window;

use crate::bench::Bench;
use crate::case::Case;
use crate::meter::Figure;
use anyhow::Result;

/// Measures a case that [`measure`] hands to a process of its own.
pub fn measure_alone(bench: &Bench, case: Case) -> Result<Figure> {
    match case {
        Case::Preload(kind, is_preloaded) => preload::inside(bench, kind, is_preloaded),
        Case::PreloadLibfabricHit(_) => cache::libfabric(bench),
        _ => measure(bench, case),
    }
}

pub fn measure(bench: &Bench, case: Case) -> Result<Figure> {
    match case {
        Case::Register(kind, size) => register::plain(bench, kind, size),
        Case::ByLibrary(kind, size) => register::again(bench, kind, size),
        Case::RegisterAdoptedOnce(size) => register::adopted_once(bench, size),
        Case::RegisterAmong { regions } => register::among(bench, regions),
        Case::Create(kind, size) => mapping::create(bench, kind, size),
        Case::CreateInHeap(size) => mapping::create_in_heap(bench, size),
        Case::CreateMemfd(size) => mapping::create_memfd(bench, size),
        Case::Handle(verb, size) => file::handle(bench, verb, size),
        Case::Memfd(verb, size) => file::plain_file(bench, verb, size),
        Case::Record(kind) => file::record(bench, kind),
        Case::Command(command, regions) => command::among(bench, command, regions),
        Case::DmaBuf(exporter, size) => import::whole(bench, exporter, size),
        Case::Slice(route, size) => import::slice(bench, route, size),
        Case::Preload(_, is_preloaded) | Case::PreloadLibfabricHit(is_preloaded) => {
            preload::apart(case, is_preloaded)
        }
        Case::Stop(kind, size) => stop::touched_region(bench, kind, size),
        Case::Copy(copier, verb, cache) => copy::mebibyte(bench, copier, verb, cache),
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
