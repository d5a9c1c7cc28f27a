// SPDX-License-Identifier: MIT OR Apache-2.0

//! The tests that run in a guest, one module for each topic. `make test` runs them.

mod abi;
mod adoption;
mod allocation_failures;
mod bad_input;
mod bounds;
mod cache;
mod cards;
mod coherence;
mod command;
mod connectx;
mod debuggers;
mod devices;
mod dma;
mod dmabuf;
mod doctor;
mod edu;
mod examples;
mod exports;
mod foreign_core;
mod in_flight;
mod ioctls;
mod iommu_revoke;
mod lax_importer;
mod library;
mod limits;
mod mapping_changes;
mod mappings;
mod mixed;
mod mlx5;
mod observability;
mod older_kernels;
mod placement;
mod preload;
mod published;
mod query;
mod races;
mod ranges;
mod read_write;
mod recording;
mod regions;
mod reserved;
mod revocation;
mod rig;
mod rights;
mod ring;
mod rxe;
mod stress;
mod support;
mod teardown;
mod transfers;
mod unloading;
mod unmodified;
mod windows;

fn main() -> anyhow::Result<std::process::ExitCode> {
    peermem_harness::main()
}
