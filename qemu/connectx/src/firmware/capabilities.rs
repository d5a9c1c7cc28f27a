// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the card says that it can do.

use super::message::{Command, Reply};
use super::objects::LOG_MOST_DOMAINS;
use crate::layout::{Field, Fields, field};
use crate::refusal::{Refusal, Result, Status, require};
use crate::{completions, events, keys, packet, receives, transport};
use std::collections::BTreeMap;

const PAGE_SIZE: usize = 4096;
const GENERAL: u32 = 0;
const PAGING: u32 = 2;
const ATOMICS: u32 = 3;

const FEATURES: &[Field] = &[
    field!(cmd_hca_cap.rc),
    field!(cmd_hca_cap.ud),
    // The driver of Linux 6.12 does not start without it. No such queue pair can be made.
    field!(cmd_hca_cap.xrc),
    field!(cmd_hca_cap.atomic),
    // The driver then asks about the port by commands, and not by management datagrams.
    field!(cmd_hca_cap.ib_virt),
    field!(cmd_hca_cap.cqe_version),
    field!(cmd_hca_cap.sctr_data_cqe),
    // Memory windows.
    field!(cmd_hca_cap.imaicl),
    field!(cmd_hca_cap.null_mkey),
    field!(cmd_hca_cap.umr_extended_translation_offset),
    field!(cmd_hca_cap.relaxed_ordering_write),
    field!(cmd_hca_cap.relaxed_ordering_write_umr),
];

const LIMITS: &[(Field, u32)] = &[
    (field!(cmd_hca_cap.num_ports), 1),
    (field!(cmd_hca_cap.log_max_msg), packet::LOG_LONGEST_MESSAGE),
    (
        field!(cmd_hca_cap.log_max_qp),
        transport::LOG_MOST_QUEUE_PAIRS,
    ),
    (
        field!(cmd_hca_cap.log_max_qp_sz),
        receives::LOG_MOST_ENTRIES,
    ),
    (
        field!(cmd_hca_cap.max_wqe_sz_sq),
        transport::LARGEST_SEND_REQUEST,
    ),
    (
        field!(cmd_hca_cap.max_wqe_sz_rq),
        1 << receives::LOG_LARGEST_ENTRY,
    ),
    (field!(cmd_hca_cap.log_max_ra_req_qp), 4),
    (field!(cmd_hca_cap.log_max_ra_res_qp), 4),
    (
        field!(cmd_hca_cap.log_max_srq),
        receives::LOG_MOST_SHARED_QUEUES,
    ),
    (
        field!(cmd_hca_cap.log_max_srq_sz),
        receives::LOG_MOST_ENTRIES,
    ),
    (field!(cmd_hca_cap.log_max_cq), completions::LOG_MOST_QUEUES),
    (
        field!(cmd_hca_cap.log_max_cq_sz),
        completions::LOG_MOST_ENTRIES,
    ),
    (field!(cmd_hca_cap.log_max_eq), events::LOG_MOST_QUEUES),
    (field!(cmd_hca_cap.log_max_eq_sz), events::LOG_MOST_ENTRIES),
    (field!(cmd_hca_cap.log_max_pd), LOG_MOST_DOMAINS),
    (field!(cmd_hca_cap.log_max_mkey), keys::LOG_MOST_KEYS),
    (field!(cmd_hca_cap.log_max_mrw_sz), 64),
    (
        field!(cmd_hca_cap.log_max_klm_list_size),
        keys::LOG_MOST_RANGES,
    ),
    (field!(cmd_hca_cap.max_indirection), keys::MOST_INDIRECTIONS),
    (field!(cmd_hca_cap.log_pg_sz), 12),
    // The BAR has 2^5 MiB.
    (field!(cmd_hca_cap.uar_sz), 5),
    (field!(cmd_hca_cap.log_bf_reg_size), 9),
    // Its clock counts nanoseconds.
    (field!(cmd_hca_cap.device_frequency_mhz), 1000),
    (field!(cmd_hca_cap.device_frequency_khz), 1_000_000),
];

const PAGING_FEATURES: &[Field] = &[
    field!(odp_cap.transport_page_fault_scheme_cap.rc_odp_caps.send),
    field!(odp_cap.transport_page_fault_scheme_cap.rc_odp_caps.receive),
    field!(odp_cap.transport_page_fault_scheme_cap.rc_odp_caps.write),
    field!(odp_cap.transport_page_fault_scheme_cap.rc_odp_caps.read),
    field!(odp_cap.transport_page_fault_scheme_cap.rc_odp_caps.atomic),
    field!(
        odp_cap
            .transport_page_fault_scheme_cap
            .rc_odp_caps
            .srq_receive
    ),
];

/// Compare-and-swap and fetch-and-add, on 8 bytes in the host's order.
const ATOMIC_LIMITS: &[(Field, u32)] = &[
    (field!(atomic_caps.atomic_operations), 0b11),
    (field!(atomic_caps.atomic_size_qp), 8),
    (field!(atomic_caps.atomic_req_8B_endianness_mode), 1),
];

fn page(features: &[Field], limits: &[(Field, u32)]) -> Vec<u8> {
    let mut page = vec![0; PAGE_SIZE];
    for (field, value) in features
        .iter()
        .map(|&field| (field, 1))
        .chain(limits.iter().copied())
    {
        page.put(field, value);
    }
    page
}

/// Pages by their kind: as the card offers them, and as the driver has set them.
#[derive(Default)]
pub struct Capabilities {
    offered: BTreeMap<u32, Vec<u8>>,
    current: BTreeMap<u32, Vec<u8>>,
}

impl Capabilities {
    pub fn new(has_paging: bool) -> Self {
        let mut general = page(FEATURES, LIMITS);
        general.put(field!(cmd_hca_cap.pg), has_paging);
        let offered = BTreeMap::from([
            (GENERAL, general),
            (PAGING, page(PAGING_FEATURES, &[])),
            (ATOMICS, page(&[], ATOMIC_LIMITS)),
        ]);
        Self {
            current: offered.clone(),
            offered,
        }
    }

    /// A page of any other kind offers nothing.
    pub fn query(&self, command: Command) -> Reply {
        let pages = if command.modifier() & 1 == 0 {
            &self.offered
        } else {
            &self.current
        };
        let page = pages
            .get(&(command.modifier() >> 1))
            .map_or(&[][..], Vec::as_slice);
        Reply::default().with_bytes(field!(query_hca_cap_out.capability), page)
    }

    pub fn set(&mut self, command: Command) -> Result<()> {
        let kind = command.modifier() >> 1;
        let wanted = command
            .rest(field!(set_hca_cap_in.capability))?
            .get(..PAGE_SIZE);
        let wanted = wanted.ok_or(Refusal(Status::BadInputLength, "less than a page"))?;
        let is_offered = match kind {
            GENERAL => LIMITS
                .iter()
                .all(|&(field, most)| wanted.word(field) <= most),
            _ => self.offered.contains_key(&kind),
        };
        require(
            is_offered,
            Status::BadParameter,
            "more than the card offers",
        )?;
        self.current.insert(kind, wanted.into());
        Ok(())
    }
}
