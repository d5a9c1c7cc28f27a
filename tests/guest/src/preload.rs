// SPDX-License-Identifier: MIT OR Apache-2.0

//! `peermem run` and its library. The tests marked `both_routes` run under it too, and reach it through
//! bindings that load libibverbs with `dlopen`.

mod loading;
mod registering;

use crate::support::cli::{self, assert_says};
use crate::support::{on_connectx, region_errno, run};
use anyhow::Result;
use nix::sys::signal::Signal;
use peermem_harness::device::BAR;
use peermem_harness::guest_test;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

fn under_run(command: &[&str]) -> Result<Output> {
    Ok(Command::new("peermem")
        .args(["run", "--"])
        .args(command)
        .env("PEERMEM_LOG", "1")
        .output()?)
}

/// Runs a program that must succeed, and returns its standard error without the defaults.
fn log_of(command: &[&str]) -> Result<String> {
    let output = under_run(command)?;
    let log = String::from_utf8(output.stderr)?;
    assert!(
        output.status.success(),
        "{command:?}: {}\n{log}",
        output.status
    );
    let lines = log.split_inclusive('\n');
    Ok(lines
        .filter(|line| !line.starts_with("peermem: set "))
        .collect())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn exit_status_signals_and_arguments_are_the_programs() -> Result<()> {
    let output = under_run(&["sh", "-c", "printf %s \"$1\"\nexit 7", "--json", "--help\t"])?;
    assert_eq!(
        (output.status.code(), &output.stdout[..]),
        (Some(7), &b"--help\t"[..])
    );
    let killed = under_run(&["sh", "-c", "kill -TERM $$"])?;
    assert_eq!(killed.status.signal(), Some(Signal::SIGTERM as i32));
    assert_eq!(under_run(&["/nowhere"])?.status.code(), Some(127));
    assert_eq!(under_run(&["/etc/passwd"])?.status.code(), Some(126));
    cli::fails("run", &["PROGRAM"])
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn ignored_signals_and_closed_descriptors_are_the_callers() -> Result<()> {
    let report = "sh -c 'grep ^Sig[BI] /proc/$$/status; test -e /proc/$$/fd/0; echo $?'";
    let mut seen = Vec::new();
    for before in [":", "trap '' PIPE", "exec <&-"] {
        let under = |wrapper| run(&["sh", "-c", &format!("{before}; exec {wrapper} {report}")]);
        let alone = under("")?;
        assert_eq!(under("peermem run --")?, alone, "{before}");
        assert!(!seen.contains(&alone), "{before} changes nothing");
        seen.push(alone);
    }
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn defaults_are_changed_and_named_unless_the_user_has_set_them() -> Result<()> {
    let home = tempfile::tempdir()?;
    let settings = |given: &[(&str, &str)]| {
        let mut command = Command::new("peermem");
        command
            .args(["run", "--", "env"])
            .envs(given.iter().copied());
        let output = command
            .env("HOME", home.path())
            .env("PEERMEM_LOG", "1")
            .output()?;
        anyhow::Ok([
            String::from_utf8(output.stdout)?,
            String::from_utf8(output.stderr)?,
        ])
    };
    let changed = [
        "UCX_TLS=^cma",
        "OMPI_MCA_smsc=^cma",
        "FI_VERBS_INLINE_SIZE=0",
        "MLX5_SCATTER_TO_CQE=0",
    ];
    settings(&[])?
        .iter()
        .for_each(|text| assert_says(text, &changed));

    let [environment, log] = settings(&[("UCX_TLS", "rc"), ("FI_VERBS_INLINE_SIZE", "64")])?;
    assert_says(environment, &["UCX_TLS=rc\n", "FI_VERBS_INLINE_SIZE=64\n"]);
    assert!(
        !log.contains("UCX_TLS") && !log.contains("FI_VERBS"),
        "{log}"
    );

    fs::write(home.path().join("ucx.conf"), "# Ours.\r\nUCX_TLS = rc\r\n")?;
    fs::create_dir(home.path().join(".openmpi"))?;
    fs::write(
        home.path().join(".openmpi/mca-params.conf"),
        "smsc = xpmem\n",
    )?;
    let [environment, _] = settings(&[])?;
    assert!(
        !environment.contains("UCX_TLS") && !environment.contains("smsc"),
        "{environment}"
    );
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn unrelated_programs_run_unchanged() -> Result<()> {
    let shell = "grep -q libpeermem-preload /proc/$$/maps && ! grep -q libibverbs /proc/$$/maps";
    assert_eq!(log_of(&["bash", "-c", shell])?, "");
    assert_eq!(
        log_of(&["python3", "/src/tests/guest/python/lookups.py"])?,
        ""
    );

    // glibc's own tracer replaces malloc, and finds the next one with dlsym(RTLD_NEXT).
    let traced = Command::new("peermem")
        .args(["run", "--", "bash", "-c", ":"])
        .env("LD_PRELOAD", "libmemusage.so")
        .env("MEMUSAGE_PROG_NAME", "bash")
        .output()?;
    assert!(traced.status.success(), "{traced:?}");
    assert_says(String::from_utf8(traced.stderr)?, &["Memory usage summary"]);
    Ok(())
}

#[guest_test(nics = [Rxe, ConnectX], dmabuf_route, kernels = [Distro])]
fn each_call_and_each_way_to_it_is_served_and_explained() -> Result<()> {
    let _names = cli::Names;
    cli::text(&format!("create cam --bar {}:2:0:1M", BAR.bdf))?;
    let log = log_of(&[
        "python3",
        "/src/tests/guest/python/registrations.py",
        "/dev/peermem-cam",
        &region_errno().to_string(),
    ])?;
    assert_eq!(
        log.matches("so it is registered as a dma-buf of region")
            .count(),
        9,
        "{log}"
    );
    // Only soft-RoCE can be made to import as a NIC that pins.
    let pinning = log.matches("cannot give a dma-buf back").count();
    assert_eq!(pinning, usize::from(!on_connectx()), "{log}");
    assert_says(
        log,
        &[
            "registered as it is",
            "is read-only",
            "no memory windows",
            "nothing is mapped at",
        ],
    );
    Ok(())
}
