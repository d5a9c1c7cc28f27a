// SPDX-License-Identifier: MIT OR Apache-2.0

//! Programs and libraries that know nothing of peermem. On the dma-buf route they need `peermem run`.

mod middleware;

use crate::support::cli::{self, Names};
use crate::support::*;
use anyhow::{Result, ensure};
use peermem::Control;
use peermem_harness::device::{BAR, Device, SPARE};
use peermem_harness::{host, nic};
use std::process::Command;

const MESSAGE: usize = 64 * KIB;
/// More than [`MEMBERS_LIMITS`] lets it pin.
const LARGE_MESSAGE: usize = 5 * MIB;
const MEMBERS_LIMITS: &str =
    "prlimit --memlock=8388608 setpriv --reuid=member --regid=member --init-groups";

fn resource_file(device: Device) -> String {
    device.sysfs().join("resource2").display().to_string()
}

/// A command line that needs no quoting, which starts as it would from a fresh shell.
fn plain(line: &str) -> Command {
    let words: Vec<_> = line.split_whitespace().collect();
    let mut command = Command::new(words[0]);
    command
        .args(&words[1..])
        .env_remove("LD_PRELOAD")
        .env("PEERMEM_LOG", "1");
    command
}

/// What a user puts before a program on this route.
fn wrapper() -> &'static str {
    if on_dmabuf_route() {
        "peermem run --"
    } else {
        ""
    }
}

fn registrations() -> Result<u64> {
    Ok(Control::open()?.module()?.total_registrations)
}

/// Runs a perftest server on the first BAR and its client on the second, each through its file. The
/// client uses the first half of its buffer and the server the second, so the transfer makes those
/// equal.
fn perftest(program: &str, launcher: &str, files: [String; 2], size: usize) -> Result<()> {
    let port = fastrand::u16(18_000..30_000);
    host::write(BAR, 0, &pattern(fastrand::u64(..), 2 * size))?;
    host::write(SPARE, 0, &pattern(fastrand::u64(..), 2 * size))?;
    let name = nic().device_name();
    let options = format!("--ib-dev={name} --gid-index=1 --iters=5 --CPU-freq --qp-timeout=20");
    let line = |wrapper: &str, file: &str| {
        format!(
            "{launcher} {wrapper} {program} {options} --size={size} --port={port} --mmap={file}"
        )
    };
    let exchange = |wrapper| {
        let mut server = plain(&line(wrapper, &files[0])).spawn()?;
        wait_until("the server listens", || {
            ensure!(server.try_wait()?.is_none(), "the server has ended");
            Ok(read_text("/proc/net/tcp")?.contains(&format!(":{port:04X} 00000000:0000 0A")))
        })?;
        let client = plain(&line(wrapper, &files[1])).arg("10.0.0.1").status()?;
        anyhow::Ok([server.wait()?.success(), client.success()])
    };
    if on_dmabuf_route() {
        assert_eq!(exchange("")?, [false; 2], "without peermem run");
    }
    let before = registrations()?;
    assert_eq!(exchange(wrapper())?, [true; 2]);
    assert_eq!(registrations()?, before + 2);
    let clients = host::read(SPARE, 0, size)?;
    assert_bytes(&host::read(BAR, size as u64, size)?, &clients);
    assert!(
        clients.iter().any(|&byte| byte != clients[0]),
        "equal bytes prove nothing"
    );
    Ok(())
}

fn on_a_sysfs_bar(program: &str) -> Result<()> {
    perftest(program, "", [BAR, SPARE].map(resource_file), MESSAGE)
}

/// The peer route counts an MR against the memlock limit, and the dma-buf route does not.
fn as_a_member_on_published_regions(program: &str) -> Result<()> {
    let _names = Names;
    for (name, device) in [("server", BAR), ("client", SPARE)] {
        cli::text(&format!(
            "create {name} --bar {}:2:0:16M --group rdma",
            device.bdf
        ))?;
    }
    let files = ["server", "client"].map(|name| format!("/dev/peermem-{name}"));
    let size = if on_dmabuf_route() {
        LARGE_MESSAGE
    } else {
        MESSAGE
    };
    perftest(program, MEMBERS_LIMITS, files, size)
}

macro_rules! for_perftest {
    ($($program:ident),*) => {$(
        mod $program {
            #[peermem_harness::guest_test(nics = [Rxe, ConnectX], both_routes)]
            fn sysfs() -> anyhow::Result<()> {
                super::on_a_sysfs_bar(stringify!($program))
            }

            #[peermem_harness::guest_test(nics = [Rxe, ConnectX], both_routes)]
            fn published() -> anyhow::Result<()> {
                super::as_a_member_on_published_regions(stringify!($program))
            }
        }
    )*};
}
for_perftest!(ib_write_bw, ib_read_bw, ib_send_bw);
