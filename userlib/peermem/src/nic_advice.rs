// SPDX-License-Identifier: MIT OR Apache-2.0

//! How each kind of NIC can get a route that it lacks, on the running kernel.

use std::fs;

type Series = (u32, u32);

/// The newest series of Linux that any release of OFED supports.
const NEWEST_FOR_OFED: Series = (7, 0);
/// Those for which `peermem-rdma` has drivers.
const PATCHED: [Series; 2] = [(6, 12), (7, 3)];
const MLX5: &str = "mlx5";
const RXE: &str = "rxe";

/// The RDMA drivers that import dma-bufs: the drivers of the devices that each runs on, and the least
/// rdma-core.
const IMPORTERS: [(&str, &[&str], u32); 6] = [
    (MLX5, &["mlx5_core", "mlx5_core.sf"], 34),
    ("efa", &["efa"], 38),
    ("irdma", &["i40e", "ice", "idpf"], 45),
    ("bnxt_re", &["bnxt_en"], 48),
    ("mana", &["mana"], 57),
    ("ionic", &["ionic"], 60),
];

/// The RDMA driver of `nic`, if it is one that can have a route.
fn driver_of(nic: &str) -> Option<&'static str> {
    let place = format!("/sys/class/infiniband/{nic}");
    let Ok(link) = fs::read_link(format!("{place}/device/driver")) else {
        let description = fs::read_to_string(format!("{place}/node_desc")).ok()?;
        return Some(RXE).filter(|_| description.trim() == RXE);
    };
    let parent = link.file_name()?.to_str()?;
    let found = IMPORTERS.iter().find(|it| it.1.contains(&parent));
    found.map(|it| it.0)
}

/// How this machine's NICs can get the peer route, if its RDMA core has no peer-memory ABI.
pub fn peer_route_remedy() -> String {
    let nics = fs::read_dir("/sys/class/infiniband")
        .into_iter()
        .flatten()
        .flatten();
    let drivers: Vec<_> = nics
        .map(|nic| driver_of(&nic.file_name().to_string_lossy()))
        .collect();
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    peer_remedy(series(&release), &drivers)
}

fn series(release: &str) -> Series {
    let numbers = release.split(|c: char| !c.is_ascii_digit());
    let mut numbers = numbers.map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

fn peer_remedy(series: Series, drivers: &[Option<&str>]) -> String {
    let has = |driver| drivers.contains(&Some(driver));
    let is_patched = PATCHED.contains(&series);
    // OFED replaces the drivers of all other NICs with empty ones.
    let suits_ofed = drivers.iter().all(|it| matches!(it, Some(MLX5 | RXE)));
    let remedies = [
        (
            has(MLX5) && suits_ofed && series <= NEWEST_FOR_OFED,
            "install OFED if NVIDIA offers it for this distribution and kernel",
        ),
        (
            has(MLX5) && is_patched,
            "install peermem-rdma and run `peermem-prepare-kernel --mlx5=patched`",
        ),
        (
            has(RXE) && is_patched,
            "for soft-RoCE, install the patched ib_core and rdma_rxe of peermem-rdma",
        ),
        (
            has("bnxt_re") || has("ionic"),
            "install the NIC vendor's own driver",
        ),
    ];
    let fitting: Vec<_> = remedies.iter().filter(|it| it.0).map(|it| it.1).collect();
    match fitting[..] {
        [] => "no driver gives it to this machine's NICs on this kernel, so they need the dma-buf route".into(),
        _ => fitting.join(", or "),
    }
}

/// What to say of the RDMA device `nic` after `ibv_reg_dmabuf_mr` has failed as unsupported.
pub fn dmabuf_route_obstacle(nic: &str) -> String {
    let remedy = dmabuf_remedy(driver_of(nic));
    format!("the driver of {nic} cannot import a dma-buf; {remedy}")
}

fn dmabuf_remedy(driver: Option<&str>) -> String {
    match IMPORTERS.iter().find(|it| Some(it.0) == driver) {
        Some((MLX5, _, least)) => format!(
            "mlx5 needs rdma-core {least} and on-demand paging for that, in the kernel \
             (CONFIG_INFINIBAND_ON_DEMAND_PAGING) and in the NIC's firmware, so update whichever lacks \
             it, or use the peer route; `ibv_devinfo -v` shows ODP_SUPPORT when both have it"
        ),
        Some((driver, _, least)) => format!(
            "current releases of {driver} can, so update the kernel, and rdma-core to {least} or later"
        ),
        None => "use a NIC whose driver can, such as mlx5 or irdma".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ofed_is_advised_only_where_one_can_exist() {
        let remedy = |release| peer_remedy(series(release), &[Some(MLX5)]);
        for release in [
            "5.14.0-570.el9.x86_64",
            "6.12.48+deb13-amd64",
            "7.0.0-14-generic",
        ] {
            assert!(remedy(release).contains("install OFED"), "{release}");
        }
        for release in ["7.1-rc1", "10.0.1"] {
            let remedy = remedy(release);
            assert!(
                !remedy.contains("OFED") && remedy.contains("dma-buf"),
                "{remedy}"
            );
        }
        let patched = remedy("7.3.8+deb13-amd64\n");
        assert!(!patched.contains("OFED") && patched.contains("--mlx5=patched"));
    }

    #[test]
    fn ofed_is_never_advised_beside_another_nic() {
        let others = IMPORTERS[1..].iter().map(|it| Some(it.0)).chain([None]);
        for other in others {
            for drivers in [&[other][..], &[other, Some(MLX5)]] {
                let remedy = peer_remedy((6, 8), drivers);
                assert!(!remedy.contains("OFED"), "{drivers:?}: {remedy}");
                let is_vendors = matches!(other, Some("bnxt_re" | "ionic"));
                assert_eq!(remedy.contains("vendor's own"), is_vendors, "{remedy}");
            }
        }
    }

    #[test]
    fn patches_are_advised_only_for_a_series_that_has_them() {
        for (series, has_them) in [
            ((6, 1), false),
            ((6, 12), true),
            ((7, 0), false),
            ((7, 3), true),
        ] {
            for driver in [MLX5, RXE] {
                let remedy = peer_remedy(series, &[Some(driver)]);
                assert_eq!(remedy.contains("peermem-rdma"), has_them, "{remedy}");
            }
        }
    }

    #[test]
    fn each_importer_is_told_its_least_rdma_core() {
        assert!(dmabuf_remedy(Some(MLX5)).contains("rdma-core 34"));
        assert!(dmabuf_remedy(Some("mana")).contains("rdma-core to 57"));
        assert!(dmabuf_remedy(Some(RXE)).contains("use a NIC whose driver can"));
    }
}
