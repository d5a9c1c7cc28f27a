// SPDX-License-Identifier: MIT OR Apache-2.0

//! The ways in which soft-RoCE can import a dma-buf.

use super::{Parameter, write_text};
use anyhow::Result;
use peermem_harness::device::Device;
use peermem_harness::{Route, route};

const DEVICE: &str = "/sys/module/rdma_rxe/parameters/dmabuf_device";

pub fn on_dmabuf_route() -> bool {
    route() == Route::DmaBuf
}

/// Until drop, soft-RoCE imports as a NIC that cannot be revoked.
pub fn rxe_pins() -> Result<Parameter> {
    Parameter::of_module("rdma_rxe", "dmabuf_pins", "Y")
}

/// Until drop, soft-RoCE imports as this PCI function, with its DMA mask and its IOMMU domain.
#[must_use]
pub struct RxeAs(());

impl RxeAs {
    pub fn new(device: Device) -> Result<Self> {
        write_text(DEVICE, device.bdf).map(Self)
    }
}

impl Drop for RxeAs {
    fn drop(&mut self) {
        write_text(DEVICE, "\n").expect("the parameter was just written");
    }
}
