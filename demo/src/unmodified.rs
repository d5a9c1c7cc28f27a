// SPDX-License-Identifier: MIT OR Apache-2.0

//! The demo's last part: perftest on a NIC that has only the dma-buf route.

use crate::PATIENCE;
use anyhow::Result;
use peermem_demo::{LENGTH, matching, pattern};
use peermem_rig::{Guest, Image, Machine, device};
use std::fs::File;
use std::os::unix::fs::FileExt;

pub const PROGRAM: &str = "ib_write_bw --mmap=/dev/peermem-cam";

/// Whether the program worked by itself and under `peermem run`, and how many bytes were then right.
pub struct Outcome {
    pub by_itself: bool,
    pub under_run: bool,
    pub matching: usize,
}

/// The client writes the first half of the region to the second, which is the server's.
pub fn run(image: &Image) -> Result<Outcome> {
    let guest = Guest::boot(image, &Machine::default())?;
    let backing = File::options()
        .read(true)
        .write(true)
        .open(guest.backing_file(device::BAR))?;
    let shell = |script: &str| anyhow::Ok(guest.run(&["sh", "-ec", script], PATIENCE)?.status == 0);
    let exchange = |wrapper: &str| {
        let program = format!(
            "{wrapper} {PROGRAM} --gid-index=1 --size={LENGTH} --iters=5 --CPU-freq --qp-timeout=20"
        );
        shell(&format!(
            "{program} & until ss -ltn | grep -q :18515; do sleep 0.1; done; {program} 10.0.0.1; wait $!"
        ))
    };
    shell("peermem create cam --bar $PEERMEM_BDF:2:0:4M")?;
    backing.write_all_at(&pattern(3), 0)?;
    let (by_itself, under_run) = (exchange("")?, exchange("peermem run --")?);

    let [mut sent, mut received] = [vec![0; LENGTH], vec![0; LENGTH]];
    backing.read_exact_at(&mut sent, 0)?;
    backing.read_exact_at(&mut received, LENGTH as u64)?;
    guest.shutdown()?;
    let is_blank = sent.iter().all(|&byte| byte == 0);
    Ok(Outcome {
        by_itself,
        under_run,
        matching: if is_blank {
            0
        } else {
            matching(&sent, &received)
        },
    })
}
