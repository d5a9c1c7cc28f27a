// SPDX-License-Identifier: GPL-2.0

//! Reads the inputs of [`crate::admit`], each once, and turns its denials into refusals.

use super::path;
use crate::{
    admit::{self, Client, Denial, Device, Dma, Flaw, Keeper, Missing, Path, Policy},
    memory::{Bar, Kind, Memory},
    refusal::{self, Refusal},
    region::Held,
    sys::{compat, dma, memory::cache::Cache, params, pci, peer::peer_core},
    uapi,
};

/// The PCI base classes of displays and of processing accelerators.
const GPU_CLASSES: [u8; 2] = [0x03, 0x12];

pub(super) fn policy() -> Policy {
    Policy {
        iommu_revoke: params::iommu_revoke(),
        trust_rereg: params::trust_rereg(),
        guards_rereg: peer_core::guards_rereg(),
        has_iova_runs: compat::HAS_IOVA_RUNS,
    }
}

pub(super) fn of_memory(memory: &Memory, keeper: Keeper, writable: bool) -> admit::Memory {
    admit::Memory {
        kind: match memory.kind {
            Kind::Ram => admit::Kind::Ram,
            Kind::Bar(_) => admit::Kind::Bar,
            Kind::Reserved => admit::Kind::Reserved,
        },
        keeper,
        writable,
        is_cached: memory.cache == Cache::WriteBack,
        sees_caches: memory.cache.agrees_with_direct_map(),
        will_sync: memory.is_synced,
    }
}

pub(super) fn of_held(held: &Held, writable: bool) -> admit::Memory {
    let keeper = match held {
        Held::Region(_) => Keeper::Region,
        Held::Adopted(adopted) => Keeper::Adopted(adopted.origin),
    };
    of_memory(&held.memory, keeper, writable)
}

pub(super) fn gpu_class(device: &dma::Device) -> Option<u8> {
    let class = pci::Device::nearest(device)?.base_class();
    GPU_CLASSES.contains(&class).then_some(class)
}

/// Looks only for those that matter to `client`.
fn flaw(device: &dma::Device, client: Client) -> Option<Flaw> {
    match client {
        // The PCI function of bnxt_re belongs to bnxt_en.
        Client::Mr { .. } => {
            device.by_driver(&[(c"bnxt_en", Flaw::StopsLate), (c"erdma", Flaw::NeverStops)])
        }
        Client::Card => None,
        Client::Importer { .. } => match compat::HAS_REVOCABLE_MLX5 {
            true => None,
            false => device.by_driver(&[(c"mlx5_core", Flaw::MustNotBeTold)]),
        }
        .or_else(|| gpu_class(device).map(Flaw::IsGpu)),
    }
}

pub(super) fn of_device(device: &dma::Device, memory: &Memory, client: Client) -> Device {
    let translated = device.is_translated();
    let to_bar = |bar: &Bar| path::choose(&bar.device, device, translated);
    Device::Dma(Dma {
        translated,
        coherent: device.is_coherent(),
        path: memory.bar().map_or(Path::HostBridge, to_bar),
        flaw: flaw(device, client),
    })
}

impl From<Missing> for u64 {
    fn from(missing: Missing) -> Self {
        let bits = [
            (missing.parameter, uapi::PEERMEM_MISSING_PARAMETER),
            (missing.iommu, uapi::PEERMEM_MISSING_IOMMU),
            (missing.kernel, uapi::PEERMEM_MISSING_KERNEL),
            (missing.path, uapi::PEERMEM_MISSING_PATH),
            (missing.dma_only, uapi::PEERMEM_MISSING_DMA_ONLY),
        ];
        let set = bits.into_iter().filter(|(is_set, _)| *is_set);
        set.fold(0, |all, (_, bit)| all | u64::from(bit))
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::ReadOnly => refusal::READ_ONLY,
            Denial::ReadOnlyUnguarded => refusal::READ_ONLY_UNGUARDED,
            Denial::ExportReadOnly(missing) => refusal::EXPORT_READ_ONLY.of(missing),
            Denial::Adopted(missing) => refusal::ADOPTED.of(missing),
            Denial::PinnedBar if compat::HAS_IOVA_RUNS => refusal::PINNED_BAR,
            Denial::PinnedBar => refusal::PINNED_BAR.of(uapi::PEERMEM_MISSING_KERNEL),
            Denial::ImporterNotRevocable(missing) => refusal::IMPORTER_NOT_REVOCABLE.of(missing),
            Denial::ImporterIsGpu(class) => refusal::IMPORTER_IS_GPU.of(class),
            Denial::ImporterNoP2p => refusal::IMPORTER_NO_P2P,
            Denial::NicDoesNotStop(missing) => refusal::NIC_DOES_NOT_STOP.of(missing),
            Denial::CardNotConfined(missing) => refusal::CARD_NOT_CONFINED.of(missing),
            Denial::UncachedView => refusal::UNCACHED_VIEW,
            Denial::NotCoherent => refusal::NOT_COHERENT,
            Denial::Topology if compat::HAS_P2P_CHECK => refusal::TOPOLOGY,
            Denial::Topology => refusal::TOPOLOGY.of(uapi::PEERMEM_LACKS_P2P_CHECK),
        }
    }
}
