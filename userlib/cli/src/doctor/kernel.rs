// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the running kernel has no means for, and what peermem does instead.

use peermem::{Features, Lacks, Module};

use super::finding::Finding;

const TOPIC: &str = "kernel";

/// The names of what the kernel lacks, spelled as the names of refusals are.
pub fn lack_names(module: &Module) -> Vec<String> {
    let names = module.lacks.iter_names();
    names
        .map(|(name, _)| name.to_lowercase().replace('_', "-"))
        .collect()
}

/// A lack of CMA has a topic of its own.
pub fn lacks(module: &Module) -> Vec<Finding> {
    let lacks = module.lacks.difference(Lacks::CMA);
    lacks
        .iter()
        .map(|lack| describe(lack, module.features))
        .collect()
}

fn describe(lack: Lacks, features: Features) -> Finding {
    const NO_P2P_CHECK: &str = "the kernel was built without CONFIG_PCI_P2PDMA";
    const NO_REREG_GUARD: &str = "the peer-memory core may let ibv_rereg_mr add write access";
    match lack {
        Lacks::P2P_CHECK if features.contains(Features::TRUST_P2P) => Finding::ok(
            TOPIC,
            format!("{NO_P2P_CHECK}, and trust_p2p allows every PCIe path"),
        )
        .advise("check each path with `peermem selftest --bar`"),
        Lacks::P2P_CHECK => Finding::warning(
            TOPIC,
            format!(
                "{NO_P2P_CHECK}, so a NIC reaches only the BARs below a bridge that they share"
            ),
            "for other paths set the module parameter trust_p2p, and check each with `peermem selftest --bar`",
        ),
        Lacks::REREG_GUARD if features.contains(Features::TRUST_REREG) => Finding::warning(
            TOPIC,
            format!("{NO_REREG_GUARD}, and trust_rereg gives out read-only memory all the same"),
            "unless an IOMMU translates for the NIC, whoever may read that memory may be able to write it",
        ),
        Lacks::REREG_GUARD => Finding::warning(
            TOPIC,
            format!(
                "{NO_REREG_GUARD}, so read-only memory is refused to a NIC that no IOMMU translates for"
            ),
            "boot with the IOMMU translating, or set the module parameter trust_rereg if you trust its users",
        ),
        Lacks::IOVA_RUN => Finding::ok(
            TOPIC,
            "the kernel cannot map scattered memory as one run of I/O addresses, so each piece is mapped by itself",
        ),
        Lacks::PINNED_REVOKE => Finding::ok(
            TOPIC,
            "the kernel cannot revoke an importer that pins a dma-buf, as irdma does",
        )
        .advise("such an importer needs a CMA or host region that is exported as pinned"),
        unknown => Finding::warning(
            TOPIC,
            format!(
                "the kernel lacks something that this command cannot name ({:#x})",
                unknown.bits()
            ),
            "update the peermem command",
        ),
    }
}
