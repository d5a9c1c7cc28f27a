// SPDX-License-Identifier: MIT OR Apache-2.0

//! rdma-core's own tests of dma-buf MRs, on regions.

use crate::support::cli::assert_says;
use crate::support::*;
use anyhow::Result;
use peermem::Control;
use peermem_harness::guest_test;

#[guest_test(dmabuf_route, kernels = [Distro], seconds = 600)]
fn dmabuf_tests_pass_on_regions() -> Result<()> {
    let before = Control::open()?.module()?.total_registrations;
    let unpack = "cp -r /usr/share/doc/rdma-core/tests /tmp && gunzip /tmp/tests/*.gz";
    let suite = "python3 /src/tests/guest/python/rdma_core_on_regions.py --dev rxe0 --gid 1 2>&1";
    let output = run(&[
        "sh",
        "-c",
        &format!("{unpack} && PYTHONPATH=/tmp:/tmp/tests {suite}"),
    ])?;
    println!("{output}");
    assert_says(output, &["Ran 10 tests", "\nOK\n"]);
    assert!(Control::open()?.module()?.total_registrations > before + 10);
    Ok(())
}
