// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the module reports: its counters, regions, address ranges and events.

use std::time::{Duration, SystemTime};

use crate::{
    Bar, CacheMode, DeviceMode, Features, Hold, Lacks, MemoryKind, PciAddress, Placement, Reason,
    Refusal, Rights, Source, State, abi, name,
};

/// The module's features, limits and counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Module {
    /// What it can do on this kernel.
    pub features: Features,
    /// What this kernel lacks.
    pub lacks: Lacks,
    /// Regions and adopted ranges allowed for each user.
    pub max_regions: u64,
    /// CMA bytes allowed for each user.
    pub cma_quota: u64,
    /// Host bytes allowed for each user.
    pub host_quota: u64,
    /// Regions and adopted ranges that exist, revoked ones included.
    pub regions: u64,
    /// MRs on the peer route that are not deregistered.
    pub mrs: u64,
    /// Exported dma-bufs that are open.
    pub dmabufs: u64,
    /// Mappings that NICs hold, on either route.
    pub mappings: u64,
    /// CMA held by live regions.
    pub cma_bytes: u64,
    /// Host memory held by live regions.
    pub host_bytes: u64,
    /// Mappings made for NICs since the module loaded.
    pub total_registrations: u64,
    /// Revocations since then, which is the sequence number of the latest.
    pub total_revocations: u64,
    /// Refused registrations since then, which is the sequence number of the latest.
    pub total_refusals: u64,
    /// Losses of cards since then, which is the sequence number of the latest.
    pub total_losses: u64,
}

impl From<abi::peermem_get_module> for Module {
    fn from(raw: abi::peermem_get_module) -> Self {
        Self {
            features: Features::from_bits_retain(raw.out_features),
            lacks: Lacks::from_bits_retain(raw.out_lacks),
            max_regions: raw.out_max_regions,
            cma_quota: raw.out_cma_quota,
            host_quota: raw.out_host_quota,
            regions: raw.out_regions,
            mrs: raw.out_mrs,
            dmabufs: raw.out_dmabufs,
            mappings: raw.out_mappings,
            cma_bytes: raw.out_cma_bytes,
            host_bytes: raw.out_host_bytes,
            total_registrations: raw.out_total_registrations,
            total_revocations: raw.out_total_revocations,
            total_refusals: raw.out_total_refusals,
            total_losses: raw.out_total_losses,
        }
    }
}

/// How far a forced revocation has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "devices may still reach the memory"]
pub enum Revocation {
    /// The state is [`State::Revoked`]: nothing touches the memory again.
    Complete,
    /// Every mapping, peer-route MR and revocable importer has stopped, but the importers of pinned
    /// dma-bufs, cards that no IOMMU can cut off, and direct I/O can still reach the memory. It stays
    /// allocated, and the state stays [`State::Revoking`], until the last of those has let go.
    Pinned {
        /// The pinned dma-bufs that are still open.
        dmabufs: u64,
        /// Their importers' mappings, the cards and the transfers. Some drivers use a dma-buf unmapped.
        mappings: u64,
    },
}

impl Revocation {
    /// Reads the header of a forced call that succeeded.
    pub(crate) fn from_header(header: &abi::peermem_header) -> Self {
        match header.out_refusal {
            abi::PEERMEM_REFUSAL_NONE => Self::Complete,
            _ => Self::Pinned {
                dmabufs: header.out_asked,
                mappings: header.out_limit,
            },
        }
    }
}

/// A process, as the caller's namespaces see it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Process {
    /// Its user.
    pub uid: u32,
    /// Its id; zero if the caller is not in the initial PID namespace.
    pub pid: i32,
    /// Its command name, escaped so that it is safe to print.
    pub comm: String,
}

impl From<abi::peermem_process> for Process {
    fn from(raw: abi::peermem_process) -> Self {
        Self {
            uid: raw.uid,
            pid: raw.pid,
            comm: name::printable(&raw.comm),
        }
    }
}

/// A region or adopted range.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// Never reused while the module is loaded.
    pub id: u64,
    /// The length in bytes.
    pub length: u64,
    /// The offset in the BAR, or for an adopted range the address in its process.
    pub start: u64,
    /// The first physical address; shown to administrators only.
    pub physical: Option<u64>,
    /// The BAR that holds the memory.
    pub bar: Option<Bar>,
    /// Where the memory comes from.
    pub source: Source,
    /// Whether it is live.
    pub state: State,
    /// Why it was revoked.
    pub reason: Reason,
    /// The rights of the handle, or in a list those of the region.
    pub rights: Rights,
    /// The cache mode that was obtained.
    pub cache: CacheMode,
    /// Whether the BAR is owned or borrowed.
    pub device_mode: DeviceMode,
    /// The number of physically contiguous pieces.
    pub extents: u32,
    /// MRs on the peer route that are not deregistered.
    pub mrs: u32,
    /// Exported dma-bufs that are open.
    pub dmabufs: u32,
    /// Those of them that were exported as pinned.
    pub pinned: u32,
    /// Who made it.
    pub creator: Process,
    /// Its published name.
    pub name: Option<String>,
    /// The NUMA node that has all of a CMA or host region, if one does.
    pub numa_node: Option<u32>,
    /// What its creator asked of its place.
    pub placement: Placement,
    /// Whether its creator said that its users sync.
    pub will_sync: bool,
    /// The cards that are attached.
    pub cards: u32,
    /// The attachments, held back or not, that no IOMMU can cut off.
    pub pinning_cards: u32,
    /// The attachments whose card was detached, and is not known to have stopped.
    pub held_back: u32,
    /// The cards that were attached, and now neither fill nor read it.
    pub lost_cards: u32,
    /// The calls of [`Region::direct_io`](crate::Region::direct_io) that are in progress.
    pub transfers: u32,
    /// Whether someone has asked for its revocation, whichever reason came first.
    pub revoke_requested: bool,
}

/// A PCI function that is withheld, or has addresses held back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restricted {
    /// Its address. It need not be present.
    pub device: PciAddress,
    /// Whether an administrator has revoked it, and not yet admitted it.
    pub is_withheld: bool,
    /// The bytes of its addresses that are kept because it may not have stopped.
    pub held_back: u64,
}

/// An MR, a dma-buf, an importer, a card or a transfer that holds a region or an adopted range.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Which of those it is.
    pub hold: Hold,
    /// Whether it makes a revoke without force fail.
    pub pins: bool,
    /// Who made it, which need not be who has it now.
    pub process: Process,
    /// The kernel's name for the NIC, importer or card. A software NIC has none on the peer route.
    pub device: Option<String>,
    /// Where the bytes begin that it can reach.
    pub offset: u64,
    /// How many they are. In a ring they may run past the end.
    pub length: u64,
    /// Whether it can read them, or write them too.
    pub rights: Rights,
}

impl From<abi::peermem_holder> for Holder {
    fn from(raw: abi::peermem_holder) -> Self {
        Self {
            hold: Hold::from_raw(raw.out_hold),
            pins: raw.out_pins != 0,
            process: raw.out_process.into(),
            device: name::decode(&raw.out_device),
            offset: raw.out_range.offset,
            length: raw.out_range.length,
            rights: Rights::from_bits_retain(raw.out_rights),
        }
    }
}

fn bar(raw: abi::peermem_bar, device_mode: u32) -> Option<Bar> {
    (device_mode != abi::PEERMEM_DEVICE_NONE).then(|| Bar::from_raw(raw))
}

fn nonzero(value: u64) -> Option<u64> {
    (value != 0).then_some(value)
}

impl From<abi::peermem_info> for Info {
    fn from(raw: abi::peermem_info) -> Self {
        Self {
            id: raw.out_id,
            length: raw.out_length,
            start: raw.out_start,
            physical: nonzero(raw.out_physical),
            bar: bar(raw.out_bar, raw.out_device_mode),
            source: Source::from_raw(raw.out_source),
            state: State::from_raw(raw.out_state),
            reason: Reason::from_raw(raw.out_reason),
            rights: Rights::from_bits_retain(raw.out_rights),
            cache: CacheMode::from_raw(raw.out_cache),
            device_mode: DeviceMode::from_raw(raw.out_device_mode),
            extents: raw.out_extents,
            mrs: raw.out_mrs,
            dmabufs: raw.out_dmabufs,
            pinned: raw.out_pinned,
            creator: raw.out_creator.into(),
            numa_node: (raw.out_flags & abi::PEERMEM_INFO_ON_NODE != 0)
                .then_some(raw.out_numa_node),
            placement: raw.out_placement.into(),
            will_sync: raw.out_flags & abi::PEERMEM_INFO_WILL_SYNC != 0,
            cards: raw.out_cards,
            pinning_cards: raw.out_pinning_cards,
            held_back: raw.out_held_back,
            lost_cards: raw.out_lost_cards,
            transfers: raw.out_transfers,
            revoke_requested: raw.out_flags & abi::PEERMEM_INFO_REVOKE_REQUESTED != 0,
            name: name::decode(&raw.out_name),
        }
    }
}

/// What is at the start of an address range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Query {
    /// The bytes that this answer covers. Ask again for the rest.
    pub length: u64,
    /// The region or adopted range there.
    pub id: Option<u64>,
    /// The BAR there.
    pub bar: Option<Bar>,
    /// The kind of memory.
    pub kind: MemoryKind,
    /// The read and write rights that an MR could have.
    pub rights: Rights,
    /// Whether the BAR is owned or borrowed.
    pub device_mode: DeviceMode,
    /// The cache mode; the default where it is not known.
    pub cache: CacheMode,
    /// Why it cannot be registered, if it cannot.
    pub refusal: Option<Refusal>,
}

impl From<abi::peermem_query> for Query {
    fn from(raw: abi::peermem_query) -> Self {
        Self {
            length: raw.out_length,
            id: nonzero(raw.out_id),
            bar: bar(raw.out_bar, raw.out_device_mode),
            kind: MemoryKind::from_raw(raw.out_memory),
            rights: Rights::from_bits_retain(raw.out_rights),
            device_mode: DeviceMode::from_raw(raw.out_device_mode),
            cache: CacheMode::from_raw(raw.out_cache),
            refusal: Refusal::from_header(&raw.header),
        }
    }
}

/// One of the module's event logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Log {
    /// Revocations.
    Revocations = abi::PEERMEM_LOG_REVOCATIONS,
    /// Registrations refused on either route.
    Refusals = abi::PEERMEM_LOG_REFUSALS,
    /// Cards that regions have lost.
    Losses = abi::PEERMEM_LOG_LOSSES,
}

/// What an event records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum What {
    /// Memory was revoked.
    Revoked(Reason),
    /// A registration was refused.
    Refused(Refusal),
    /// A region has lost this card.
    Lost(PciAddress, Reason),
}

/// An entry of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Counts from 1 in each log.
    pub sequence: u64,
    /// Events before this one that were overwritten before they were read.
    pub lost: u64,
    /// When it happened.
    pub time: SystemTime,
    /// What happened.
    pub what: What,
    /// The region; `None` for a refusal on the peer route.
    pub id: Option<u64>,
    /// The address given to a refused `ibv_reg_mr`.
    pub address: u64,
    /// The length of the region, or of the refused range.
    pub length: u64,
    /// The region's creator, or the process that was refused.
    pub process: Process,
    /// The region's published name. A refusal has none.
    pub name: Option<String>,
    /// Who caused a revocation or a loss, unless a BAR was only found moved or off.
    pub revoker: Option<Process>,
}

impl From<abi::peermem_event> for Event {
    fn from(raw: abi::peermem_event) -> Self {
        let reason = Reason::from_raw(raw.out_cause);
        let what = match raw.log {
            abi::PEERMEM_LOG_REVOCATIONS => What::Revoked(reason),
            abi::PEERMEM_LOG_LOSSES => What::Lost(Bar::from_raw(raw.out_card).device, reason),
            _ => What::Refused(Refusal::new(
                crate::Cause::from_raw(raw.out_cause),
                raw.out_asked,
                raw.out_limit,
            )),
        };
        Self {
            sequence: raw.out_sequence,
            lost: raw.out_lost,
            time: SystemTime::UNIX_EPOCH + Duration::from_nanos(raw.out_time_ns),
            what,
            id: nonzero(raw.out_id),
            address: raw.out_address,
            length: raw.out_length,
            process: raw.out_process.into(),
            name: name::decode(&raw.out_name),
            revoker: Some(Process::from(raw.out_revoker))
                .filter(|it| (it.uid, it.pid, &*it.comm) != (0, 0, "")),
        }
    }
}
