// SPDX-License-Identifier: MIT OR Apache-2.0

//! `peermem doctor` and `peermem selftest`.

mod cma;
mod devices;
mod diagnoses;
mod loading;

use crate::support::cli::{self, assert_says};
use crate::support::*;
use anyhow::Result;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, setrlimit};
use peermem::Access;
use peermem_harness::device::{BAR, EDU, HOTPLUG, SWITCH_BAR, SWITCH_EDU};
use peermem_harness::{Means, guest_test, has, host};
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::symlink;

/// The findings on one topic, as "status: summary -> advice".
#[track_caller]
fn findings(report: &Value, topic: &str) -> String {
    let all = report["findings"].as_array().expect("a list");
    let line = |finding: &Value| {
        assert!(
            finding["status"] == "ok" || finding["advice"].is_string(),
            "{finding}"
        );
        let field = |key| finding[key].as_str().unwrap_or("");
        format!(
            "{}: {} -> {}\n",
            field("status"),
            field("summary"),
            field("advice")
        )
    };
    all.iter()
        .filter(|finding| finding["topic"] == topic)
        .map(line)
        .collect()
}

/// Runs `work` in a child whose mounts nobody else sees.
fn with_own_mounts(work: impl FnOnce() -> Result<()>) -> Result<()> {
    in_child(|| {
        unshare(CloneFlags::CLONE_NEWNS)?;
        let (none, private) = (None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE);
        mount(none, "/", none, private, none)?;
        work()
    })
}

/// Covers a directory with an empty one.
fn hide(directory: &str) -> Result<()> {
    let tmpfs = Some("tmpfs");
    Ok(mount(
        tmpfs,
        directory,
        tmpfs,
        MsFlags::empty(),
        None::<&str>,
    )?)
}

#[guest_test(kernels = [Distro])]
fn describes_a_working_machine_and_its_refusals() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Sysfs, PAGE)?);
    let _off = Parameter::set("adopt_bars", "N")?;
    nic.refusal(&memory.map, peermem_verbs::Access::READ_WRITE)?;
    let holder = Memory::new(Kind::Host, PAGE)?;

    let report = cli::json("doctor")?;
    assert_eq!(report["healthy"], true);
    let held = format!("held by region {}", holder.region().id());
    assert_says(findings(&report, "module"), &["adopt_bars off", &held]);
    assert_says(
        findings(&report, "nic"),
        &[
            "rxe0: the peer route works",
            "ok: rxe0: the dma-buf route is not needed",
        ],
    );
    let cma = if has(Means::Cma) {
        "of 512 MiB is free"
    } else {
        "CONFIG_DMA_CMA"
    };
    assert_says(findings(&report, "cma"), &[cma]);
    assert_says(findings(&report, "iommu"), &["translating (strict)"]);
    assert_eq!(findings(&report, "bounce"), "");
    assert_says(findings(&report, "lockdown"), &["not locked down"]);
    let refusal = format!(
        "{:#x} maps a BAR, and adopt_bars is off -> adopt",
        memory.map.address(0)
    );
    assert_says(findings(&report, "refusal"), &[&refusal]);

    setrlimit(Resource::RLIMIT_MEMLOCK, MIB as u64, MIB as u64)?;
    as_user(OUTSIDER, || {
        assert_says(
            cli::text("doctor")?,
            &["group rdma", "only 1 MiB", "ulimit -l"],
        );
        Ok(())
    })
}

/// No mlx5 can be emulated, so a saved sysfs stands for one.
#[guest_test(kernels = [Distro])]
fn warns_of_the_copies_that_mlx5_makes_with_the_cpu() -> Result<()> {
    let device = "/tmp/mlx5/class/infiniband/mlx5_0/device";
    fs::create_dir_all(device)?;
    symlink(
        "../../bus/pci/drivers/mlx5_core",
        format!("{device}/driver"),
    )?;
    for (sysfs, setting, start) in [
        ("/tmp/mlx5", "1", "warning: on mlx5_0"),
        ("/tmp/mlx5", "0", "ok: "),
        ("/sys", "1", "ok: "),
    ] {
        let setting = format!("MLX5_SCATTER_TO_CQE={setting}");
        let report = run(&[
            "env", &setting, "peermem", "doctor", "--json", "--sysfs", sysfs,
        ])?;
        assert_says(
            findings(&serde_json::from_str(&report)?, "copies"),
            &[start, "MLX5_SCATTER_TO_CQE=0", "inline sends"],
        );
    }
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn runs_without_the_module() -> Result<()> {
    run(&["rmmod", "peermem"])?;
    let (report, list) = (
        cli::json("doctor"),
        cli::fails("list", &["not loaded", "modprobe peermem"]),
    );
    let still_unloaded = !peermem::is_loaded();
    run(&peermem_harness::LOAD_MODULE)?;
    let report = report?;
    assert!(still_unloaded);
    assert_says(
        findings(&report, "module"),
        &["problem: peermem is not loaded", "modprobe"],
    );
    assert_says(findings(&report, "nic"), &["the peer route is present"]);
    list
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn warns_where_a_nested_guest_can_keep_a_page() -> Result<()> {
    // Each step adds to the saved sysfs.
    for (module, parameter, value, warns) in [
        ("kvm_intel", "nested", "N", false),
        ("kvm_amd", "nested", "1", false),
        ("kvm", "allow_unsafe_mappings", "N", false),
        ("kvm", "allow_unsafe_mappings", "Y", true),
    ] {
        let directory = format!("/tmp/kvm/module/{module}/parameters");
        fs::create_dir_all(&directory)?;
        fs::write(format!("{directory}/{parameter}"), value)?;
        let found = findings(&cli::json("doctor --sysfs /tmp/kvm")?, "kvm");
        assert_eq!(found.contains("kvm_amd with nested=0"), warns, "{found}");
        assert_eq!(found.is_empty(), !warns, "{found}");
    }
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn names_each_thing_that_the_kernel_lacks() -> Result<()> {
    let _distrust = Parameter::set("trust_p2p", "N")?;
    let line = format!("doctor --from {} --device {}", SWITCH_EDU.bdf, HOTPLUG.bdf);
    let report = cli::json(&line)?;
    let text = findings(&report, "cma") + &findings(&report, "kernel");
    let mut lacks = Vec::new();
    for (means, name, phrase) in [
        (Means::Cma, "cma", "CONFIG_DMA_CMA"),
        (Means::P2pCheck, "p2p-check", "CONFIG_PCI_P2PDMA"),
        (Means::IovaRun, "iova-run", "one run of I/O addresses"),
        (Means::PinnedRevocable, "pinned-revoke", "pins a dma-buf"),
        (Means::ReregGuard, "rereg-guard", "trust_rereg"),
    ] {
        assert_eq!(text.contains(phrase), !has(means), "{phrase}: {text}");
        lacks.extend((!has(means)).then_some(name));
    }
    assert_eq!(report["lacks"], json!(lacks));
    assert_says(
        findings(&report, "path"),
        &["module parameter trust_p2p", "peermem selftest"],
    );

    let _trust = Parameter::set("trust_p2p", "Y")?;
    let report = cli::json(&line)?;
    assert_says(
        findings(&report, "module"),
        &["trust_p2p on", "trust_rereg off"],
    );
    assert_says(findings(&report, "path"), &["trust_p2p allows this path"]);
    Ok(())
}

#[guest_test(kernels = [Stock])]
fn says_what_an_unpatched_kernel_lacks() -> Result<()> {
    let lacks = ["no peer-memory ABI", "cannot import a dma-buf"];
    let report = cli::json("doctor")?;
    assert_eq!(report["healthy"], false);
    assert_says(findings(&report, "nic"), &lacks);
    let report = cli::json("selftest")?;
    assert_eq!(report["passed"], false);
    assert_says(&report["verdicts"][0]["detail"], &lacks);
    Ok(())
}

/// Lockdown lasts until reboot.
#[guest_test(machines = [NoCma], kernels = [Distro], spoils_machine, without_peer_rxe)]
fn names_lockdown_and_missing_cma() -> Result<()> {
    write_text("/sys/kernel/security/lockdown", "integrity")?;
    let report = cli::json("doctor")?;
    assert_says(
        findings(&report, "lockdown"),
        &["warning: kernel lockdown (integrity)"],
    );
    let (finding, refusal) = (
        findings(&report, "cma"),
        Memory::create(Kind::Cma, PAGE, Default::default()),
    );
    assert_says(&finding, &["warning"]);
    for text in [finding, refusal.unwrap_err().to_string()] {
        assert_eq!(text.contains("cma="), has(Means::Cma), "{text}");
        assert_eq!(text.contains("CONFIG_DMA_CMA"), !has(Means::Cma), "{text}");
    }
    cli::fails(
        &format!("create cam --bar {}:2", BAR.bdf),
        &["lockdown", "own driver"],
    )
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn names_the_path_and_the_bridge_that_redirects() -> Result<()> {
    let path = |device: &str, more: &str| {
        let report = cli::json(&format!(
            "doctor --from {} --device {device}{more}",
            SWITCH_EDU.bdf
        ))?;
        anyhow::Ok(findings(&report, "path"))
    };
    let hops = "0000:06:00.0 > 0000:05:00.0 > 0000:04:00.0 > 0000:05:01.0 > 0000:07:00.0";
    assert_says(
        path(SWITCH_BAR.bdf, "")?,
        &[hops, "ok: ", "no ACS redirect", "translating (strict)"],
    );
    assert_says(
        path(HOTPLUG.bdf, "")?,
        &["warning", "> root complex >", HOTPLUG.bdf],
    );

    // QEMU's switch has no ACS, so give a saved copy of one port the capability, with redirects on.
    fs::create_dir_all("/tmp/saved/bus/pci/devices")?;
    for hop in hops.split(" > ") {
        let real = fs::canonicalize(format!("/sys/bus/pci/devices/{hop}"))?;
        let saved = std::path::Path::new("/tmp/saved").join(real.strip_prefix("/sys")?);
        let mut config = fs::read(real.join("config"))?;
        if hop == "0000:05:01.0" {
            config[0x100..0x108].copy_from_slice(&[0x0d, 0, 1, 0, 0x1f, 0, 0x1d, 0]);
        }
        fs::create_dir_all(&saved)?;
        fs::write(saved.join("config"), config)?;
        symlink(saved, format!("/tmp/saved/bus/pci/devices/{hop}"))?;
    }
    let redirected = path(SWITCH_BAR.bdf, " --sysfs /tmp/saved")?;
    assert_says(
        redirected,
        &[
            hops,
            "ACS on 0000:05:01.0 redirects",
            "isolat",
            "disable_acs_redir=0000:05:01.0",
        ],
    );
    Ok(())
}

/// The checks that passed, and those that failed.
fn verdicts(report: &Value) -> (Vec<String>, Vec<String>) {
    let all = report["verdicts"].as_array().expect("a list");
    let checks = |passed: bool| {
        let chosen = all.iter().filter(|verdict| verdict["passed"] == passed);
        chosen
            .map(|verdict| verdict["check"].as_str().unwrap_or("").to_owned())
            .collect()
    };
    (checks(true), checks(false))
}

const CHECKS: [&str; 6] = ["register", "write", "read", "receive", "send", "revoke"];

#[guest_test]
fn selftest_passes_on_scratch_memory_for_a_member() -> Result<()> {
    as_user(MEMBER, || {
        let (passed, failed) = verdicts(&cli::json("selftest")?);
        let regions = 1 + usize::from(has(Means::Cma));
        assert_eq!(passed, CHECKS.repeat(regions), "{failed:?}");
        Ok(())
    })
}

#[guest_test(kernels = [Distro])]
fn selftest_writes_to_a_bar_only_when_told_and_restores_it() -> Result<()> {
    let bytes = pattern(fastrand::u64(..), 256 * KIB);
    host::write(BAR, 0, &bytes)?;
    let line = format!("selftest --bar {}:2:64K:1M", BAR.bdf);
    cli::fails(&line, &["--overwrite"])?;
    assert_eq!(
        verdicts(&cli::json(&format!("{line} --overwrite"))?).0,
        CHECKS
    );
    assert_bytes(&host::read(BAR, 0, bytes.len())?, &bytes);
    Ok(())
}

/// Past its registers, edu's BAR drops writes and reads as all ones. It rejects single bytes.
#[guest_test(kernels = [Distro], needs = [NoBusErrors])]
fn selftest_fails_memory_that_reads_as_all_ones() -> Result<()> {
    let report = cli::json(&format!(
        "selftest --overwrite --bar {}:0:{PAGE}:{PAGE}",
        EDU.bdf
    ))?;
    assert_eq!(verdicts(&report).1, ["write", "read", "receive", "send"]);
    assert_says(
        &report["verdicts"][2]["detail"],
        &["every byte reads as 0xff"],
    );
    Ok(())
}

#[guest_test(kernels = [Distro])]
fn selftest_judges_each_direction_by_itself() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Bar, PAGE)?);
    let mapping = memory.region().map()?;
    let unreadable = mapping.register(&nic.domain, Access::LOCAL_WRITE | Access::REMOTE_WRITE)?;
    let transfers =
        peermem_cli::selftest::Transfers::new(&nic.domain, nic.port, &mapping, &unreadable)?;
    let passed = transfers
        .each_direction()
        .map(|(check, outcome)| (check, outcome.is_ok()));
    assert_eq!(
        passed,
        [
            ("write", true),
            ("read", false),
            ("receive", true),
            ("send", true)
        ]
    );
    Ok(())
}

#[guest_test(dmabuf_route, kernels = [Distro])]
fn selftest_and_doctor_know_the_dmabuf_route() -> Result<()> {
    assert_says(
        cli::text("doctor")?,
        &[
            "WARNING nic      rxe0: the peer route does not work",
            "the dma-buf route works",
            "`peermem run`",
        ],
    );
    let report = cli::json("selftest")?;
    assert_eq!(verdicts(&report).0, CHECKS.repeat(2));
    assert_eq!(report["verdicts"][0]["detail"], "dma-buf route");

    let _pins = rxe_pins()?;
    assert_says(
        cli::text("doctor")?,
        &["its driver pins", "selftest --pinned"],
    );
    assert_eq!(verdicts(&cli::json("selftest")?).1, ["register"; 2]);
    assert_eq!(
        verdicts(&cli::json("selftest --pinned")?).0,
        CHECKS.repeat(2)
    );
    Ok(())
}

/// Soft-iWARP has neither route, which is a failure. That it cannot be connected by hand is not.
#[guest_test(dmabuf_route, kernels = [Distro])]
fn selftest_cannot_test_a_nic_that_needs_the_connection_manager() -> Result<()> {
    let _siw = KernelModule::load("siw", &[])?;
    run(&["rdma", "link", "add", "siw0", "type", "siw", "netdev", "lo"])?;
    let report = cli::json("selftest --nic siw0");
    run(&["rdma", "link", "delete", "siw0"])?;
    let [register, transfers] =
        [0, 1].map(|index| report.as_ref().unwrap()["verdicts"][index].clone());
    assert_eq!(
        (&register["tested"], &transfers["tested"]),
        (&true.into(), &false.into())
    );
    assert_says(&transfers["detail"], &["connection manager"]);
    Ok(())
}
