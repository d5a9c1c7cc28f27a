// SPDX-License-Identifier: GPL-2.0

//! Whose driver has made a mapping, and so may free the memory when it loses its device.

use crate::{
    address::UserAddr,
    allocation::charged,
    refusal::{self, Outcome},
    sys::{dma::Device, mm::mapped_file::MappedFile},
};
use kernel::prelude::*;

/// These move their buffers at will, and have peer clients of their own that pin them.
const GPU_MODULES: [&CStr; 7] = [
    c"amdgpu",
    c"i915",
    c"nouveau",
    c"nvidia",
    c"nvidia_drm",
    c"nvidia_uvm",
    c"xe",
];

pub(super) fn is_gpu(file: MappedFile<'_>) -> bool {
    let name = file.module_name();
    name.is_some_and(|name| GPU_MODULES.contains(&name))
}

/// Adds the device that `file` is the node of. A node without one may serve any device of its module.
pub(super) fn add_makers(
    file: MappedFile<'_>,
    address: UserAddr,
    makers: &mut KVec<Device>,
) -> Outcome {
    if file.is_removed_node() {
        return Err(refusal::ORPHAN_MAPPING.of(address));
    }
    let mut add_those = |is_meant: &dyn Fn(&Device) -> bool| -> Result<bool> {
        let mut found_any = false;
        for device in Device::all_bound().filter(is_meant) {
            found_any = true;
            if !makers.contains(&device) {
                makers.push(device, charged())?;
            }
        }
        Ok(found_any)
    };
    let has_parent = match file.node() {
        Some(node) => add_those(&|device| device.has_node(node))?,
        None => false,
    };
    if let Some(module) = file.module().filter(|_| !has_parent) {
        // A card's driver that has no card has freed its buffers.
        if !add_those(&|device| device.has_driver_from(module))? && module.has_pci_driver() {
            return Err(refusal::ORPHAN_MAPPING.of(address));
        }
    }
    Ok(())
}
