// SPDX-License-Identifier: MIT OR Apache-2.0

//! Other people's programs on the emulated ConnectX: over its cable, and with its datagrams.

use crate::support::*;
use anyhow::{Result, ensure};
use peermem_harness::connectx::{Count, count};
use peermem_harness::{guest_test, host};
use std::{fs, thread};

const EXAMPLES: &str = "/src/userlib/examples";
const LENGTH: usize = MIB / 2;

fn shell(line: &str) -> Result<String> {
    run(&["sh", "-ec", line])
}

/// Runs a server here and its client in the other guest. `--chk` makes the server check the bytes.
fn ping_pong(program: &'static str, size: usize) -> Result<()> {
    const ROUNDS: usize = 20;
    let line = format!("{program} --chk --events --iters={ROUNDS} --size={size}");
    let (client, before) = (format!("{line} 10.0.0.1"), count(Count::Bytes)?);
    let server = thread::spawn(move || shell(&line));
    wait_until("the server listens", || {
        Ok(shell("ss -ltn")?.contains(":18515"))
    })?;
    let client = host::run_on_peer(&["sh", "-c", &client])?;
    ensure!(client.status == 0, "{client:?}");
    let output = server.join().expect("the server's thread panicked")?;
    ensure!(
        output.contains("remote address: LID 0x0002") && !output.contains("invalid data"),
        "{output}"
    );
    assert!(count(Count::Bytes)?.wrapping_sub(before) as usize >= 2 * ROUNDS * size);
    Ok(())
}

#[guest_test(nics = [ConnectX], kernels = [Stock], machines = [Pair])]
fn cable_carries_connections_and_datagrams() -> Result<()> {
    ping_pong("ibv_rc_pingpong", 100 * KIB)?;
    ping_pong("ibv_srq_pingpong --num-qp=1", 100 * KIB)?;
    ping_pong("ibv_ud_pingpong", 2 * KIB)?;
    ping_pong("ibv_ud_pingpong --gid-idx=0", 2 * KIB)
}

/// `line` copies its first file to its second. Both ends are in one guest, so UCX must be kept from
/// shared memory. It chooses all else.
fn assert_connects_by_datagrams(line: &str) -> Result<()> {
    let bytes = pattern(fastrand::u64(..), LENGTH);
    fs::write("/tmp/source", &bytes)?;
    fs::write("/tmp/target", vec![0; LENGTH])?;
    let before = (count(Count::Datagrams)?, count(Count::Bytes)?);
    let output = shell(&format!("UCX_TLS=^sm {line} /tmp/source /tmp/target 2>&1"))?;
    assert_bytes(&fs::read("/tmp/target")?, &bytes);
    assert_ne!(count(Count::Datagrams)?, before.0, "{output}");
    assert!(
        count(Count::Bytes)?.wrapping_sub(before.1) as usize >= 2 * LENGTH,
        "{output}"
    );
    Ok(())
}

#[guest_test(nics = [ConnectX], kernels = [Stock])]
fn ucx_connects_by_itself() -> Result<()> {
    shell(&format!(
        "cc {EXAMPLES}/ucx_put.c -lucp -lucs -o /tmp/connectx_ucx"
    ))?;
    assert_connects_by_datagrams("/tmp/connectx_ucx")
}

/// Debian's configuration of Open MPI leaves UCX out unless it is named.
#[guest_test(nics = [ConnectX], kernels = [Stock], seconds = 240)]
fn mpi_connects_by_itself() -> Result<()> {
    shell(&format!("mpicc {EXAMPLES}/mpi_copy.c -o /tmp/connectx_mpi"))?;
    assert_connects_by_datagrams(
        "mpirun --allow-run-as-root --oversubscribe -n 2 --mca pml ucx /tmp/connectx_mpi",
    )
}
