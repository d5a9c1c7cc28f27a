// SPDX-License-Identifier: MIT OR Apache-2.0

//! Running a test on the emulated ConnectX, and the check that the card stopped when it was told.

use super::{read_text, write_text};
use anyhow::{Result, ensure};
use peermem_harness::connectx::{Count, count};
use peermem_harness::{NicKind, after_boot, after_each, nic};
use std::os::unix::fs::MetadataExt;

const REFUSED_DMA: &str = "/run/peermem-refused-dma";
const DEVICE: &str = "/run/peermem-rdma-device";

pub fn on_connectx() -> bool {
    nic() == NicKind::ConnectX
}

/// Runs tests of the library on stock mlx5 too, as `on_stock_mlx5::test`, where the library itself
/// must find the dma-buf route. With `both_routes`, `peermem run` would find it first.
macro_rules! on_stock_mlx5 {
    ($($test:ident $(($kind:ident))?),+ $(,)?) => {
        mod on_stock_mlx5 {
            paste::paste! {$(
                #[peermem_harness::guest_test(nics = [ConnectX], dmabuf_route)]
                fn [<$test $(_ $kind:snake)?>]() -> anyhow::Result<()> {
                    super::$test($($crate::support::Kind::$kind)?)
                }
            )+}
        }
    };
}
pub(crate) use on_stock_mlx5;

/// Checks that the IOMMU has had nothing to block since the test began. Otherwise it would hide a
/// NIC that did not stop.
pub fn assert_no_dma_was_refused() -> Result<()> {
    let refused = count(Count::RefusedDma)?.wrapping_sub(read_text(REFUSED_DMA)?.parse()?);
    ensure!(refused == 0, "{refused} of the card's DMAs were refused");
    Ok(())
}

/// It changes whenever the driver sets the card up anew.
fn device_identity() -> Result<String> {
    let path = format!("/sys/class/infiniband/{}", nic().device_name());
    Ok(std::fs::metadata(path)?.ino().to_string())
}

#[after_boot]
fn record_baseline() -> Result<()> {
    if on_connectx() {
        write_text(REFUSED_DMA, &count(Count::RefusedDma)?.to_string())?;
        write_text(DEVICE, &device_identity()?)?;
    }
    Ok(())
}

/// A test that had to revive the card has broken it on purpose, and judges the count itself.
#[after_each]
fn iommu_had_nothing_to_block() -> Result<()> {
    let applies = on_connectx() && device_identity()? == read_text(DEVICE)?;
    let verdict = applies.then(assert_no_dma_was_refused);
    record_baseline()?;
    verdict.unwrap_or(Ok(()))
}
