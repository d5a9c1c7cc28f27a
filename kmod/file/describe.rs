// SPDX-License-Identifier: GPL-2.0

//! Reports on the module, its regions and its logs, and who may see what.

use super::ioctl::{self, name_of};
use crate::{
    counters,
    extent::Position,
    memory::Memory,
    refusal::{self, Outcome},
    region::{Listener, Name, RegionServices, Registry, Resource, RevocableMemory, NO_NAME},
    rights::Rights,
    sys::{
        compat,
        dma::NO_DEVICE_NAME,
        memory::{cache::Cache, cma::CmaArea},
        params,
        peer::peer_core,
        task::{self, Process, User},
    },
    uapi,
};
use kernel::{seq_file::SeqFile, seq_print, sync::Arc};
use zerocopy::FromZeros;

/// Administrators see everything; others their own, and what has been published.
fn visibility() -> impl Fn(&Process, &Name) -> bool {
    let (admin, caller) = (task::is_admin(), User::current());
    move |process, name| admin || process.user == caller || *name != NO_NAME
}

fn physical_address(region: &RevocableMemory) -> Option<u64> {
    region
        .first_address
        .filter(|_| task::is_admin())
        .map(Position::get)
}

fn process(process: &Process) -> uapi::peermem_process {
    uapi::peermem_process {
        uid: process.user.for_caller(),
        pid: process.pid_for_caller(),
        comm: process.comm,
    }
}

pub(super) fn cache(memory: &Memory) -> uapi::peermem_cache {
    match memory.cache {
        Cache::Uncached => uapi::PEERMEM_CACHE_UNCACHED,
        Cache::WriteCombined => uapi::PEERMEM_CACHE_WRITE_COMBINED,
        Cache::WriteBack => uapi::PEERMEM_CACHE_WRITE_BACK,
    }
}

pub(super) fn device(memory: &Memory) -> (uapi::peermem_bar, uapi::peermem_device_mode) {
    let Some(bar) = memory.bar() else {
        return (uapi::peermem_bar::new_zeroed(), uapi::PEERMEM_DEVICE_NONE);
    };
    let name = name_of(bar.device.address(), bar.index);
    if bar.owned {
        (name, uapi::PEERMEM_DEVICE_OWNED)
    } else {
        (name, uapi::PEERMEM_DEVICE_BORROWED)
    }
}

fn mask(bits: &[(u32, bool)]) -> u64 {
    let set = bits.iter().filter(|(_, is_set)| *is_set);
    set.fold(0, |all, (bit, _)| all | u64::from(*bit))
}

pub(super) fn module(registry: &Registry, call: &mut uapi::peermem_get_module) -> Outcome {
    let features = [
        (uapi::PEERMEM_FEATURE_PEER_ROUTE, peer_core::is_registered()),
        (uapi::PEERMEM_FEATURE_DMABUF_ROUTE, true),
        (uapi::PEERMEM_FEATURE_CMA, CmaArea::by_default().is_some()),
        (uapi::PEERMEM_FEATURE_ADOPT_BARS, params::adopt_bars()),
        (uapi::PEERMEM_FEATURE_ADOPT_RAM, params::adopt_ram()),
        (uapi::PEERMEM_FEATURE_CLAIMED_BARS, params::claimed_bars()),
        (uapi::PEERMEM_FEATURE_TRUST_P2P, params::trust_p2p()),
        (uapi::PEERMEM_FEATURE_TRUST_REREG, params::trust_rereg()),
        (uapi::PEERMEM_FEATURE_IOMMU_REVOKE, params::iommu_revoke()),
    ];
    let lacks = [
        (uapi::PEERMEM_LACKS_CMA, !compat::HAS_CMA),
        (uapi::PEERMEM_LACKS_P2P_CHECK, !compat::HAS_P2P_CHECK),
        (uapi::PEERMEM_LACKS_IOVA_RUN, !compat::HAS_IOVA_RUNS),
        (
            uapi::PEERMEM_LACKS_PINNED_REVOKE,
            !compat::HAS_PINNED_REVOKE,
        ),
        (
            uapi::PEERMEM_LACKS_REREG_GUARD,
            peer_core::is_registered() && !peer_core::guards_rereg(),
        ),
    ];
    *call = uapi::peermem_get_module {
        header: call.header,
        out_features: mask(&features),
        out_lacks: mask(&lacks),
        out_max_regions: Resource::Regions.quota(),
        out_cma_quota: Resource::CmaBytes.quota(),
        out_host_quota: Resource::HostBytes.quota(),
        out_regions: counters::REGIONS.get(),
        out_mrs: counters::MRS.get(),
        out_dmabufs: counters::DMABUFS.get(),
        out_mappings: counters::MAPPINGS.get(),
        out_cma_bytes: counters::CMA_BYTES.get(),
        out_host_bytes: counters::HOST_BYTES.get(),
        out_total_registrations: counters::TOTAL_REGISTRATIONS.get(),
        out_total_revocations: registry.services.revocations.total(),
        out_total_refusals: registry.services.refusals.total(),
        out_total_losses: registry.services.losses.total(),
    };
    Ok(())
}

pub(super) fn region(region: &RevocableMemory, rights: Rights, call: &mut uapi::peermem_info) {
    let status = region.status();
    let (out_bar, out_device_mode) = device(&region.memory);
    let place = region.place.as_deref();
    let node = place.and_then(|place| place.node);
    let flags = [
        (uapi::PEERMEM_INFO_ON_NODE, node.is_some()),
        (uapi::PEERMEM_INFO_WILL_SYNC, region.memory.is_synced),
        (uapi::PEERMEM_INFO_REVOKE_REQUESTED, status.was_requested),
    ];
    *call = uapi::peermem_info {
        header: call.header,
        after_id: call.after_id,
        out_id: region.id,
        out_length: region.length,
        out_start: region.start,
        out_physical: physical_address(region).unwrap_or(0),
        out_bar,
        out_source: region.source as u32,
        out_state: status.state.number(),
        out_reason: status.state.reason_number(),
        out_rights: rights.bits(),
        out_cache: cache(&region.memory),
        out_device_mode,
        out_extents: region.extent_count as u32,
        out_mrs: status.users.mrs,
        out_dmabufs: status.users.dmabufs,
        out_pinned: status.users.pinned,
        out_creator: process(&region.creator),
        out_name: status.name,
        out_flags: mask(&flags) as u32,
        out_numa_node: node.map_or(0, |node| node.number()),
        out_cards: status.users.cards,
        out_pinning_cards: status.users.pinning_cards,
        out_placement: place.map_or_else(FromZeros::new_zeroed, |place| place.asked),
        overlapping_id: call.overlapping_id,
        out_held_back: status.users.held_back,
        out_lost_cards: status.users.lost_cards,
        out_transfers: status.users.transfers,
        out_padding: 0,
    };
}

fn next_overlapping(
    registry: &Registry,
    after_id: u64,
    id: u64,
) -> Outcome<Option<Arc<RevocableMemory>>> {
    ioctl::require_admin()?;
    let other = registry.get(id).ok_or(refusal::NOT_FOUND.of(id))?;
    for found in registry.near(after_id, &other) {
        if found.id != id && found.overlaps(&other)? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

pub(super) fn next_region(registry: &Registry, call: &mut uapi::peermem_info) -> Outcome {
    let visible = visibility();
    let found = match call.overlapping_id {
        0 => (registry.after(call.after_id)).find(|it| visible(&it.creator, &it.status().name)),
        id => next_overlapping(registry, call.after_id, id)?,
    };
    let found = found.ok_or(refusal::NOT_FOUND)?;
    let rights = Rights::access(found.writable).with(Rights::REVOKE);
    region(&found, rights, call);
    Ok(())
}

fn hold(listener: &Listener) -> Option<uapi::peermem_hold> {
    Some(match listener {
        Listener::Mr(_) => uapi::PEERMEM_HOLD_MR,
        Listener::DmaBuf(_) | Listener::PinnedDmaBuf(_) | Listener::AdoptedDmaBuf(_) => {
            uapi::PEERMEM_HOLD_DMABUF
        }
        Listener::Importer => uapi::PEERMEM_HOLD_IMPORTER,
        Listener::Transfer => uapi::PEERMEM_HOLD_TRANSFER,
        Listener::Card {
            is_held_back: true, ..
        } => uapi::PEERMEM_HOLD_HELD_BACK,
        Listener::Card { .. } => uapi::PEERMEM_HOLD_CARD,
        Listener::LostCard => uapi::PEERMEM_HOLD_LOST_CARD,
        Listener::Lingering(_) | Listener::Cut(_) | Listener::Cpu(_) => return None,
    })
}

pub(super) fn next_holder(registry: &Registry, call: &mut uapi::peermem_holder) -> Outcome {
    let visible = visibility();
    let region = registry
        .get(call.id)
        .filter(|region| visible(&region.creator, &region.status().name))
        .ok_or(refusal::NOT_FOUND.of(call.id))?;
    let found = region
        .holders_after(call.after_key, Clone::clone)
        .filter(|(_, holder)| visible(&holder.process, &NO_NAME))
        .find_map(|(key, holder)| {
            let reach = holder.reach;
            Some(uapi::peermem_holder {
                out_key: key,
                out_hold: hold(&holder.listener)?,
                out_pins: holder.listener.pins().into(),
                out_process: process(&holder.process),
                out_device: reach.map_or(NO_DEVICE_NAME, |it| it.device),
                out_range: uapi::peermem_range {
                    offset: reach.map_or(0, |it| it.offsets.start()),
                    length: reach.map_or(0, |it| it.offsets.length()),
                },
                out_rights: reach.map_or(0, |it| Rights::access(it.writable).bits()),
                out_padding: 0,
                ..*call
            })
        });
    *call = found.ok_or(refusal::NOT_FOUND)?;
    Ok(())
}

pub(super) fn next_event(services: &RegionServices, call: &mut uapi::peermem_event) -> Outcome {
    let log = match call.log {
        uapi::PEERMEM_LOG_REVOCATIONS => &services.revocations,
        uapi::PEERMEM_LOG_REFUSALS => &services.refusals,
        uapi::PEERMEM_LOG_LOSSES => &services.losses,
        uapi::PEERMEM_LOG_STOPS => &services.stops,
        log => return Err(refusal::UNKNOWN_VALUE.of(log)),
    };
    let wait = call.header.flags & uapi::PEERMEM_EVENT_WAIT != 0;
    let visible = visibility();
    let found = log.next(call.after_sequence, wait, |e| visible(&e.process, &e.name))?;
    let event = found.event;
    *call = uapi::peermem_event {
        header: call.header,
        after_sequence: call.after_sequence,
        log: call.log,
        out_cause: event.cause,
        out_sequence: found.sequence,
        out_lost: found.lost,
        out_time_ns: event.time_ns,
        out_id: event.id,
        out_address: event.address,
        out_length: event.length,
        out_asked: event.asked,
        out_limit: event.limit,
        out_process: process(&event.process),
        out_name: event.name,
        out_card: event
            .card
            .map_or_else(FromZeros::new_zeroed, |card| name_of(card, 0)),
        out_revoker: (event.revoker.as_ref()).map_or_else(FromZeros::new_zeroed, process),
    };
    Ok(())
}

/// The values are those of the header's enums.
pub(super) fn fdinfo(region: &RevocableMemory, rights: Rights, out: &SeqFile) {
    let status = region.status();
    let lines = [
        ("id", region.id),
        ("source", region.source as u64),
        ("state", status.state.number().into()),
        ("reason", status.state.reason_number().into()),
        ("rights", rights.bits().into()),
        ("length", region.length),
        ("mrs", status.users.mrs.into()),
        ("dmabufs", status.users.dmabufs.into()),
    ];
    for (key, value) in lines {
        seq_print!(out, "peermem-{}:\t{}\n", key, value);
    }
    if let Some(physical) = physical_address(region) {
        seq_print!(out, "peermem-physical:\t{:#x}\n", physical);
    }
}
