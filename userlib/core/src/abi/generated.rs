// SPDX-License-Identifier: MIT OR Apache-2.0
// @generated from uapi/linux/peermem.h by userlib/core/generate-abi.

pub const PEERMEM_MAX_RANGES: u32 = 4096;
pub const PEERMEM_MAX_EXTENTS: u32 = 1048576;
pub const PEERMEM_NAME_SIZE: u32 = 64;
pub const PEERMEM_STATUS_OFFSET: u64 = 1152921504606846976;
pub const PEERMEM_IOCTL_TYPE: u32 = 185;
pub const PEERMEM_GET_MODULE: u32 = 47520;
pub const PEERMEM_CREATE_BAR: u32 = 47521;
pub const PEERMEM_CREATE_PHYSICAL: u32 = 47522;
pub const PEERMEM_CREATE_RAM: u32 = 47523;
pub const PEERMEM_ADOPT: u32 = 47524;
pub const PEERMEM_QUERY: u32 = 47525;
pub const PEERMEM_GET_INFO: u32 = 47552;
pub const PEERMEM_NEXT_REGION: u32 = 47526;
pub const PEERMEM_DEVICE_NAME_SIZE: u32 = 32;
pub const PEERMEM_NEXT_HOLDER: u32 = 47532;
pub const PEERMEM_LOG_SIZE: u32 = 1024;
pub const PEERMEM_NEXT_EVENT: u32 = 47527;
pub const PEERMEM_REVOKE: u32 = 47553;
pub const PEERMEM_REVOKE_ID: u32 = 47528;
pub const PEERMEM_REVOKE_DEVICE: u32 = 47530;
pub const PEERMEM_ADMIT_DEVICE: u32 = 47531;
pub const PEERMEM_LEND: u32 = 47554;
pub const PEERMEM_EXPORT: u32 = 47555;
pub const PEERMEM_EXPORT_ADDRESS: u32 = 47584;
pub const PEERMEM_ATTACH: u32 = 47557;
pub const PEERMEM_DETACH: u32 = 47585;
pub const PEERMEM_OPEN_VECTOR: u32 = 47533;
pub const PEERMEM_DIRECT_IO: u32 = 47559;
pub const PEERMEM_SYNC: u32 = 47558;
pub const PEERMEM_PUBLISH: u32 = 47556;
pub const PEERMEM_UNPUBLISH: u32 = 47529;
pub type __u8 = ::std::os::raw::c_uchar;
pub type __s32 = ::std::os::raw::c_int;
pub type __u32 = ::std::os::raw::c_uint;
pub type __u64 = ::std::os::raw::c_ulonglong;
pub const PEERMEM_REFUSAL_NONE: peermem_refusal = 0;
pub const PEERMEM_REFUSAL_STRUCT_TOO_SHORT: peermem_refusal = 1;
pub const PEERMEM_REFUSAL_STRUCT_TOO_LONG: peermem_refusal = 2;
pub const PEERMEM_REFUSAL_UNKNOWN_FLAGS: peermem_refusal = 3;
pub const PEERMEM_REFUSAL_UNKNOWN_VALUE: peermem_refusal = 4;
pub const PEERMEM_REFUSAL_BAD_POINTER: peermem_refusal = 5;
pub const PEERMEM_REFUSAL_ZERO_LENGTH: peermem_refusal = 6;
pub const PEERMEM_REFUSAL_OVERFLOW: peermem_refusal = 7;
pub const PEERMEM_REFUSAL_UNALIGNED: peermem_refusal = 8;
pub const PEERMEM_REFUSAL_NO_CAPABILITY: peermem_refusal = 9;
pub const PEERMEM_REFUSAL_LOCKDOWN: peermem_refusal = 10;
pub const PEERMEM_REFUSAL_NO_DEVICE: peermem_refusal = 11;
pub const PEERMEM_REFUSAL_NO_BAR: peermem_refusal = 12;
pub const PEERMEM_REFUSAL_IO_BAR: peermem_refusal = 13;
pub const PEERMEM_REFUSAL_UNMAPPABLE_BAR: peermem_refusal = 14;
pub const PEERMEM_REFUSAL_PAST_BAR: peermem_refusal = 15;
pub const PEERMEM_REFUSAL_MSIX: peermem_refusal = 16;
pub const PEERMEM_REFUSAL_BAR_CLAIMED: peermem_refusal = 17;
pub const PEERMEM_REFUSAL_BAR_EXCLUSIVE: peermem_refusal = 18;
pub const PEERMEM_REFUSAL_DEVICE_OFF: peermem_refusal = 19;
pub const PEERMEM_REFUSAL_BAR_MOVED: peermem_refusal = 20;
pub const PEERMEM_REFUSAL_NOT_PREFETCHABLE: peermem_refusal = 21;
pub const PEERMEM_REFUSAL_CACHE_CONFLICT: peermem_refusal = 22;
pub const PEERMEM_REFUSAL_ADDRESS_IS_RAM: peermem_refusal = 23;
pub const PEERMEM_REFUSAL_ADDRESS_UNOWNED: peermem_refusal = 24;
pub const PEERMEM_REFUSAL_NO_CMA: peermem_refusal = 25;
pub const PEERMEM_REFUSAL_CMA_EXHAUSTED: peermem_refusal = 26;
pub const PEERMEM_REFUSAL_CMA_QUOTA: peermem_refusal = 27;
pub const PEERMEM_REFUSAL_HOST_QUOTA: peermem_refusal = 28;
pub const PEERMEM_REFUSAL_HOST_EXHAUSTED: peermem_refusal = 29;
pub const PEERMEM_REFUSAL_TOO_MANY_REGIONS: peermem_refusal = 30;
pub const PEERMEM_REFUSAL_TOO_MANY_RANGES: peermem_refusal = 31;
pub const PEERMEM_REFUSAL_TOO_MANY_EXTENTS: peermem_refusal = 32;
pub const PEERMEM_REFUSAL_NO_RIGHT: peermem_refusal = 33;
pub const PEERMEM_REFUSAL_REVOKED: peermem_refusal = 34;
pub const PEERMEM_REFUSAL_PINNED: peermem_refusal = 35;
pub const PEERMEM_REFUSAL_EXPORT_READ_ONLY: peermem_refusal = 36;
pub const PEERMEM_REFUSAL_ADOPTED: peermem_refusal = 37;
pub const PEERMEM_REFUSAL_PINNED_BAR: peermem_refusal = 38;
pub const PEERMEM_REFUSAL_UNMAPPED: peermem_refusal = 39;
pub const PEERMEM_REFUSAL_HOST_MEMORY: peermem_refusal = 40;
pub const PEERMEM_REFUSAL_OWN_MAPPING: peermem_refusal = 41;
pub const PEERMEM_REFUSAL_PRIVATE_MAPPING: peermem_refusal = 42;
pub const PEERMEM_REFUSAL_UNREADABLE: peermem_refusal = 43;
pub const PEERMEM_REFUSAL_READ_ONLY: peermem_refusal = 44;
pub const PEERMEM_REFUSAL_SPECIAL_MAPPING: peermem_refusal = 45;
pub const PEERMEM_REFUSAL_NO_PAGE: peermem_refusal = 46;
pub const PEERMEM_REFUSAL_MIXED_MEMORY: peermem_refusal = 47;
pub const PEERMEM_REFUSAL_ADOPT_BARS_OFF: peermem_refusal = 48;
pub const PEERMEM_REFUSAL_ADOPT_RAM_OFF: peermem_refusal = 49;
pub const PEERMEM_REFUSAL_ALREADY_ADOPTED: peermem_refusal = 50;
pub const PEERMEM_REFUSAL_MAPPING_CHANGED: peermem_refusal = 51;
pub const PEERMEM_REFUSAL_PIN_FAILED: peermem_refusal = 52;
pub const PEERMEM_REFUSAL_TOPOLOGY: peermem_refusal = 53;
pub const PEERMEM_REFUSAL_DMA_MASK: peermem_refusal = 54;
pub const PEERMEM_REFUSAL_NO_IOVA: peermem_refusal = 55;
pub const PEERMEM_REFUSAL_DMA_MAP: peermem_refusal = 56;
pub const PEERMEM_REFUSAL_IMPORTER_NOT_REVOCABLE: peermem_refusal = 57;
pub const PEERMEM_REFUSAL_IMPORTER_NO_P2P: peermem_refusal = 58;
pub const PEERMEM_REFUSAL_BAD_NAME: peermem_refusal = 59;
pub const PEERMEM_REFUSAL_NAME_TAKEN: peermem_refusal = 60;
pub const PEERMEM_REFUSAL_ALREADY_PUBLISHED: peermem_refusal = 61;
pub const PEERMEM_REFUSAL_NOT_FOUND: peermem_refusal = 62;
pub const PEERMEM_REFUSAL_ORPHAN_MAPPING: peermem_refusal = 63;
pub const PEERMEM_REFUSAL_IMPORTER_IS_GPU: peermem_refusal = 64;
pub const PEERMEM_REFUSAL_DEVICE_BUSY: peermem_refusal = 65;
pub const PEERMEM_REFUSAL_READ_ONLY_UNGUARDED: peermem_refusal = 66;
pub const PEERMEM_REFUSAL_PAST_REGION: peermem_refusal = 67;
pub const PEERMEM_REFUSAL_PARTIAL_DMABUF: peermem_refusal = 68;
pub const PEERMEM_REFUSAL_DEVICE_WITHHELD: peermem_refusal = 69;
pub const PEERMEM_REFUSAL_BAD_ALIGNMENT: peermem_refusal = 70;
pub const PEERMEM_REFUSAL_NO_NODE: peermem_refusal = 71;
pub const PEERMEM_REFUSAL_NO_CMA_AREA: peermem_refusal = 72;
pub const PEERMEM_REFUSAL_NOT_ON_NODE: peermem_refusal = 73;
pub const PEERMEM_REFUSAL_NOT_BELOW: peermem_refusal = 74;
pub const PEERMEM_REFUSAL_NO_UNCACHED_RAM: peermem_refusal = 75;
pub const PEERMEM_REFUSAL_NOT_COHERENT: peermem_refusal = 76;
pub const PEERMEM_REFUSAL_UNCACHED_VIEW: peermem_refusal = 77;
pub const PEERMEM_REFUSAL_CARD_UNBOUND: peermem_refusal = 78;
pub const PEERMEM_REFUSAL_CARD_UNDER_VFIO: peermem_refusal = 79;
pub const PEERMEM_REFUSAL_CARD_NOT_CONFINED: peermem_refusal = 80;
pub const PEERMEM_REFUSAL_ALREADY_ATTACHED: peermem_refusal = 81;
pub const PEERMEM_REFUSAL_NOT_ATTACHED: peermem_refusal = 82;
pub const PEERMEM_REFUSAL_CARD_ATTACHED: peermem_refusal = 83;
pub const PEERMEM_REFUSAL_OPAQUE_MAPPING: peermem_refusal = 84;
pub const PEERMEM_REFUSAL_UNRESERVED_MEMORY: peermem_refusal = 85;
pub const PEERMEM_REFUSAL_PINNABLE_PAGES: peermem_refusal = 86;
pub const PEERMEM_REFUSAL_ASLEEP: peermem_refusal = 87;
pub const PEERMEM_REFUSAL_GPU_MAPPING: peermem_refusal = 88;
pub const PEERMEM_REFUSAL_NIC_DOES_NOT_STOP: peermem_refusal = 89;
pub const PEERMEM_REFUSAL_BUS_ALIGNMENT: peermem_refusal = 90;
pub const PEERMEM_REFUSAL_NODE_FORBIDDEN: peermem_refusal = 91;
pub const PEERMEM_REFUSAL_CMA_SHARE: peermem_refusal = 92;
pub const PEERMEM_REFUSAL_HOST_SHARE: peermem_refusal = 93;
pub const PEERMEM_REFUSAL_RUN_TOO_LONG: peermem_refusal = 94;
pub const PEERMEM_REFUSAL_ADDRESS_CLAIMED: peermem_refusal = 95;
pub const PEERMEM_REFUSAL_IN_TRANSFER: peermem_refusal = 96;
pub const PEERMEM_REFUSAL_BAD_FILE: peermem_refusal = 97;
pub const PEERMEM_REFUSAL_NOT_DIRECT: peermem_refusal = 98;
pub const PEERMEM_REFUSAL_CACHED_FILE: peermem_refusal = 99;
pub const PEERMEM_REFUSAL_UNALIGNED_IO: peermem_refusal = 100;
pub const PEERMEM_REFUSAL_NOT_CACHED_RAM: peermem_refusal = 101;
pub const PEERMEM_REFUSAL_NOT_TAKEN: peermem_refusal = 102;
pub const PEERMEM_REFUSAL_NO_SUCH_VECTOR: peermem_refusal = 103;
pub const PEERMEM_REFUSAL_TOO_MANY_VECTORS: peermem_refusal = 104;
pub const PEERMEM_REFUSAL_OTHER_VECTOR_COUNT: peermem_refusal = 105;
pub const PEERMEM_REFUSAL_VECTOR_TAKEN: peermem_refusal = 106;
pub const PEERMEM_REFUSAL_CARD_LOST: peermem_refusal = 107;
pub type peermem_refusal = ::std::os::raw::c_uint;
pub const PEERMEM_UNMAPPABLE_BOUNCED: peermem_unmappable = 1;
pub const PEERMEM_UNMAPPABLE_OFF_BUS: peermem_unmappable = 2;
pub type peermem_unmappable = ::std::os::raw::c_uint;
pub const PEERMEM_MISSING_PARAMETER: peermem_missing = 1;
pub const PEERMEM_MISSING_IOMMU: peermem_missing = 2;
pub const PEERMEM_MISSING_KERNEL: peermem_missing = 4;
pub const PEERMEM_MISSING_PATH: peermem_missing = 8;
pub const PEERMEM_MISSING_DMA_ONLY: peermem_missing = 16;
pub type peermem_missing = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_header {
    pub size: __u32,
    pub flags: __u32,
    pub out_refusal: __u32,
    pub reserved: __u32,
    pub out_asked: __u64,
    pub out_limit: __u64,
}
pub const PEERMEM_RIGHT_READ: peermem_rights = 1;
pub const PEERMEM_RIGHT_WRITE: peermem_rights = 2;
pub const PEERMEM_RIGHT_REVOKE: peermem_rights = 4;
pub const PEERMEM_RIGHT_PIN: peermem_rights = 8;
pub type peermem_rights = ::std::os::raw::c_uint;
pub const PEERMEM_SOURCE_BAR: peermem_source = 1;
pub const PEERMEM_SOURCE_CMA: peermem_source = 2;
pub const PEERMEM_SOURCE_HOST: peermem_source = 3;
pub const PEERMEM_SOURCE_ADOPTED_BAR: peermem_source = 4;
pub const PEERMEM_SOURCE_ADOPTED_RAM: peermem_source = 5;
pub const PEERMEM_SOURCE_ADOPTED_OTHER: peermem_source = 6;
pub const PEERMEM_SOURCE_RESERVED: peermem_source = 7;
pub type peermem_source = ::std::os::raw::c_uint;
pub const PEERMEM_CACHE_DEFAULT: peermem_cache = 0;
pub const PEERMEM_CACHE_UNCACHED: peermem_cache = 1;
pub const PEERMEM_CACHE_WRITE_COMBINED: peermem_cache = 2;
pub const PEERMEM_CACHE_WRITE_BACK: peermem_cache = 3;
pub type peermem_cache = ::std::os::raw::c_uint;
pub const PEERMEM_DEVICE_NONE: peermem_device_mode = 0;
pub const PEERMEM_DEVICE_BORROWED: peermem_device_mode = 1;
pub const PEERMEM_DEVICE_OWNED: peermem_device_mode = 2;
pub type peermem_device_mode = ::std::os::raw::c_uint;
pub const PEERMEM_STATE_LIVE: peermem_state = 0;
pub const PEERMEM_STATE_REVOKING: peermem_state = 1;
pub const PEERMEM_STATE_REVOKED: peermem_state = 2;
pub type peermem_state = ::std::os::raw::c_uint;
pub const PEERMEM_REASON_NONE: peermem_reason = 0;
pub const PEERMEM_REASON_REQUESTED: peermem_reason = 1;
pub const PEERMEM_REASON_UNPUBLISHED: peermem_reason = 2;
pub const PEERMEM_REASON_DRIVER_BOUND: peermem_reason = 3;
pub const PEERMEM_REASON_DRIVER_UNBOUND: peermem_reason = 4;
pub const PEERMEM_REASON_DEVICE_REMOVED: peermem_reason = 5;
pub const PEERMEM_REASON_DEVICE_RESET: peermem_reason = 6;
pub const PEERMEM_REASON_DEVICE_ERROR: peermem_reason = 7;
pub const PEERMEM_REASON_UNMAPPED: peermem_reason = 8;
pub const PEERMEM_REASON_PROTECTION_CHANGED: peermem_reason = 9;
pub const PEERMEM_REASON_ZAPPED: peermem_reason = 10;
pub const PEERMEM_REASON_PROCESS_EXITED: peermem_reason = 11;
pub const PEERMEM_REASON_DEVICE_WITHHELD: peermem_reason = 12;
pub const PEERMEM_REASON_BAR_MOVED: peermem_reason = 13;
pub const PEERMEM_REASON_DEVICE_OFF: peermem_reason = 14;
pub const PEERMEM_REASON_SLEEP: peermem_reason = 15;
pub type peermem_reason = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_status {
    pub state: __u32,
    pub reason: __u32,
    pub needs_sync: __u32,
    pub lost_cards: __u32,
    pub card_losses: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_bar {
    pub domain: __u32,
    pub bus: __u8,
    pub device: __u8,
    pub function: __u8,
    pub index: __u8,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_range {
    pub offset: __u64,
    pub length: __u64,
}
pub const PEERMEM_CMD_GET_MODULE: peermem_command = 160;
pub const PEERMEM_CMD_CREATE_BAR: peermem_command = 161;
pub const PEERMEM_CMD_CREATE_PHYSICAL: peermem_command = 162;
pub const PEERMEM_CMD_CREATE_RAM: peermem_command = 163;
pub const PEERMEM_CMD_ADOPT: peermem_command = 164;
pub const PEERMEM_CMD_QUERY: peermem_command = 165;
pub const PEERMEM_CMD_NEXT_REGION: peermem_command = 166;
pub const PEERMEM_CMD_REVOKE_ID: peermem_command = 168;
pub const PEERMEM_CMD_UNPUBLISH: peermem_command = 169;
pub const PEERMEM_CMD_REVOKE_DEVICE: peermem_command = 170;
pub const PEERMEM_CMD_ADMIT_DEVICE: peermem_command = 171;
pub const PEERMEM_CMD_NEXT_HOLDER: peermem_command = 172;
pub const PEERMEM_CMD_OPEN_VECTOR: peermem_command = 173;
pub const PEERMEM_CMD_GET_INFO: peermem_command = 192;
pub const PEERMEM_CMD_REVOKE: peermem_command = 193;
pub const PEERMEM_CMD_LEND: peermem_command = 194;
pub const PEERMEM_CMD_EXPORT: peermem_command = 195;
pub const PEERMEM_CMD_PUBLISH: peermem_command = 196;
pub const PEERMEM_CMD_ATTACH: peermem_command = 197;
pub const PEERMEM_CMD_SYNC: peermem_command = 198;
pub const PEERMEM_CMD_DIRECT_IO: peermem_command = 199;
pub const PEERMEM_CMD_NEXT_EVENT: peermem_command = 167;
pub const PEERMEM_CMD_EXPORT_ADDRESS: peermem_command = 224;
pub const PEERMEM_CMD_DETACH: peermem_command = 225;
pub type peermem_command = ::std::os::raw::c_uint;
pub const PEERMEM_FEATURE_PEER_ROUTE: peermem_features = 1;
pub const PEERMEM_FEATURE_DMABUF_ROUTE: peermem_features = 2;
pub const PEERMEM_FEATURE_CMA: peermem_features = 4;
pub const PEERMEM_FEATURE_ADOPT_BARS: peermem_features = 8;
pub const PEERMEM_FEATURE_ADOPT_RAM: peermem_features = 16;
pub const PEERMEM_FEATURE_CLAIMED_BARS: peermem_features = 32;
pub const PEERMEM_FEATURE_TRUST_P2P: peermem_features = 64;
pub const PEERMEM_FEATURE_TRUST_REREG: peermem_features = 128;
pub const PEERMEM_FEATURE_IOMMU_REVOKE: peermem_features = 256;
pub type peermem_features = ::std::os::raw::c_uint;
pub const PEERMEM_LACKS_CMA: peermem_lacks = 1;
pub const PEERMEM_LACKS_P2P_CHECK: peermem_lacks = 2;
pub const PEERMEM_LACKS_IOVA_RUN: peermem_lacks = 4;
pub const PEERMEM_LACKS_PINNED_REVOKE: peermem_lacks = 8;
pub const PEERMEM_LACKS_REREG_GUARD: peermem_lacks = 16;
pub type peermem_lacks = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_get_module {
    pub header: peermem_header,
    pub out_features: __u64,
    pub out_max_regions: __u64,
    pub out_cma_quota: __u64,
    pub out_host_quota: __u64,
    pub out_regions: __u64,
    pub out_mrs: __u64,
    pub out_dmabufs: __u64,
    pub out_mappings: __u64,
    pub out_cma_bytes: __u64,
    pub out_host_bytes: __u64,
    pub out_total_registrations: __u64,
    pub out_total_revocations: __u64,
    pub out_total_refusals: __u64,
    pub out_lacks: __u64,
    pub out_total_losses: __u64,
}
pub const PEERMEM_CREATE_READ_ONLY: peermem_create_flags = 1;
pub const PEERMEM_CREATE_WILL_SYNC: peermem_create_flags = 2;
pub type peermem_create_flags = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_create_bar {
    pub header: peermem_header,
    pub bar: peermem_bar,
    pub ranges: __u64,
    pub range_count: __u32,
    pub cache: __u32,
    pub out_fd: __s32,
    pub reserved: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_create_physical {
    pub header: peermem_header,
    pub address: __u64,
    pub length: __u64,
    pub cache: __u32,
    pub out_fd: __s32,
}
pub const PEERMEM_PLACEMENT_ON_NODE: peermem_placement_flags = 1;
pub type peermem_placement_flags = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct peermem_placement {
    pub flags: __u32,
    pub numa_node: __u32,
    pub below: __u64,
    pub alignment: __u64,
    pub area: [__u8; 64usize],
}
impl Default for peermem_placement {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct peermem_create_ram {
    pub header: peermem_header,
    pub length: __u64,
    pub source: __u32,
    pub out_fd: __s32,
    pub cache: __u32,
    pub reserved: __u32,
    pub placement: peermem_placement,
}
impl Default for peermem_create_ram {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_adopt {
    pub header: peermem_header,
    pub address: __u64,
    pub length: __u64,
    pub out_fd: __s32,
    pub reserved: __u32,
}
pub const PEERMEM_MEMORY_UNMAPPED: peermem_memory = 0;
pub const PEERMEM_MEMORY_HOST: peermem_memory = 1;
pub const PEERMEM_MEMORY_BAR: peermem_memory = 2;
pub const PEERMEM_MEMORY_REGION: peermem_memory = 3;
pub const PEERMEM_MEMORY_DRIVER: peermem_memory = 4;
pub type peermem_memory = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_query {
    pub header: peermem_header,
    pub address: __u64,
    pub length: __u64,
    pub out_length: __u64,
    pub out_id: __u64,
    pub out_bar: peermem_bar,
    pub out_memory: __u32,
    pub out_rights: __u32,
    pub out_device_mode: __u32,
    pub out_cache: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_process {
    pub uid: __u32,
    pub pid: __s32,
    pub comm: [__u8; 16usize],
}
pub const PEERMEM_INFO_ON_NODE: peermem_info_flags = 1;
pub const PEERMEM_INFO_WILL_SYNC: peermem_info_flags = 2;
pub const PEERMEM_INFO_REVOKE_REQUESTED: peermem_info_flags = 4;
pub type peermem_info_flags = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct peermem_info {
    pub header: peermem_header,
    pub after_id: __u64,
    pub out_id: __u64,
    pub out_length: __u64,
    pub out_start: __u64,
    pub out_physical: __u64,
    pub out_bar: peermem_bar,
    pub out_source: __u32,
    pub out_state: __u32,
    pub out_reason: __u32,
    pub out_rights: __u32,
    pub out_cache: __u32,
    pub out_device_mode: __u32,
    pub out_extents: __u32,
    pub out_mrs: __u32,
    pub out_dmabufs: __u32,
    pub out_pinned: __u32,
    pub out_creator: peermem_process,
    pub out_name: [__u8; 64usize],
    pub out_flags: __u32,
    pub out_numa_node: __u32,
    pub out_cards: __u32,
    pub out_pinning_cards: __u32,
    pub out_placement: peermem_placement,
    pub overlapping_id: __u64,
    pub out_held_back: __u32,
    pub out_lost_cards: __u32,
    pub out_transfers: __u32,
    pub out_padding: __u32,
}
impl Default for peermem_info {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const PEERMEM_HOLD_MR: peermem_hold = 1;
pub const PEERMEM_HOLD_DMABUF: peermem_hold = 2;
pub const PEERMEM_HOLD_IMPORTER: peermem_hold = 3;
pub const PEERMEM_HOLD_CARD: peermem_hold = 4;
pub const PEERMEM_HOLD_HELD_BACK: peermem_hold = 5;
pub const PEERMEM_HOLD_LOST_CARD: peermem_hold = 6;
pub const PEERMEM_HOLD_TRANSFER: peermem_hold = 7;
pub type peermem_hold = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_holder {
    pub header: peermem_header,
    pub id: __u64,
    pub after_key: __u64,
    pub out_key: __u64,
    pub out_hold: __u32,
    pub out_pins: __u32,
    pub out_process: peermem_process,
    pub out_device: [__u8; 32usize],
    pub out_range: peermem_range,
    pub out_rights: __u32,
    pub out_padding: __u32,
}
pub const PEERMEM_LOG_REVOCATIONS: peermem_log = 1;
pub const PEERMEM_LOG_REFUSALS: peermem_log = 2;
pub const PEERMEM_LOG_LOSSES: peermem_log = 3;
pub const PEERMEM_LOG_STOPS: peermem_log = 4;
pub type peermem_log = ::std::os::raw::c_uint;
pub const PEERMEM_EVENT_WAIT: peermem_event_flags = 1;
pub type peermem_event_flags = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct peermem_event {
    pub header: peermem_header,
    pub after_sequence: __u64,
    pub log: __u32,
    pub out_cause: __u32,
    pub out_sequence: __u64,
    pub out_lost: __u64,
    pub out_time_ns: __u64,
    pub out_id: __u64,
    pub out_address: __u64,
    pub out_length: __u64,
    pub out_asked: __u64,
    pub out_limit: __u64,
    pub out_process: peermem_process,
    pub out_name: [__u8; 64usize],
    pub out_card: peermem_bar,
    pub out_revoker: peermem_process,
}
impl Default for peermem_event {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const PEERMEM_REVOKE_FORCE: peermem_revoke_flags = 1;
pub type peermem_revoke_flags = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_revoke {
    pub header: peermem_header,
    pub id: __u64,
}
pub const PEERMEM_ADMIT_DRY_RUN: peermem_admit_flags = 1;
pub const PEERMEM_ADMIT_FIND: peermem_admit_flags = 2;
pub type peermem_admit_flags = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_device {
    pub header: peermem_header,
    pub device: peermem_bar,
    pub out_was_withheld: __u32,
    pub reserved: __u32,
    pub out_held_back: __u64,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_lend {
    pub header: peermem_header,
    pub rights: __u32,
    pub out_fd: __s32,
}
pub const PEERMEM_EXPORT_PINNED: peermem_export_flags = 1;
pub const PEERMEM_EXPORT_RING: peermem_export_flags = 2;
pub type peermem_export_flags = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_export {
    pub header: peermem_header,
    pub out_fd: __s32,
    pub reserved: __u32,
    pub offset: __u64,
    pub length: __u64,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_export_address {
    pub header: peermem_header,
    pub address: __u64,
    pub length: __u64,
    pub out_offset: __u64,
    pub out_id: __u64,
    pub out_fd: __s32,
    pub out_rights: __u32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_run {
    pub address: __u64,
    pub length: __u64,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_attach {
    pub header: peermem_header,
    pub device: peermem_bar,
    pub runs: __u64,
    pub capacity: __u32,
    pub address_bits: __u32,
    pub out_count: __u32,
    pub out_pins: __u32,
}
pub const PEERMEM_DETACH_STOPPED: peermem_detach_flags = 1;
pub type peermem_detach_flags = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_detach {
    pub header: peermem_header,
    pub device: peermem_bar,
    pub id: __u64,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_open_vector {
    pub header: peermem_header,
    pub device: peermem_bar,
    pub index: __u32,
    pub count: __u32,
    pub out_fd: __s32,
    pub reserved: __u32,
}
pub const PEERMEM_SAVE: peermem_direction = 1;
pub const PEERMEM_LOAD: peermem_direction = 2;
pub type peermem_direction = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_direct_io {
    pub header: peermem_header,
    pub fd: __s32,
    pub direction: __u32,
    pub offset: __u64,
    pub length: __u64,
    pub position: __u64,
    pub out_count: __u64,
}
pub const PEERMEM_SYNC_RING: peermem_sync_flags = 1;
pub type peermem_sync_flags = ::std::os::raw::c_uint;
pub const PEERMEM_SYNC_FOR_DEVICE: peermem_sync_for = 1;
pub const PEERMEM_SYNC_FOR_CPU: peermem_sync_for = 2;
pub type peermem_sync_for = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_sync {
    pub header: peermem_header,
    pub offset: __u64,
    pub length: __u64,
    pub target: __u32,
    pub reserved: __u32,
}
pub const PEERMEM_PUBLISH_ALLOW_PIN: peermem_publish_flags = 1;
pub const PEERMEM_PUBLISH_RENEW: peermem_publish_flags = 2;
pub type peermem_publish_flags = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct peermem_publish {
    pub header: peermem_header,
    pub name: [__u8; 64usize],
    pub uid: __u32,
    pub gid: __u32,
    pub mode: __u32,
    pub reserved: __u32,
}
impl Default for peermem_publish {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct peermem_unpublish {
    pub header: peermem_header,
    pub name: [__u8; 64usize],
}
impl Default for peermem_unpublish {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
