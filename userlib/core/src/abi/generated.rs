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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_header"][::std::mem::size_of::<peermem_header>() - 32usize];
    ["Alignment of peermem_header"][::std::mem::align_of::<peermem_header>() - 8usize];
    [
        "Offset of field: peermem_header::size",
    ][::std::mem::offset_of!(peermem_header, size) - 0usize];
    [
        "Offset of field: peermem_header::flags",
    ][::std::mem::offset_of!(peermem_header, flags) - 4usize];
    [
        "Offset of field: peermem_header::out_refusal",
    ][::std::mem::offset_of!(peermem_header, out_refusal) - 8usize];
    [
        "Offset of field: peermem_header::reserved",
    ][::std::mem::offset_of!(peermem_header, reserved) - 12usize];
    [
        "Offset of field: peermem_header::out_asked",
    ][::std::mem::offset_of!(peermem_header, out_asked) - 16usize];
    [
        "Offset of field: peermem_header::out_limit",
    ][::std::mem::offset_of!(peermem_header, out_limit) - 24usize];
};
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_status"][::std::mem::size_of::<peermem_status>() - 20usize];
    ["Alignment of peermem_status"][::std::mem::align_of::<peermem_status>() - 4usize];
    [
        "Offset of field: peermem_status::state",
    ][::std::mem::offset_of!(peermem_status, state) - 0usize];
    [
        "Offset of field: peermem_status::reason",
    ][::std::mem::offset_of!(peermem_status, reason) - 4usize];
    [
        "Offset of field: peermem_status::needs_sync",
    ][::std::mem::offset_of!(peermem_status, needs_sync) - 8usize];
    [
        "Offset of field: peermem_status::lost_cards",
    ][::std::mem::offset_of!(peermem_status, lost_cards) - 12usize];
    [
        "Offset of field: peermem_status::card_losses",
    ][::std::mem::offset_of!(peermem_status, card_losses) - 16usize];
};
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_bar {
    pub domain: __u32,
    pub bus: __u8,
    pub device: __u8,
    pub function: __u8,
    pub index: __u8,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_bar"][::std::mem::size_of::<peermem_bar>() - 8usize];
    ["Alignment of peermem_bar"][::std::mem::align_of::<peermem_bar>() - 4usize];
    [
        "Offset of field: peermem_bar::domain",
    ][::std::mem::offset_of!(peermem_bar, domain) - 0usize];
    [
        "Offset of field: peermem_bar::bus",
    ][::std::mem::offset_of!(peermem_bar, bus) - 4usize];
    [
        "Offset of field: peermem_bar::device",
    ][::std::mem::offset_of!(peermem_bar, device) - 5usize];
    [
        "Offset of field: peermem_bar::function",
    ][::std::mem::offset_of!(peermem_bar, function) - 6usize];
    [
        "Offset of field: peermem_bar::index",
    ][::std::mem::offset_of!(peermem_bar, index) - 7usize];
};
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_range {
    pub offset: __u64,
    pub length: __u64,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_range"][::std::mem::size_of::<peermem_range>() - 16usize];
    ["Alignment of peermem_range"][::std::mem::align_of::<peermem_range>() - 8usize];
    [
        "Offset of field: peermem_range::offset",
    ][::std::mem::offset_of!(peermem_range, offset) - 0usize];
    [
        "Offset of field: peermem_range::length",
    ][::std::mem::offset_of!(peermem_range, length) - 8usize];
};
pub const PEERMEM_CMD_GET_MODULE: peermem_command = 160;
pub const PEERMEM_CMD_CREATE_BAR: peermem_command = 161;
pub const PEERMEM_CMD_CREATE_PHYSICAL: peermem_command = 162;
pub const PEERMEM_CMD_CREATE_RAM: peermem_command = 163;
pub const PEERMEM_CMD_ADOPT: peermem_command = 164;
pub const PEERMEM_CMD_QUERY: peermem_command = 165;
pub const PEERMEM_CMD_NEXT_REGION: peermem_command = 166;
pub const PEERMEM_CMD_NEXT_EVENT: peermem_command = 167;
pub const PEERMEM_CMD_REVOKE_ID: peermem_command = 168;
pub const PEERMEM_CMD_UNPUBLISH: peermem_command = 169;
pub const PEERMEM_CMD_REVOKE_DEVICE: peermem_command = 170;
pub const PEERMEM_CMD_ADMIT_DEVICE: peermem_command = 171;
pub const PEERMEM_CMD_NEXT_HOLDER: peermem_command = 172;
pub const PEERMEM_CMD_GET_INFO: peermem_command = 192;
pub const PEERMEM_CMD_REVOKE: peermem_command = 193;
pub const PEERMEM_CMD_LEND: peermem_command = 194;
pub const PEERMEM_CMD_EXPORT: peermem_command = 195;
pub const PEERMEM_CMD_PUBLISH: peermem_command = 196;
pub const PEERMEM_CMD_ATTACH: peermem_command = 197;
pub const PEERMEM_CMD_SYNC: peermem_command = 198;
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    [
        "Size of peermem_get_module",
    ][::std::mem::size_of::<peermem_get_module>() - 152usize];
    [
        "Alignment of peermem_get_module",
    ][::std::mem::align_of::<peermem_get_module>() - 8usize];
    [
        "Offset of field: peermem_get_module::header",
    ][::std::mem::offset_of!(peermem_get_module, header) - 0usize];
    [
        "Offset of field: peermem_get_module::out_features",
    ][::std::mem::offset_of!(peermem_get_module, out_features) - 32usize];
    [
        "Offset of field: peermem_get_module::out_max_regions",
    ][::std::mem::offset_of!(peermem_get_module, out_max_regions) - 40usize];
    [
        "Offset of field: peermem_get_module::out_cma_quota",
    ][::std::mem::offset_of!(peermem_get_module, out_cma_quota) - 48usize];
    [
        "Offset of field: peermem_get_module::out_host_quota",
    ][::std::mem::offset_of!(peermem_get_module, out_host_quota) - 56usize];
    [
        "Offset of field: peermem_get_module::out_regions",
    ][::std::mem::offset_of!(peermem_get_module, out_regions) - 64usize];
    [
        "Offset of field: peermem_get_module::out_mrs",
    ][::std::mem::offset_of!(peermem_get_module, out_mrs) - 72usize];
    [
        "Offset of field: peermem_get_module::out_dmabufs",
    ][::std::mem::offset_of!(peermem_get_module, out_dmabufs) - 80usize];
    [
        "Offset of field: peermem_get_module::out_mappings",
    ][::std::mem::offset_of!(peermem_get_module, out_mappings) - 88usize];
    [
        "Offset of field: peermem_get_module::out_cma_bytes",
    ][::std::mem::offset_of!(peermem_get_module, out_cma_bytes) - 96usize];
    [
        "Offset of field: peermem_get_module::out_host_bytes",
    ][::std::mem::offset_of!(peermem_get_module, out_host_bytes) - 104usize];
    [
        "Offset of field: peermem_get_module::out_total_registrations",
    ][::std::mem::offset_of!(peermem_get_module, out_total_registrations) - 112usize];
    [
        "Offset of field: peermem_get_module::out_total_revocations",
    ][::std::mem::offset_of!(peermem_get_module, out_total_revocations) - 120usize];
    [
        "Offset of field: peermem_get_module::out_total_refusals",
    ][::std::mem::offset_of!(peermem_get_module, out_total_refusals) - 128usize];
    [
        "Offset of field: peermem_get_module::out_lacks",
    ][::std::mem::offset_of!(peermem_get_module, out_lacks) - 136usize];
    [
        "Offset of field: peermem_get_module::out_total_losses",
    ][::std::mem::offset_of!(peermem_get_module, out_total_losses) - 144usize];
};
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    [
        "Size of peermem_create_bar",
    ][::std::mem::size_of::<peermem_create_bar>() - 64usize];
    [
        "Alignment of peermem_create_bar",
    ][::std::mem::align_of::<peermem_create_bar>() - 8usize];
    [
        "Offset of field: peermem_create_bar::header",
    ][::std::mem::offset_of!(peermem_create_bar, header) - 0usize];
    [
        "Offset of field: peermem_create_bar::bar",
    ][::std::mem::offset_of!(peermem_create_bar, bar) - 32usize];
    [
        "Offset of field: peermem_create_bar::ranges",
    ][::std::mem::offset_of!(peermem_create_bar, ranges) - 40usize];
    [
        "Offset of field: peermem_create_bar::range_count",
    ][::std::mem::offset_of!(peermem_create_bar, range_count) - 48usize];
    [
        "Offset of field: peermem_create_bar::cache",
    ][::std::mem::offset_of!(peermem_create_bar, cache) - 52usize];
    [
        "Offset of field: peermem_create_bar::out_fd",
    ][::std::mem::offset_of!(peermem_create_bar, out_fd) - 56usize];
    [
        "Offset of field: peermem_create_bar::reserved",
    ][::std::mem::offset_of!(peermem_create_bar, reserved) - 60usize];
};
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_create_physical {
    pub header: peermem_header,
    pub address: __u64,
    pub length: __u64,
    pub cache: __u32,
    pub out_fd: __s32,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    [
        "Size of peermem_create_physical",
    ][::std::mem::size_of::<peermem_create_physical>() - 56usize];
    [
        "Alignment of peermem_create_physical",
    ][::std::mem::align_of::<peermem_create_physical>() - 8usize];
    [
        "Offset of field: peermem_create_physical::header",
    ][::std::mem::offset_of!(peermem_create_physical, header) - 0usize];
    [
        "Offset of field: peermem_create_physical::address",
    ][::std::mem::offset_of!(peermem_create_physical, address) - 32usize];
    [
        "Offset of field: peermem_create_physical::length",
    ][::std::mem::offset_of!(peermem_create_physical, length) - 40usize];
    [
        "Offset of field: peermem_create_physical::cache",
    ][::std::mem::offset_of!(peermem_create_physical, cache) - 48usize];
    [
        "Offset of field: peermem_create_physical::out_fd",
    ][::std::mem::offset_of!(peermem_create_physical, out_fd) - 52usize];
};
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_placement"][::std::mem::size_of::<peermem_placement>() - 88usize];
    [
        "Alignment of peermem_placement",
    ][::std::mem::align_of::<peermem_placement>() - 8usize];
    [
        "Offset of field: peermem_placement::flags",
    ][::std::mem::offset_of!(peermem_placement, flags) - 0usize];
    [
        "Offset of field: peermem_placement::numa_node",
    ][::std::mem::offset_of!(peermem_placement, numa_node) - 4usize];
    [
        "Offset of field: peermem_placement::below",
    ][::std::mem::offset_of!(peermem_placement, below) - 8usize];
    [
        "Offset of field: peermem_placement::alignment",
    ][::std::mem::offset_of!(peermem_placement, alignment) - 16usize];
    [
        "Offset of field: peermem_placement::area",
    ][::std::mem::offset_of!(peermem_placement, area) - 24usize];
};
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    [
        "Size of peermem_create_ram",
    ][::std::mem::size_of::<peermem_create_ram>() - 144usize];
    [
        "Alignment of peermem_create_ram",
    ][::std::mem::align_of::<peermem_create_ram>() - 8usize];
    [
        "Offset of field: peermem_create_ram::header",
    ][::std::mem::offset_of!(peermem_create_ram, header) - 0usize];
    [
        "Offset of field: peermem_create_ram::length",
    ][::std::mem::offset_of!(peermem_create_ram, length) - 32usize];
    [
        "Offset of field: peermem_create_ram::source",
    ][::std::mem::offset_of!(peermem_create_ram, source) - 40usize];
    [
        "Offset of field: peermem_create_ram::out_fd",
    ][::std::mem::offset_of!(peermem_create_ram, out_fd) - 44usize];
    [
        "Offset of field: peermem_create_ram::cache",
    ][::std::mem::offset_of!(peermem_create_ram, cache) - 48usize];
    [
        "Offset of field: peermem_create_ram::reserved",
    ][::std::mem::offset_of!(peermem_create_ram, reserved) - 52usize];
    [
        "Offset of field: peermem_create_ram::placement",
    ][::std::mem::offset_of!(peermem_create_ram, placement) - 56usize];
};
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_adopt"][::std::mem::size_of::<peermem_adopt>() - 56usize];
    ["Alignment of peermem_adopt"][::std::mem::align_of::<peermem_adopt>() - 8usize];
    [
        "Offset of field: peermem_adopt::header",
    ][::std::mem::offset_of!(peermem_adopt, header) - 0usize];
    [
        "Offset of field: peermem_adopt::address",
    ][::std::mem::offset_of!(peermem_adopt, address) - 32usize];
    [
        "Offset of field: peermem_adopt::length",
    ][::std::mem::offset_of!(peermem_adopt, length) - 40usize];
    [
        "Offset of field: peermem_adopt::out_fd",
    ][::std::mem::offset_of!(peermem_adopt, out_fd) - 48usize];
    [
        "Offset of field: peermem_adopt::reserved",
    ][::std::mem::offset_of!(peermem_adopt, reserved) - 52usize];
};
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_query"][::std::mem::size_of::<peermem_query>() - 88usize];
    ["Alignment of peermem_query"][::std::mem::align_of::<peermem_query>() - 8usize];
    [
        "Offset of field: peermem_query::header",
    ][::std::mem::offset_of!(peermem_query, header) - 0usize];
    [
        "Offset of field: peermem_query::address",
    ][::std::mem::offset_of!(peermem_query, address) - 32usize];
    [
        "Offset of field: peermem_query::length",
    ][::std::mem::offset_of!(peermem_query, length) - 40usize];
    [
        "Offset of field: peermem_query::out_length",
    ][::std::mem::offset_of!(peermem_query, out_length) - 48usize];
    [
        "Offset of field: peermem_query::out_id",
    ][::std::mem::offset_of!(peermem_query, out_id) - 56usize];
    [
        "Offset of field: peermem_query::out_bar",
    ][::std::mem::offset_of!(peermem_query, out_bar) - 64usize];
    [
        "Offset of field: peermem_query::out_memory",
    ][::std::mem::offset_of!(peermem_query, out_memory) - 72usize];
    [
        "Offset of field: peermem_query::out_rights",
    ][::std::mem::offset_of!(peermem_query, out_rights) - 76usize];
    [
        "Offset of field: peermem_query::out_device_mode",
    ][::std::mem::offset_of!(peermem_query, out_device_mode) - 80usize];
    [
        "Offset of field: peermem_query::out_cache",
    ][::std::mem::offset_of!(peermem_query, out_cache) - 84usize];
};
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_process {
    pub uid: __u32,
    pub pid: __s32,
    pub comm: [__u8; 16usize],
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_process"][::std::mem::size_of::<peermem_process>() - 24usize];
    ["Alignment of peermem_process"][::std::mem::align_of::<peermem_process>() - 4usize];
    [
        "Offset of field: peermem_process::uid",
    ][::std::mem::offset_of!(peermem_process, uid) - 0usize];
    [
        "Offset of field: peermem_process::pid",
    ][::std::mem::offset_of!(peermem_process, pid) - 4usize];
    [
        "Offset of field: peermem_process::comm",
    ][::std::mem::offset_of!(peermem_process, comm) - 8usize];
};
pub const PEERMEM_INFO_ON_NODE: peermem_info_flags = 1;
pub const PEERMEM_INFO_WILL_SYNC: peermem_info_flags = 2;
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
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_info"][::std::mem::size_of::<peermem_info>() - 328usize];
    ["Alignment of peermem_info"][::std::mem::align_of::<peermem_info>() - 8usize];
    [
        "Offset of field: peermem_info::header",
    ][::std::mem::offset_of!(peermem_info, header) - 0usize];
    [
        "Offset of field: peermem_info::after_id",
    ][::std::mem::offset_of!(peermem_info, after_id) - 32usize];
    [
        "Offset of field: peermem_info::out_id",
    ][::std::mem::offset_of!(peermem_info, out_id) - 40usize];
    [
        "Offset of field: peermem_info::out_length",
    ][::std::mem::offset_of!(peermem_info, out_length) - 48usize];
    [
        "Offset of field: peermem_info::out_start",
    ][::std::mem::offset_of!(peermem_info, out_start) - 56usize];
    [
        "Offset of field: peermem_info::out_physical",
    ][::std::mem::offset_of!(peermem_info, out_physical) - 64usize];
    [
        "Offset of field: peermem_info::out_bar",
    ][::std::mem::offset_of!(peermem_info, out_bar) - 72usize];
    [
        "Offset of field: peermem_info::out_source",
    ][::std::mem::offset_of!(peermem_info, out_source) - 80usize];
    [
        "Offset of field: peermem_info::out_state",
    ][::std::mem::offset_of!(peermem_info, out_state) - 84usize];
    [
        "Offset of field: peermem_info::out_reason",
    ][::std::mem::offset_of!(peermem_info, out_reason) - 88usize];
    [
        "Offset of field: peermem_info::out_rights",
    ][::std::mem::offset_of!(peermem_info, out_rights) - 92usize];
    [
        "Offset of field: peermem_info::out_cache",
    ][::std::mem::offset_of!(peermem_info, out_cache) - 96usize];
    [
        "Offset of field: peermem_info::out_device_mode",
    ][::std::mem::offset_of!(peermem_info, out_device_mode) - 100usize];
    [
        "Offset of field: peermem_info::out_extents",
    ][::std::mem::offset_of!(peermem_info, out_extents) - 104usize];
    [
        "Offset of field: peermem_info::out_mrs",
    ][::std::mem::offset_of!(peermem_info, out_mrs) - 108usize];
    [
        "Offset of field: peermem_info::out_dmabufs",
    ][::std::mem::offset_of!(peermem_info, out_dmabufs) - 112usize];
    [
        "Offset of field: peermem_info::out_pinned",
    ][::std::mem::offset_of!(peermem_info, out_pinned) - 116usize];
    [
        "Offset of field: peermem_info::out_creator",
    ][::std::mem::offset_of!(peermem_info, out_creator) - 120usize];
    [
        "Offset of field: peermem_info::out_name",
    ][::std::mem::offset_of!(peermem_info, out_name) - 144usize];
    [
        "Offset of field: peermem_info::out_flags",
    ][::std::mem::offset_of!(peermem_info, out_flags) - 208usize];
    [
        "Offset of field: peermem_info::out_numa_node",
    ][::std::mem::offset_of!(peermem_info, out_numa_node) - 212usize];
    [
        "Offset of field: peermem_info::out_cards",
    ][::std::mem::offset_of!(peermem_info, out_cards) - 216usize];
    [
        "Offset of field: peermem_info::out_pinning_cards",
    ][::std::mem::offset_of!(peermem_info, out_pinning_cards) - 220usize];
    [
        "Offset of field: peermem_info::out_placement",
    ][::std::mem::offset_of!(peermem_info, out_placement) - 224usize];
    [
        "Offset of field: peermem_info::overlapping_id",
    ][::std::mem::offset_of!(peermem_info, overlapping_id) - 312usize];
    [
        "Offset of field: peermem_info::out_held_back",
    ][::std::mem::offset_of!(peermem_info, out_held_back) - 320usize];
    [
        "Offset of field: peermem_info::out_lost_cards",
    ][::std::mem::offset_of!(peermem_info, out_lost_cards) - 324usize];
};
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
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_holder"][::std::mem::size_of::<peermem_holder>() - 120usize];
    ["Alignment of peermem_holder"][::std::mem::align_of::<peermem_holder>() - 8usize];
    [
        "Offset of field: peermem_holder::header",
    ][::std::mem::offset_of!(peermem_holder, header) - 0usize];
    [
        "Offset of field: peermem_holder::id",
    ][::std::mem::offset_of!(peermem_holder, id) - 32usize];
    [
        "Offset of field: peermem_holder::after_key",
    ][::std::mem::offset_of!(peermem_holder, after_key) - 40usize];
    [
        "Offset of field: peermem_holder::out_key",
    ][::std::mem::offset_of!(peermem_holder, out_key) - 48usize];
    [
        "Offset of field: peermem_holder::out_hold",
    ][::std::mem::offset_of!(peermem_holder, out_hold) - 56usize];
    [
        "Offset of field: peermem_holder::out_pins",
    ][::std::mem::offset_of!(peermem_holder, out_pins) - 60usize];
    [
        "Offset of field: peermem_holder::out_process",
    ][::std::mem::offset_of!(peermem_holder, out_process) - 64usize];
    [
        "Offset of field: peermem_holder::out_device",
    ][::std::mem::offset_of!(peermem_holder, out_device) - 88usize];
};
pub const PEERMEM_LOG_REVOCATIONS: peermem_log = 1;
pub const PEERMEM_LOG_REFUSALS: peermem_log = 2;
pub const PEERMEM_LOG_LOSSES: peermem_log = 3;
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
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_event"][::std::mem::size_of::<peermem_event>() - 208usize];
    ["Alignment of peermem_event"][::std::mem::align_of::<peermem_event>() - 8usize];
    [
        "Offset of field: peermem_event::header",
    ][::std::mem::offset_of!(peermem_event, header) - 0usize];
    [
        "Offset of field: peermem_event::after_sequence",
    ][::std::mem::offset_of!(peermem_event, after_sequence) - 32usize];
    [
        "Offset of field: peermem_event::log",
    ][::std::mem::offset_of!(peermem_event, log) - 40usize];
    [
        "Offset of field: peermem_event::out_cause",
    ][::std::mem::offset_of!(peermem_event, out_cause) - 44usize];
    [
        "Offset of field: peermem_event::out_sequence",
    ][::std::mem::offset_of!(peermem_event, out_sequence) - 48usize];
    [
        "Offset of field: peermem_event::out_lost",
    ][::std::mem::offset_of!(peermem_event, out_lost) - 56usize];
    [
        "Offset of field: peermem_event::out_time_ns",
    ][::std::mem::offset_of!(peermem_event, out_time_ns) - 64usize];
    [
        "Offset of field: peermem_event::out_id",
    ][::std::mem::offset_of!(peermem_event, out_id) - 72usize];
    [
        "Offset of field: peermem_event::out_address",
    ][::std::mem::offset_of!(peermem_event, out_address) - 80usize];
    [
        "Offset of field: peermem_event::out_length",
    ][::std::mem::offset_of!(peermem_event, out_length) - 88usize];
    [
        "Offset of field: peermem_event::out_asked",
    ][::std::mem::offset_of!(peermem_event, out_asked) - 96usize];
    [
        "Offset of field: peermem_event::out_limit",
    ][::std::mem::offset_of!(peermem_event, out_limit) - 104usize];
    [
        "Offset of field: peermem_event::out_process",
    ][::std::mem::offset_of!(peermem_event, out_process) - 112usize];
    [
        "Offset of field: peermem_event::out_name",
    ][::std::mem::offset_of!(peermem_event, out_name) - 136usize];
    [
        "Offset of field: peermem_event::out_card",
    ][::std::mem::offset_of!(peermem_event, out_card) - 200usize];
};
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_revoke"][::std::mem::size_of::<peermem_revoke>() - 40usize];
    ["Alignment of peermem_revoke"][::std::mem::align_of::<peermem_revoke>() - 8usize];
    [
        "Offset of field: peermem_revoke::header",
    ][::std::mem::offset_of!(peermem_revoke, header) - 0usize];
    [
        "Offset of field: peermem_revoke::id",
    ][::std::mem::offset_of!(peermem_revoke, id) - 32usize];
};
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_device"][::std::mem::size_of::<peermem_device>() - 56usize];
    ["Alignment of peermem_device"][::std::mem::align_of::<peermem_device>() - 8usize];
    [
        "Offset of field: peermem_device::header",
    ][::std::mem::offset_of!(peermem_device, header) - 0usize];
    [
        "Offset of field: peermem_device::device",
    ][::std::mem::offset_of!(peermem_device, device) - 32usize];
    [
        "Offset of field: peermem_device::out_was_withheld",
    ][::std::mem::offset_of!(peermem_device, out_was_withheld) - 40usize];
    [
        "Offset of field: peermem_device::reserved",
    ][::std::mem::offset_of!(peermem_device, reserved) - 44usize];
    [
        "Offset of field: peermem_device::out_held_back",
    ][::std::mem::offset_of!(peermem_device, out_held_back) - 48usize];
};
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_lend {
    pub header: peermem_header,
    pub rights: __u32,
    pub out_fd: __s32,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_lend"][::std::mem::size_of::<peermem_lend>() - 40usize];
    ["Alignment of peermem_lend"][::std::mem::align_of::<peermem_lend>() - 8usize];
    [
        "Offset of field: peermem_lend::header",
    ][::std::mem::offset_of!(peermem_lend, header) - 0usize];
    [
        "Offset of field: peermem_lend::rights",
    ][::std::mem::offset_of!(peermem_lend, rights) - 32usize];
    [
        "Offset of field: peermem_lend::out_fd",
    ][::std::mem::offset_of!(peermem_lend, out_fd) - 36usize];
};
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_export"][::std::mem::size_of::<peermem_export>() - 56usize];
    ["Alignment of peermem_export"][::std::mem::align_of::<peermem_export>() - 8usize];
    [
        "Offset of field: peermem_export::header",
    ][::std::mem::offset_of!(peermem_export, header) - 0usize];
    [
        "Offset of field: peermem_export::out_fd",
    ][::std::mem::offset_of!(peermem_export, out_fd) - 32usize];
    [
        "Offset of field: peermem_export::reserved",
    ][::std::mem::offset_of!(peermem_export, reserved) - 36usize];
    [
        "Offset of field: peermem_export::offset",
    ][::std::mem::offset_of!(peermem_export, offset) - 40usize];
    [
        "Offset of field: peermem_export::length",
    ][::std::mem::offset_of!(peermem_export, length) - 48usize];
};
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    [
        "Size of peermem_export_address",
    ][::std::mem::size_of::<peermem_export_address>() - 72usize];
    [
        "Alignment of peermem_export_address",
    ][::std::mem::align_of::<peermem_export_address>() - 8usize];
    [
        "Offset of field: peermem_export_address::header",
    ][::std::mem::offset_of!(peermem_export_address, header) - 0usize];
    [
        "Offset of field: peermem_export_address::address",
    ][::std::mem::offset_of!(peermem_export_address, address) - 32usize];
    [
        "Offset of field: peermem_export_address::length",
    ][::std::mem::offset_of!(peermem_export_address, length) - 40usize];
    [
        "Offset of field: peermem_export_address::out_offset",
    ][::std::mem::offset_of!(peermem_export_address, out_offset) - 48usize];
    [
        "Offset of field: peermem_export_address::out_id",
    ][::std::mem::offset_of!(peermem_export_address, out_id) - 56usize];
    [
        "Offset of field: peermem_export_address::out_fd",
    ][::std::mem::offset_of!(peermem_export_address, out_fd) - 64usize];
    [
        "Offset of field: peermem_export_address::out_rights",
    ][::std::mem::offset_of!(peermem_export_address, out_rights) - 68usize];
};
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_run {
    pub address: __u64,
    pub length: __u64,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_run"][::std::mem::size_of::<peermem_run>() - 16usize];
    ["Alignment of peermem_run"][::std::mem::align_of::<peermem_run>() - 8usize];
    [
        "Offset of field: peermem_run::address",
    ][::std::mem::offset_of!(peermem_run, address) - 0usize];
    [
        "Offset of field: peermem_run::length",
    ][::std::mem::offset_of!(peermem_run, length) - 8usize];
};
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_attach"][::std::mem::size_of::<peermem_attach>() - 64usize];
    ["Alignment of peermem_attach"][::std::mem::align_of::<peermem_attach>() - 8usize];
    [
        "Offset of field: peermem_attach::header",
    ][::std::mem::offset_of!(peermem_attach, header) - 0usize];
    [
        "Offset of field: peermem_attach::device",
    ][::std::mem::offset_of!(peermem_attach, device) - 32usize];
    [
        "Offset of field: peermem_attach::runs",
    ][::std::mem::offset_of!(peermem_attach, runs) - 40usize];
    [
        "Offset of field: peermem_attach::capacity",
    ][::std::mem::offset_of!(peermem_attach, capacity) - 48usize];
    [
        "Offset of field: peermem_attach::address_bits",
    ][::std::mem::offset_of!(peermem_attach, address_bits) - 52usize];
    [
        "Offset of field: peermem_attach::out_count",
    ][::std::mem::offset_of!(peermem_attach, out_count) - 56usize];
    [
        "Offset of field: peermem_attach::out_pins",
    ][::std::mem::offset_of!(peermem_attach, out_pins) - 60usize];
};
pub const PEERMEM_DETACH_STOPPED: peermem_detach_flags = 1;
pub type peermem_detach_flags = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct peermem_detach {
    pub header: peermem_header,
    pub device: peermem_bar,
    pub id: __u64,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_detach"][::std::mem::size_of::<peermem_detach>() - 48usize];
    ["Alignment of peermem_detach"][::std::mem::align_of::<peermem_detach>() - 8usize];
    [
        "Offset of field: peermem_detach::header",
    ][::std::mem::offset_of!(peermem_detach, header) - 0usize];
    [
        "Offset of field: peermem_detach::device",
    ][::std::mem::offset_of!(peermem_detach, device) - 32usize];
    [
        "Offset of field: peermem_detach::id",
    ][::std::mem::offset_of!(peermem_detach, id) - 40usize];
};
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_sync"][::std::mem::size_of::<peermem_sync>() - 56usize];
    ["Alignment of peermem_sync"][::std::mem::align_of::<peermem_sync>() - 8usize];
    [
        "Offset of field: peermem_sync::header",
    ][::std::mem::offset_of!(peermem_sync, header) - 0usize];
    [
        "Offset of field: peermem_sync::offset",
    ][::std::mem::offset_of!(peermem_sync, offset) - 32usize];
    [
        "Offset of field: peermem_sync::length",
    ][::std::mem::offset_of!(peermem_sync, length) - 40usize];
    [
        "Offset of field: peermem_sync::target",
    ][::std::mem::offset_of!(peermem_sync, target) - 48usize];
    [
        "Offset of field: peermem_sync::reserved",
    ][::std::mem::offset_of!(peermem_sync, reserved) - 52usize];
};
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_publish"][::std::mem::size_of::<peermem_publish>() - 112usize];
    ["Alignment of peermem_publish"][::std::mem::align_of::<peermem_publish>() - 8usize];
    [
        "Offset of field: peermem_publish::header",
    ][::std::mem::offset_of!(peermem_publish, header) - 0usize];
    [
        "Offset of field: peermem_publish::name",
    ][::std::mem::offset_of!(peermem_publish, name) - 32usize];
    [
        "Offset of field: peermem_publish::uid",
    ][::std::mem::offset_of!(peermem_publish, uid) - 96usize];
    [
        "Offset of field: peermem_publish::gid",
    ][::std::mem::offset_of!(peermem_publish, gid) - 100usize];
    [
        "Offset of field: peermem_publish::mode",
    ][::std::mem::offset_of!(peermem_publish, mode) - 104usize];
    [
        "Offset of field: peermem_publish::reserved",
    ][::std::mem::offset_of!(peermem_publish, reserved) - 108usize];
};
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
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of peermem_unpublish"][::std::mem::size_of::<peermem_unpublish>() - 96usize];
    [
        "Alignment of peermem_unpublish",
    ][::std::mem::align_of::<peermem_unpublish>() - 8usize];
    [
        "Offset of field: peermem_unpublish::header",
    ][::std::mem::offset_of!(peermem_unpublish, header) - 0usize];
    [
        "Offset of field: peermem_unpublish::name",
    ][::std::mem::offset_of!(peermem_unpublish, name) - 32usize];
};
impl Default for peermem_unpublish {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
