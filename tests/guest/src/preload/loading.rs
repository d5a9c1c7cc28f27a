// SPDX-License-Identifier: MIT OR Apache-2.0

//! Programs and other preloaded libraries that make demands on the loader.

use super::log_of;
use crate::support::cli::{self, assert_says};
use crate::support::{region_errno, run};
use anyhow::Result;
use peermem_harness::guest_test;
use std::fs;
use std::process::Command;

/// Builds a program that succeeds only if it has the preload library.
fn build(name: &str, option: &str) -> Result<String> {
    let source = "int peermem_preload_catch_up() __attribute__((weak));\n\
                  int main(void) { return !peermem_preload_catch_up; }\n";
    fs::write("/tmp/preloaded.c", source)?;
    let program = format!("/tmp/{name}");
    run(&["cc", option, "/tmp/preloaded.c", "-o", &program]).map(|_| program)
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn program_with_address_sanitizer_starts() -> Result<()> {
    assert_eq!(log_of(&[&build("sanitized", "-fsanitize=address")?])?, "");
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn program_that_is_not_preloaded_into_gets_one_line() -> Result<()> {
    let as_member = |program: &str| {
        let user = ["--reuid=member", "--regid=member", "--init-groups"];
        let mut command = Command::new("setpriv");
        command.args(user).args(["peermem", "run", "--", program]);
        let output = command
            .env("PATH", format!("/tmp:{}", std::env::var("PATH")?))
            .output()?;
        anyhow::Ok((output.status.success(), String::from_utf8(output.stderr)?))
    };
    let plain = build("plain", "-O0")?;
    assert_eq!(as_member(&plain)?, (true, String::new()));
    for name in ["capable", "setuid"] {
        fs::copy(&plain, format!("/tmp/{name}"))?;
    }
    run(&["setcap", "cap_ipc_lock+ep", "/tmp/capable"])?;
    run(&["chmod", "u+s", "/tmp/setuid"])?;
    build("static", "-static")?;
    for (program, why) in [
        ("capable", "file capabilities"),
        ("setuid", "setuid or"),
        ("static", "statically"),
    ] {
        let (is_preloaded, said) = as_member(program)?;
        assert_eq!((is_preloaded, said.lines().count()), (false, 1), "{said}");
        assert_says(said, &["without the preload library", why]);
    }
    // They give root nothing, so the loader does as usual.
    for program in ["/tmp/capable", "/tmp/setuid"] {
        assert_eq!(log_of(&[program])?, "");
        fs::remove_file(program)?;
    }
    Ok(())
}

/// `LD_PRELOAD` puts the hook before ours, and `/etc/ld.so.preload` behind it.
#[guest_test(dmabuf_route, kernels = [Distro])]
fn another_dlsym_hook_and_ours_both_work() -> Result<()> {
    const HOOK: &str = "/tmp/dlsym_hook.so";
    let _names = cli::Names;
    cli::text("create cam --host 1M")?;
    run(&[
        "cc",
        "-shared",
        "-fPIC",
        "/src/tests/guest/c/dlsym_hook.c",
        "-o",
        HOOK,
    ])?;
    let program = format!(
        "peermem run -- python3 /src/tests/guest/python/registrations.py /dev/peermem-cam {} 2>&1",
        region_errno()
    );
    let for_all = format!("trap 'rm /etc/ld.so.preload' EXIT; echo {HOOK} >/etc/ld.so.preload;");
    for before in [format!("LD_PRELOAD={HOOK}"), for_all] {
        let said = run(&["sh", "-c", &format!("{before} {program}")])?;
        assert_says(said, &["the hook saw a verb"]);
    }
    Ok(())
}
