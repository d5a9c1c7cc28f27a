// SPDX-License-Identifier: MIT OR Apache-2.0

//! Pins the released ABI at compile time. A struct may grow at its end and an enum may gain
//! values; nothing here may change.

use peermem::sys::*;
use std::mem::offset_of;

macro_rules! layouts {
    ($($type:ident = $size:literal { $($field:ident: $offset:literal),* })*) => {$(
        const _: () = assert!(size_of::<$type>() == $size);
        $(const _: () = assert!(offset_of!($type, $field) == $offset);)*
    )*};
}

macro_rules! numbers {
    ($($prefix:ident { $($name:ident: $value:literal),* })*) => {paste::paste! {$($(
        const _: () = assert!([<PEERMEM_ $prefix _ $name>] == $value);
    )*)*}};
}

layouts! {
    peermem_header = 32 {
        size: 0, flags: 4, out_refusal: 8, reserved: 12, out_asked: 16, out_limit: 24
    }
    peermem_status = 20 {
        state: 0, reason: 4, needs_sync: 8, lost_cards: 12, card_losses: 16
    }
    peermem_bar = 8 {
        domain: 0, bus: 4, device: 5, function: 6, index: 7
    }
    peermem_range = 16 {
        offset: 0, length: 8
    }
    peermem_get_module = 152 {
        header: 0, out_features: 32, out_max_regions: 40, out_cma_quota: 48, out_host_quota: 56,
        out_regions: 64, out_mrs: 72, out_dmabufs: 80, out_mappings: 88, out_cma_bytes: 96,
        out_host_bytes: 104, out_total_registrations: 112, out_total_revocations: 120,
        out_total_refusals: 128, out_lacks: 136, out_total_losses: 144
    }
    peermem_create_bar = 64 {
        header: 0, bar: 32, ranges: 40, range_count: 48, cache: 52, out_fd: 56, reserved: 60
    }
    peermem_create_physical = 56 {
        header: 0, address: 32, length: 40, cache: 48, out_fd: 52
    }
    peermem_placement = 88 {
        flags: 0, numa_node: 4, below: 8, alignment: 16, area: 24
    }
    peermem_create_ram = 144 {
        header: 0, length: 32, source: 40, out_fd: 44, cache: 48, reserved: 52, placement: 56
    }
    peermem_adopt = 56 {
        header: 0, address: 32, length: 40, out_fd: 48, reserved: 52
    }
    peermem_query = 88 {
        header: 0, address: 32, length: 40, out_length: 48, out_id: 56, out_bar: 64, out_memory: 72,
        out_rights: 76, out_device_mode: 80, out_cache: 84
    }
    peermem_process = 24 {
        uid: 0, pid: 4, comm: 8
    }
    peermem_info = 336 {
        header: 0, after_id: 32, out_id: 40, out_length: 48, out_start: 56, out_physical: 64,
        out_bar: 72, out_source: 80, out_state: 84, out_reason: 88, out_rights: 92, out_cache: 96,
        out_device_mode: 100, out_extents: 104, out_mrs: 108, out_dmabufs: 112, out_pinned: 116,
        out_creator: 120, out_name: 144, out_flags: 208, out_numa_node: 212, out_cards: 216,
        out_pinning_cards: 220, out_placement: 224, overlapping_id: 312, out_held_back: 320,
        out_lost_cards: 324, out_transfers: 328
    }
    peermem_holder = 144 {
        header: 0, id: 32, after_key: 40, out_key: 48, out_hold: 56, out_pins: 60, out_process: 64,
        out_device: 88, out_range: 120, out_rights: 136
    }
    peermem_device = 56 {
        header: 0, device: 32, out_was_withheld: 40, reserved: 44, out_held_back: 48
    }
    peermem_run = 16 {
        address: 0, length: 8
    }
    peermem_attach = 64 {
        header: 0, device: 32, runs: 40, capacity: 48, address_bits: 52, out_count: 56, out_pins: 60
    }
    peermem_detach = 48 {
        header: 0, device: 32, id: 40
    }
    peermem_open_vector = 56 {
        header: 0, device: 32, index: 40, count: 44, out_fd: 48, reserved: 52
    }
    peermem_direct_io = 72 {
        header: 0, fd: 32, direction: 36, offset: 40, length: 48, position: 56, out_count: 64
    }
    peermem_sync = 56 {
        header: 0, offset: 32, length: 40, target: 48, reserved: 52
    }
    peermem_event = 232 {
        header: 0, after_sequence: 32, log: 40, out_cause: 44, out_sequence: 48, out_lost: 56,
        out_time_ns: 64, out_id: 72, out_address: 80, out_length: 88, out_asked: 96, out_limit: 104,
        out_process: 112, out_name: 136, out_card: 200, out_revoker: 208
    }
    peermem_revoke = 40 {
        header: 0, id: 32
    }
    peermem_lend = 40 {
        header: 0, rights: 32, out_fd: 36
    }
    peermem_export = 56 {
        header: 0, out_fd: 32, reserved: 36, offset: 40, length: 48
    }
    peermem_export_address = 72 {
        header: 0, address: 32, length: 40, out_offset: 48, out_id: 56, out_fd: 64, out_rights: 68
    }
    peermem_publish = 112 {
        header: 0, name: 32, uid: 96, gid: 100, mode: 104, reserved: 108
    }
    peermem_unpublish = 96 {
        header: 0, name: 32
    }
}

numbers! {
    REFUSAL {
        NONE: 0, STRUCT_TOO_SHORT: 1, STRUCT_TOO_LONG: 2, UNKNOWN_FLAGS: 3, UNKNOWN_VALUE: 4,
        BAD_POINTER: 5, ZERO_LENGTH: 6, OVERFLOW: 7, UNALIGNED: 8, NO_CAPABILITY: 9, LOCKDOWN: 10,
        NO_DEVICE: 11, NO_BAR: 12, IO_BAR: 13, UNMAPPABLE_BAR: 14, PAST_BAR: 15, MSIX: 16,
        BAR_CLAIMED: 17, BAR_EXCLUSIVE: 18, DEVICE_OFF: 19, BAR_MOVED: 20, NOT_PREFETCHABLE: 21,
        CACHE_CONFLICT: 22, ADDRESS_IS_RAM: 23, ADDRESS_UNOWNED: 24, NO_CMA: 25, CMA_EXHAUSTED: 26,
        CMA_QUOTA: 27, HOST_QUOTA: 28, HOST_EXHAUSTED: 29, TOO_MANY_REGIONS: 30,
        TOO_MANY_RANGES: 31, TOO_MANY_EXTENTS: 32, NO_RIGHT: 33, REVOKED: 34, PINNED: 35,
        EXPORT_READ_ONLY: 36, ADOPTED: 37, PINNED_BAR: 38, UNMAPPED: 39, HOST_MEMORY: 40,
        OWN_MAPPING: 41, PRIVATE_MAPPING: 42, UNREADABLE: 43, READ_ONLY: 44, SPECIAL_MAPPING: 45,
        NO_PAGE: 46, MIXED_MEMORY: 47, ADOPT_BARS_OFF: 48, ADOPT_RAM_OFF: 49, ALREADY_ADOPTED: 50,
        MAPPING_CHANGED: 51, PIN_FAILED: 52, TOPOLOGY: 53, DMA_MASK: 54, NO_IOVA: 55, DMA_MAP: 56,
        IMPORTER_NOT_REVOCABLE: 57, IMPORTER_NO_P2P: 58, BAD_NAME: 59, NAME_TAKEN: 60,
        ALREADY_PUBLISHED: 61, NOT_FOUND: 62, ORPHAN_MAPPING: 63, IMPORTER_IS_GPU: 64,
        DEVICE_BUSY: 65, READ_ONLY_UNGUARDED: 66, PAST_REGION: 67, PARTIAL_DMABUF: 68,
        DEVICE_WITHHELD: 69, BAD_ALIGNMENT: 70, NO_NODE: 71, NO_CMA_AREA: 72, NOT_ON_NODE: 73,
        NOT_BELOW: 74, NO_UNCACHED_RAM: 75, NOT_COHERENT: 76, UNCACHED_VIEW: 77, CARD_UNBOUND: 78,
        CARD_UNDER_VFIO: 79, CARD_NOT_CONFINED: 80, ALREADY_ATTACHED: 81, NOT_ATTACHED: 82,
        CARD_ATTACHED: 83, OPAQUE_MAPPING: 84, UNRESERVED_MEMORY: 85, PINNABLE_PAGES: 86,
        ASLEEP: 87, GPU_MAPPING: 88, NIC_DOES_NOT_STOP: 89, BUS_ALIGNMENT: 90, NODE_FORBIDDEN: 91,
        CMA_SHARE: 92, HOST_SHARE: 93, RUN_TOO_LONG: 94, ADDRESS_CLAIMED: 95, IN_TRANSFER: 96,
        BAD_FILE: 97, NOT_DIRECT: 98, CACHED_FILE: 99, UNALIGNED_IO: 100, NOT_CACHED_RAM: 101,
        NOT_TAKEN: 102, NO_SUCH_VECTOR: 103, TOO_MANY_VECTORS: 104, OTHER_VECTOR_COUNT: 105,
        VECTOR_TAKEN: 106, CARD_LOST: 107
    }
    UNMAPPABLE { BOUNCED: 1, OFF_BUS: 2 }
    PLACEMENT { ON_NODE: 1 }
    INFO { ON_NODE: 1, WILL_SYNC: 2, REVOKE_REQUESTED: 4 }
    HOLD { MR: 1, DMABUF: 2, IMPORTER: 3, CARD: 4, HELD_BACK: 5, LOST_CARD: 6, TRANSFER: 7 }
    ADMIT { DRY_RUN: 1, FIND: 2 }
    DETACH { STOPPED: 1 }
    SYNC {
        RING: 1, FOR_DEVICE: 1, FOR_CPU: 2
    }
    MISSING {
        PARAMETER: 1, IOMMU: 2, KERNEL: 4, PATH: 8
    }
    RIGHT {
        READ: 1, WRITE: 2, REVOKE: 4
    }
    SOURCE {
        BAR: 1, CMA: 2, HOST: 3, ADOPTED_BAR: 4, ADOPTED_RAM: 5, ADOPTED_OTHER: 6, RESERVED: 7
    }
    CACHE {
        DEFAULT: 0, UNCACHED: 1, WRITE_COMBINED: 2, WRITE_BACK: 3
    }
    DEVICE {
        NONE: 0, BORROWED: 1, OWNED: 2
    }
    STATE {
        LIVE: 0, REVOKING: 1, REVOKED: 2
    }
    REASON {
        NONE: 0, REQUESTED: 1, UNPUBLISHED: 2, DRIVER_BOUND: 3, DRIVER_UNBOUND: 4,
        DEVICE_REMOVED: 5, DEVICE_RESET: 6, DEVICE_ERROR: 7, UNMAPPED: 8, PROTECTION_CHANGED: 9,
        ZAPPED: 10, PROCESS_EXITED: 11, DEVICE_WITHHELD: 12, BAR_MOVED: 13, DEVICE_OFF: 14,
        SLEEP: 15
    }
    CMD {
        GET_MODULE: 0xA0, CREATE_BAR: 0xA1, CREATE_PHYSICAL: 0xA2, CREATE_RAM: 0xA3, ADOPT: 0xA4,
        QUERY: 0xA5, NEXT_REGION: 0xA6, NEXT_EVENT: 0xA7, REVOKE_ID: 0xA8, UNPUBLISH: 0xA9,
        GET_INFO: 0xC0, REVOKE: 0xC1, LEND: 0xC2, EXPORT: 0xC3, PUBLISH: 0xC4,
        EXPORT_ADDRESS: 0xE0, REVOKE_DEVICE: 0xAA, ADMIT_DEVICE: 0xAB, NEXT_HOLDER: 0xAC,
        ATTACH: 0xC5, SYNC: 0xC6, DETACH: 0xE1, OPEN_VECTOR: 0xAD, DIRECT_IO: 0xC7
    }
    FEATURE {
        PEER_ROUTE: 1, DMABUF_ROUTE: 2, CMA: 4, ADOPT_BARS: 8, ADOPT_RAM: 16, CLAIMED_BARS: 32,
        TRUST_P2P: 64, TRUST_REREG: 128, IOMMU_REVOKE: 256
    }
    LACKS {
        CMA: 1, P2P_CHECK: 2, IOVA_RUN: 4, PINNED_REVOKE: 8, REREG_GUARD: 16
    }
    CREATE {
        READ_ONLY: 1, WILL_SYNC: 2
    }
    MEMORY {
        UNMAPPED: 0, HOST: 1, BAR: 2, REGION: 3, DRIVER: 4
    }
    LOG {
        REVOCATIONS: 1, REFUSALS: 2, LOSSES: 3, STOPS: 4
    }
    EVENT {
        WAIT: 1
    }
    EXPORT {
        PINNED: 1, RING: 2
    }
    REVOKE {
        FORCE: 1
    }
    IOCTL { TYPE: 0xB9 }
    STATUS { OFFSET: 0x1000_0000_0000_0000 }
    GET { MODULE: 0xB9A0 }
}
