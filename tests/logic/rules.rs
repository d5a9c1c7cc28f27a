// SPDX-License-Identifier: GPL-2.0

//! Runs `kmod/admit.rs` over every combination of its inputs.

// The module is formatted by the kernel's rules.
#[rustfmt::skip]
#[path = "../../kmod/admit.rs"]
mod admit;

use admit::*;
use itertools::iproduct;

const BOTH: [bool; 2] = [false, true];

#[derive(Clone, Copy, Debug)]
struct Case {
    memory: Memory,
    device: Device,
    client: Client,
    policy: Policy,
}

fn memories() -> Vec<Memory> {
    let origins = [Origin::DriverMapping, Origin::BarMapping, Origin::BarItself];
    let keepers = origins
        .map(Keeper::Adopted)
        .into_iter()
        .chain([Keeper::Region, Keeper::Pin]);
    iproduct!(
        [Kind::Ram, Kind::Bar, Kind::Reserved],
        keepers,
        BOTH,
        BOTH,
        BOTH,
        BOTH
    )
    .map(
        |(kind, keeper, writable, is_cached, sees_caches, will_sync)| Memory {
            kind,
            keeper,
            writable,
            is_cached,
            sees_caches,
            will_sync,
        },
    )
    .collect()
}

fn devices() -> Vec<Device> {
    let paths = [Path::HostBridge, Path::Switch, Path::Unapproved];
    let flaws = [
        Flaw::StopsLate,
        Flaw::NeverStops,
        Flaw::MustNotBeTold,
        Flaw::IsGpu(3),
    ];
    iproduct!(BOTH, BOTH, paths, flaws.map(Some).into_iter().chain([None]))
        .map(|(translated, coherent, path, flaw)| {
            Device::Dma(Dma {
                translated,
                coherent,
                path,
                flaw,
            })
        })
        .chain([Device::Cpu])
        .collect()
}

fn clients() -> Vec<Client> {
    iproduct!(BOTH, BOTH, BOTH, BOTH)
        .map(
            |(revocable, dynamic, peer_to_peer, pinned)| Client::Importer {
                offers: Abilities {
                    revocable,
                    dynamic,
                    peer_to_peer,
                },
                pinned,
            },
        )
        .chain(BOTH.map(|writable| Client::Mr { writable }))
        .chain([Client::Card])
        .collect()
}

fn policies() -> Vec<Policy> {
    iproduct!(BOTH, BOTH, BOTH, BOTH)
        .map(
            |(iommu_revoke, trust_rereg, guards_rereg, has_iova_runs)| Policy {
                iommu_revoke,
                trust_rereg,
                guards_rereg,
                has_iova_runs,
            },
        )
        .collect()
}

fn cases() -> impl Iterator<Item = Case> {
    iproduct!(memories(), devices(), clients(), policies()).map(
        |(memory, device, client, policy)| Case {
            memory,
            device,
            client,
            policy,
        },
    )
}

impl Case {
    fn admit(self) -> Result<Plan, Denial> {
        admit(self.memory, self.device, self.client, self.policy)
    }

    fn dma(self) -> Option<Dma> {
        match self.device {
            Device::Dma(dma) => Some(dma),
            Device::Cpu => None,
        }
    }

    fn passes_iommu(self, plan: Plan) -> bool {
        self.dma().is_some_and(|dma| dma.translated) && plan.via != Via::Bus
    }

    fn is_importer(self) -> bool {
        matches!(self.client, Client::Importer { .. })
    }

    fn is_mr(self) -> bool {
        matches!(self.client, Client::Mr { .. })
    }

    fn has(self, flaw: Flaw) -> bool {
        self.dma().is_some_and(|dma| dma.flaw == Some(flaw))
    }
}

/// Each plan that `applies` picks must keep the `rule`, and there must be some.
fn check(applies: impl Fn(Case, Plan) -> bool, rule: impl Fn(Case, Plan) -> bool) {
    let plans = cases().filter_map(|case| Some((case, case.admit().ok()?)));
    let checked = plans
        .filter(|&(case, plan)| applies(case, plan))
        .inspect(|&(case, plan)| assert!(rule(case, plan), "{plan:?} for {case:#?}"));
    assert_ne!(checked.count(), 0);
}

#[test]
fn only_a_region_of_ram_is_ever_pinned() {
    check(
        |_, plan| plan.stop == Stop::Never,
        |case, _| {
            let is_agreed = matches!(
                case.client,
                Client::Card | Client::Importer { pinned: true, .. }
            );
            (case.memory.kind, case.memory.keeper) == (Kind::Ram, Keeper::Region) && is_agreed
        },
    );
}

#[test]
fn iommu_stops_only_what_passes_it_in_a_run() {
    check(
        |_, plan| matches!(plan.stop, Stop::Iommu { .. }),
        |case, plan| {
            plan.via == Via::IovaRun && case.passes_iommu(plan) && case.policy.has_iova_runs
        },
    );
}

#[test]
fn importer_meets_the_iommu_only_with_consent() {
    check(
        |case, plan| {
            case.is_importer() && (matches!(plan.stop, Stop::Iommu { .. }) || !plan.writable)
        },
        |case, _| case.policy.iommu_revoke,
    );
}

#[test]
fn read_only_memory_is_never_mapped_writable() {
    check(|case, _| !case.memory.writable, |_, plan| !plan.writable);
}

#[test]
fn read_only_memory_passes_an_iommu_unless_the_core_guards_it() {
    check(
        |case, _| !case.memory.writable && case.dma().is_some(),
        |case, plan| {
            let is_vouched_for = case.policy.guards_rereg || case.policy.trust_rereg;
            case.passes_iommu(plan) || (case.is_mr() && is_vouched_for)
        },
    );
}

#[test]
fn capture_driver_gets_no_read_only_memory() {
    check(
        |case, _| case.is_importer() && !case.memory.writable && !case.has(Flaw::IsGpu(3)),
        |case, _| matches!(case.client, Client::Importer { offers, .. } if offers.dynamic || offers.revocable),
    );
}

#[test]
fn mr_can_write_whatever_a_rereg_may_let_it() {
    check(
        |case, _| case.is_mr() && case.memory.writable && !case.policy.guards_rereg,
        |_, plan| plan.writable,
    );
}

#[test]
fn importer_is_told_only_if_it_will_obey() {
    check(
        |case, plan| {
            let is_told = matches!(
                plan.stop,
                Stop::Driver | Stop::DriverLater | Stop::Iommu { tell_driver: true }
            );
            !case.is_mr() && is_told
        },
        |case, _| {
            matches!(case.client, Client::Importer { offers, .. } if offers.revocable)
                && !case.has(Flaw::IsGpu(3))
                && !case.has(Flaw::MustNotBeTold)
        },
    );
}

#[test]
fn gpu_only_ever_pins() {
    check(
        |case, _| case.is_importer() && case.has(Flaw::IsGpu(3)),
        |_, plan| plan.stop == Stop::Never,
    );
}

#[test]
fn importer_without_operations_is_never_cut() {
    check(
        |case, plan| case.is_importer() && plan.stop == Stop::Iommu { tell_driver: false },
        |case, _| matches!(case.client, Client::Importer { offers, .. } if offers.dynamic),
    );
}

#[test]
fn only_the_iommu_ends_an_import_of_a_drivers_mapping() {
    check(
        |case, _| !case.is_mr() && case.memory.keeper == Keeper::Adopted(Origin::DriverMapping),
        |_, plan| matches!(plan.stop, Stop::Iommu { .. }),
    );
}

#[test]
fn notifier_never_waits_for_an_importer() {
    check(
        |case, _| case.is_importer() && matches!(case.memory.keeper, Keeper::Adopted(_)),
        |_, plan| plan.stop != Stop::Driver,
    );
}

#[test]
fn nic_that_does_not_stop_is_behind_an_iommu() {
    check(
        |case, _| {
            let is_flawed = case.has(Flaw::StopsLate) || case.has(Flaw::NeverStops);
            case.is_mr() && case.memory.keeper != Keeper::Pin && is_flawed
        },
        |case, plan| {
            case.passes_iommu(plan) && (case.has(Flaw::StopsLate) || plan.via == Via::IovaRun)
        },
    );
}

#[test]
fn device_memory_needs_an_importer_that_does_peer_to_peer() {
    check(
        |case, _| case.is_importer() && case.memory.kind != Kind::Ram,
        |case, _| matches!(case.client, Client::Importer { offers, .. } if offers.peer_to_peer),
    );
}

#[test]
fn addresses_suit_the_path() {
    check(
        |_, _| true,
        |case, plan| match case.dma().map(|dma| dma.path) {
            None => plan.via == Via::Cpu && case.is_mr(),
            Some(Path::Switch) => plan.via == Via::Bus,
            Some(Path::HostBridge) => matches!(plan.via, Via::DmaApi | Via::IovaRun),
            Some(Path::Unapproved) => false,
        },
    );
}

#[test]
fn cpu_and_device_see_the_same_bytes() {
    check(
        |case, _| case.memory.kind != Kind::Bar && case.dma().is_some(),
        |case @ Case { memory, .. }, plan| match case.dma().is_some_and(|dma| dma.coherent) {
            true => memory.sees_caches || memory.kind == Kind::Reserved,
            false => !memory.is_cached || (memory.will_sync && plan.needs_sync),
        },
    );
}

#[test]
fn mr_gets_no_more_than_the_memory_allows() {
    check(
        |case, _| matches!(case.client, Client::Mr { writable: true }),
        |case, plan| case.memory.writable && plan.writable,
    );
}

#[test]
fn export_is_refused_only_if_every_importer_would_be() {
    let is_refused = |case: &Case| match case.client {
        Client::Importer { pinned: false, .. } => {
            may_export(case.memory, false, case.policy).is_err()
        }
        _ => false,
    };
    let refused = cases().filter(is_refused);
    assert_ne!(
        refused
            .inspect(|case| assert!(case.admit().is_err(), "{case:#?}"))
            .count(),
        0
    );
}

#[test]
fn export_that_no_importer_could_have_is_refused() {
    for (memory, pinned, policy) in iproduct!(memories(), BOTH, policies()) {
        let is_own_ram = (memory.kind, memory.keeper) == (Kind::Ram, Keeper::Region);
        let is_possible = (!pinned || is_own_ram)
            && (memory.writable || policy.iommu_revoke)
            && (memory.keeper != Keeper::Adopted(Origin::DriverMapping)
                || (policy.iommu_revoke && policy.has_iova_runs));
        assert_eq!(
            may_export(memory, pinned, policy).is_ok(),
            is_possible,
            "{memory:?} {policy:?}"
        );
    }
}

#[test]
fn display_may_attach_although_it_could_not_map() {
    let only_attaches = |case: &Case| {
        how_to_stop(case.memory, case.device, case.client, case.policy).is_ok()
            && case.admit().is_err()
    };
    let denials: Vec<_> = cases()
        .filter(only_attaches)
        .filter_map(|case| case.admit().err())
        .collect();
    let at_mapping = [Denial::Topology, Denial::NotCoherent, Denial::UncachedView];
    assert!(denials.iter().all(|denial| at_mapping.contains(denial)));
    assert!(at_mapping.iter().all(|denial| denials.contains(denial)));
}
