// SPDX-License-Identifier: GPL-2.0

//! What a caller asks of the place of its RAM, once that is checked.

use crate::{
    address::PhysAddr,
    extent::Position,
    refusal::{self, Outcome},
    sys::{
        memory::numa::NumaNode,
        task::{self, Capability},
    },
    uapi,
};
use kernel::prelude::*;

pub(crate) struct Placement<'a> {
    pub(super) node: Option<NumaNode>,
    pub(super) below: PhysAddr,
    /// Zero, or a power of two.
    pub(super) alignment: u64,
    pub(super) area: Option<&'a CStr>,
    pub(super) raw: &'a uapi::peermem_placement,
}

impl<'a> Placement<'a> {
    pub(crate) fn new(raw: &'a uapi::peermem_placement) -> Outcome<Self> {
        let node = match (raw.flags, raw.numa_node) {
            (0, 0) => None,
            (0, number) => return Err(refusal::UNKNOWN_VALUE.of(number)),
            (uapi::PEERMEM_PLACEMENT_ON_NODE, number) => {
                Some(NumaNode::new(number).ok_or(refusal::NO_NODE.of(number))?)
            }
            (flags, _) => {
                let known = uapi::PEERMEM_PLACEMENT_ON_NODE;
                return Err(refusal::UNKNOWN_FLAGS.of(flags).against(known));
            }
        };
        if let Some(node) = node.filter(|node| !node.is_allowed()) {
            return Err(refusal::NODE_FORBIDDEN.of(node.number()));
        }
        if raw.alignment != 0 && !raw.alignment.is_power_of_two() {
            return Err(refusal::BAD_ALIGNMENT.of(raw.alignment));
        }
        // Low memory is scarce, and the answer tells where memory lies.
        if raw.below != 0 {
            task::require(Capability::RawIo)?;
        }
        let area = CStr::from_bytes_until_nul(&raw.area).map_err(|_| refusal::NO_CMA_AREA)?;
        // An area other than the default one was set aside for something.
        if !area.is_empty() {
            task::require(Capability::Admin)?;
        }
        Ok(Self {
            node,
            below: PhysAddr::new(if raw.below == 0 { u64::MAX } else { raw.below }),
            alignment: raw.alignment,
            area: (!area.is_empty()).then_some(area),
            raw,
        })
    }
}
