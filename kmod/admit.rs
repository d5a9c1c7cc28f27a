// SPDX-License-Identifier: GPL-2.0

//! May this device have this memory, by which addresses, and what stops it?
//!
//! The inputs are plain values that the caller has read once. This file imports nothing, so that
//! `tests/logic` can run it on the host over every combination of them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Ram,
    Bar,
    /// Set aside by firmware, the device tree or `memmap=`: no pages, and no device.
    Reserved,
}

/// What a mapping says about the memory behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// Its driver may free or reuse the memory as soon as the mapping has changed.
    DriverMapping,
    /// It stands for a BAR itself, which stays what it is. A change still begins a revocation.
    BarMapping,
    /// As `BarMapping`, but only what happens to the device revokes it.
    BarItself,
}

/// Who decides when the memory goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keeper {
    Region,
    Adopted(Origin),
    /// A process's ordinary pages, which the MR has pinned.
    Pin,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Memory {
    pub(crate) kind: Kind,
    pub(crate) keeper: Keeper,
    /// Whether the caller's handle or mapping may write it.
    pub(crate) writable: bool,
    /// Whether the CPU's view of it is cached.
    pub(crate) is_cached: bool,
    /// Whether that view sees what a coherent device writes.
    pub(crate) sees_caches: bool,
    pub(crate) will_sync: bool,
}

/// How a device's requests get to the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Path {
    /// By addresses from the DMA API, and so through the IOMMU if there is one.
    HostBridge,
    /// By a BAR's bus addresses.
    Switch,
    /// Nobody vouches for the way to that BAR.
    Unapproved,
}

/// A known fault of a device's driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    /// On the peer route it may report a stop a moment before that has happened.
    StopsLate,
    /// On the peer route it ignores an invalidation.
    NeverStops,
    /// Telling it to unmap a dma-buf can harm another of its MRs.
    MustNotBeTold,
    /// A display or accelerator, of this PCI class, takes an invalidation for a move: xe does not
    /// unmap, and amdgpu pins what it scans out.
    IsGpu(u8),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Dma {
    pub(crate) translated: bool,
    pub(crate) coherent: bool,
    pub(crate) path: Path,
    pub(crate) flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Device {
    /// A software NIC, which copies with the CPU.
    Cpu,
    Dma(Dma),
}

/// What a dma-buf importer offers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Abilities {
    pub(crate) revocable: bool,
    /// Whether it attached with operations, as the RDMA core does also for a NIC that pins.
    pub(crate) dynamic: bool,
    pub(crate) peer_to_peer: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Client {
    /// An MR on the peer route.
    Mr { writable: bool },
    /// It maps for writing whatever it is given.
    Importer { offers: Abilities, pinned: bool },
    /// It gets the rights of the handle.
    Card,
}

/// The module's parameters, and what the kernel and the peer-memory core can do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) iommu_revoke: bool,
    pub(crate) trust_rereg: bool,
    /// Whether the core keeps `ibv_rereg_mr` from adding write access.
    pub(crate) guards_rereg: bool,
    /// Whether I/O addresses can be unmapped and stay reserved.
    pub(crate) has_iova_runs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Via {
    Cpu,
    DmaApi,
    IovaRun,
    Bus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// A revocation tells its driver, and waits.
    Driver,
    /// Its driver is told a moment after a mapping has changed, which does no harm to a BAR.
    DriverLater,
    Iommu {
        tell_driver: bool,
    },
    /// The memory stays until the device lets go.
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub(crate) via: Via,
    pub(crate) stop: Stop,
    /// Whether the device's addresses allow writing.
    pub(crate) writable: bool,
    pub(crate) needs_sync: bool,
}

/// Why the IOMMU will not enforce what a driver cannot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Missing {
    pub(crate) parameter: bool,
    pub(crate) iommu: bool,
    pub(crate) kernel: bool,
    pub(crate) path: bool,
    /// The importer may also write with the CPU.
    pub(crate) dma_only: bool,
}

/// The header describes the refusal of each name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Denial {
    ReadOnly,
    ReadOnlyUnguarded,
    ExportReadOnly(Missing),
    Adopted(Missing),
    PinnedBar,
    ImporterNotRevocable(Missing),
    ImporterIsGpu(u8),
    ImporterNoP2p,
    NicDoesNotStop(Missing),
    CardNotConfined(Missing),
    UncachedView,
    NotCoherent,
    Topology,
}

impl Missing {
    /// For the IOMMU to see every request of `dma`. An export has no device yet.
    fn to_guard(dma: Option<Dma>) -> Self {
        Self {
            iommu: dma.is_some_and(|dma| !dma.translated),
            path: dma.is_some_and(|dma| dma.translated && dma.path == Path::Switch),
            ..Self::default()
        }
    }

    /// For it to block the addresses at a revocation, and keep them reserved.
    fn to_cut(dma: Option<Dma>, policy: Policy) -> Self {
        Self {
            kernel: !policy.has_iova_runs,
            ..Self::to_guard(dma)
        }
    }

    /// A NIC may take an IOMMU fault for a failure of the whole device, so importers need consent.
    fn for_importer(self, policy: Policy) -> Self {
        Self {
            parameter: !policy.iommu_revoke,
            ..self
        }
    }

    fn is_nothing(self) -> bool {
        self == Self::default()
    }

    fn or(self, denial: fn(Self) -> Denial) -> Result<(), Denial> {
        match self.is_nothing() {
            true => Ok(()),
            false => Err(denial(self)),
        }
    }
}

pub(crate) fn may_export(memory: Memory, pinned: bool, policy: Policy) -> Result<(), Denial> {
    if memory.keeper == Keeper::Adopted(Origin::DriverMapping) {
        let missing = Missing::to_cut(None, policy).for_importer(policy);
        missing.or(Denial::Adopted)?;
    }
    if !memory.writable {
        let missing = Missing::to_guard(None).for_importer(policy);
        missing.or(Denial::ExportReadOnly)?;
    }
    match (pinned, memory.keeper, memory.kind) {
        (false, ..) | (true, Keeper::Region, Kind::Ram) => Ok(()),
        (true, Keeper::Region, _) => Err(Denial::PinnedBar),
        (true, ..) => Err(Denial::Adopted(Missing::default())),
    }
}

/// All that an importer is asked when it attaches: a display may attach and never map.
pub(crate) fn how_to_stop(
    memory: Memory,
    device: Device,
    client: Client,
    policy: Policy,
) -> Result<Stop, Denial> {
    let dma = match device {
        Device::Dma(dma) => dma,
        // Only our own peer core has a software NIC.
        Device::Cpu => match client {
            Client::Mr { writable: true } if !memory.writable => return Err(Denial::ReadOnly),
            Client::Mr { .. } => return Ok(Stop::Driver),
            _ => return Err(Denial::Topology),
        },
    };
    match client {
        Client::Mr { writable } => stop_mr(memory, dma, writable, policy),
        Client::Importer { offers, pinned } => stop_importer(memory, dma, offers, pinned, policy),
        Client::Card => stop_card(memory, dma, policy),
    }
}

fn stop_mr(memory: Memory, dma: Dma, writable: bool, policy: Policy) -> Result<Stop, Denial> {
    let to_guard = Missing::to_guard(Some(dma));
    if !memory.writable && writable {
        return Err(Denial::ReadOnly);
    }
    if !(memory.writable || policy.guards_rereg || to_guard.is_nothing() || policy.trust_rereg) {
        return Err(Denial::ReadOnlyUnguarded);
    }
    // A revocation ends the mappings itself, which an IOMMU then enforces.
    match dma.flaw.filter(|_| memory.keeper != Keeper::Pin) {
        Some(Flaw::StopsLate) => to_guard,
        Some(Flaw::NeverStops) => Missing::to_cut(Some(dma), policy),
        _ => Missing::default(),
    }
    .or(Denial::NicDoesNotStop)?;
    Ok(Stop::Driver)
}

fn stop_importer(
    memory: Memory,
    dma: Dma,
    offers: Abilities,
    pinned: bool,
    policy: Policy,
) -> Result<Stop, Denial> {
    let can_be_told =
        offers.revocable && !matches!(dma.flaw, Some(Flaw::IsGpu(_) | Flaw::MustNotBeTold));
    match (dma.flaw, pinned) {
        (Some(Flaw::IsGpu(class)), false) => return Err(Denial::ImporterIsGpu(class)),
        (Some(Flaw::IsGpu(_)), true) => {}
        _ if can_be_told || offers.dynamic => {}
        // Some of the others, such as the network stack, keep a mapping after its device has gone.
        (_, false) => return Err(Denial::ImporterNotRevocable(Missing::default())),
        (_, true) if memory.writable => {}
        (_, true) => {
            return Err(Denial::ExportReadOnly(Missing {
                dma_only: true,
                ..Missing::default()
            }))
        }
    }
    if !memory.writable {
        let missing = Missing::to_guard(Some(dma)).for_importer(policy);
        missing.or(Denial::ExportReadOnly)?;
    }
    let cut = |denial, tell_driver| {
        let missing = Missing::to_cut(Some(dma), policy).for_importer(policy);
        missing.or(denial).map(|()| Stop::Iommu { tell_driver })
    };
    let stop = match (can_be_told, memory.keeper) {
        (false, _) if pinned => may_export(memory, true, policy).map(|()| Stop::Never)?,
        (false, _) => cut(Denial::ImporterNotRevocable, false)?,
        (true, Keeper::Region | Keeper::Pin) => Stop::Driver,
        (true, Keeper::Adopted(Origin::DriverMapping)) => cut(Denial::Adopted, true)?,
        (true, Keeper::Adopted(Origin::BarMapping)) => {
            cut(Denial::Adopted, true).unwrap_or(Stop::DriverLater)
        }
        (true, Keeper::Adopted(Origin::BarItself)) => Stop::DriverLater,
    };
    if !offers.peer_to_peer && memory.kind != Kind::Ram {
        return Err(Denial::ImporterNoP2p);
    }
    Ok(stop)
}

/// Nothing can ask a card to stop.
fn stop_card(memory: Memory, dma: Dma, policy: Policy) -> Result<Stop, Denial> {
    let to_cut = Missing::to_cut(Some(dma), policy);
    match (memory.keeper, memory.kind) {
        (Keeper::Region, Kind::Ram) if memory.writable => Missing::default(),
        (Keeper::Region, Kind::Ram) => Missing::to_guard(Some(dma)),
        (Keeper::Region, _) => to_cut,
        _ => return Err(Denial::Adopted(Missing::default())),
    }
    .or(Denial::CardNotConfined)?;
    Ok(match to_cut.is_nothing() {
        true => Stop::Iommu { tell_driver: false },
        false => Stop::Never,
    })
}

/// Returns whether it takes cache maintenance for the device and the CPU to see the same bytes.
fn needs_sync(memory: Memory, dma: Dma) -> Result<bool, Denial> {
    match (memory.kind, dma.coherent) {
        (Kind::Bar, _) | (Kind::Reserved, true) => Ok(false),
        (Kind::Ram, true) if memory.sees_caches => Ok(false),
        // Its writes may stay in a cache, which the CPU's view would go past.
        (Kind::Ram, true) => Err(Denial::UncachedView),
        (_, false) if !memory.is_cached => Ok(false),
        (_, false) if memory.will_sync => Ok(true),
        (_, false) => Err(Denial::NotCoherent),
    }
}

pub(crate) fn admit(
    memory: Memory,
    device: Device,
    client: Client,
    policy: Policy,
) -> Result<Plan, Denial> {
    let stop = how_to_stop(memory, device, client, policy)?;
    let writable = match client {
        // A rereg may add write access without telling us, which writable memory must honour.
        Client::Mr { writable } => writable || (memory.writable && !policy.guards_rereg),
        Client::Importer { .. } | Client::Card => memory.writable,
    };
    let (via, needs_sync) = match device {
        Device::Cpu => (Via::Cpu, false),
        Device::Dma(dma) => {
            let needs_sync = needs_sync(memory, dma)?;
            match dma.path {
                Path::Unapproved => return Err(Denial::Topology),
                Path::Switch => (Via::Bus, needs_sync),
                _ if dma.translated && policy.has_iova_runs => (Via::IovaRun, needs_sync),
                _ => (Via::DmaApi, needs_sync),
            }
        }
    };
    Ok(Plan {
        via,
        stop,
        writable,
        needs_sync,
    })
}
