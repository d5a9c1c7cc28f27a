// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs the guest's tests: one boot for each machine, and another only when a test has damaged it.

use crate::Options;
use crate::report::Report;
use anyhow::{Context, Result, anyhow, bail, ensure};
use peermem_harness::protocol::test::{Description, PASSED};
use peermem_rig::{
    Arch, Build, Guest, Image, Kernel, Machine, NicKind, Profile, Route, Series, step,
};
use serde_json::json;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};
use std::process::Command;
use std::time::{Duration, Instant};

const PROGRAM: &str = "peermem-guest-tests";
const DEBUG_SLOWDOWN: u64 = 4;
const HOOK_PATIENCE: Duration = Duration::from_secs(300);

/// What the debug kernel runs without being asked: the modules about lifetimes and locking. All
/// its tests together would not fit into CI's time.
const DEBUG_TOPICS: &[&str] = &[
    "adoption",
    "allocation_failures",
    "cards",
    "connectx",
    "debuggers",
    "devices",
    "dmabuf",
    "exports",
    "foreign_core",
    "iommu_revoke",
    "mapping_changes",
    "mixed",
    "mlx5",
    "nic_failures",
    "published",
    "races",
    "read_write",
    "recording",
    "revocation",
    "rig",
    "stress",
    "teardown",
    "unloading",
];

/// kmemleak ignores objects under 5 seconds old, and reports only what two scans found unchanged.
const LEAK_SCAN: &str = "cd /sys/kernel/debug && sleep 5 && \
    echo scan >kmemleak && echo scan >kmemleak && cat kmemleak";

/// One kernel of one series, with one NIC and route.
#[derive(Clone, Copy)]
pub struct Target {
    pub series: Series,
    pub kernel: Kernel,
    pub nic: NicKind,
    pub route: Route,
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if Arch::current() != Arch::Amd64 {
            write!(formatter, "{} ", Arch::current())?;
        }
        write!(formatter, "{} {}", self.series, self.kernel)?;
        if self.nic != NicKind::Rxe {
            write!(formatter, " {}", self.nic)?;
        }
        match self.route {
            Route::Peer => Ok(()),
            route => write!(formatter, " {route}"),
        }
    }
}

/// Every series has the same tests. This asks the program that is built for `series`.
pub fn list(series: Series) -> Result<Vec<Description>> {
    let program = Build::Dev.programs(series)?.join(PROGRAM);
    let listing = step::capture(
        Command::new("env")
            .args(Arch::current().emulator())
            .arg(program)
            .arg("list"),
    )?;
    let mut tests: Vec<Description> = serde_json::from_str(&listing)?;
    tests.sort_by_key(|test| (test.spoils_machine, test.name.clone()));
    Ok(tests)
}

/// Keeps what a test prints, and shows it at once if it is `live`.
struct Transcript {
    bytes: Vec<u8>,
    live: bool,
}

impl Write for Transcript {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.live {
            io::stdout().write_all(bytes)?;
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

/// The guests of one boot.
struct Boot<'a> {
    options: &'a Options,
    guest: Guest,
    peer: Option<Guest>,
    target: Target,
    profile: Profile,
    /// Whether a test has left the machine unfit for another.
    damaged: bool,
    /// Whether the kernel has hung or reported trouble.
    broken: bool,
}

impl<'a> Boot<'a> {
    fn start(
        image: &Image,
        target: Target,
        profile: Profile,
        options: &'a Options,
    ) -> Result<Self> {
        let (start, machine) = (Instant::now(), Machine::from(profile));
        let (guest, peer) = match profile {
            Profile::Pair => Guest::boot_pair(image, &machine).map(|(a, b)| (a, Some(b)))?,
            _ => (Guest::boot(image, &machine)?, None),
        };
        let mut boot = Self {
            options,
            guest,
            peer,
            target,
            profile,
            damaged: false,
            broken: false,
        };
        let mut output = String::new();
        boot.execute(&[PROGRAM, "after-boot"], HOOK_PATIENCE, &mut output)
            .map_err(|error| anyhow!("after the boot: {error}\n{output}"))?;
        println!(
            "booted {:6.1} s  {target} kernel, {profile} machine",
            start.elapsed().as_secs_f64()
        );
        Ok(boot)
    }

    /// Runs the tests' program and judges how it ended.
    fn execute(
        &mut self,
        arguments: &[&str],
        patience: Duration,
        output: &mut String,
    ) -> Result<()> {
        let machine = format!("PEERMEM_MACHINE={}", self.profile);
        let line = format!("{machine} exec {} </dev/null 2>&1", arguments.join(" "));
        let mut printed = Transcript {
            bytes: Vec::new(),
            live: self.options.live,
        };
        let status = self
            .guest
            .spawn(&["sh", "-c", &line])
            .and_then(|process| process.relay(patience, &mut printed, &mut io::sink()));
        output.push_str(&String::from_utf8_lossy(&printed.bytes));
        self.broken |= status.is_err();
        match status? {
            status if status == i32::from(PASSED) => Ok(()),
            0 => bail!("no verdict: the process exited before the test's end"),
            status @ 129.. => bail!("killed by signal {}", status - 128),
            status => bail!("status {status}"),
        }
    }

    /// Tells a hang in the kernel from an emulated CPU that gets no more interrupts.
    fn interrupt_controllers(&self) -> String {
        let state = |cpu| {
            let command = json!({"command-line": format!("info lapic {cpu}")});
            let answer = self.guest.qmp("human-monitor-command", command).ok()?;
            answer.as_str().map(String::from)
        };
        (0..Machine::from(self.profile).cpus)
            .filter_map(state)
            .collect()
    }

    fn check_logs(&mut self) -> Result<()> {
        let health = std::iter::once(&self.guest)
            .chain(&self.peer)
            .try_for_each(Guest::check_log);
        self.broken |= health.is_err();
        health
    }

    fn run(&mut self, test: &Description, output: &mut String) -> Result<()> {
        let slowdown = if self.target.kernel == Kernel::Debug {
            DEBUG_SLOWDOWN
        } else {
            1
        };
        let patience = Duration::from_secs(self.options.seconds.unwrap_or(test.seconds * slowdown));
        let logged_before = self.guest.log().len();
        let said_before = self.guest.qemu_log().len();
        self.guest.forget_events();

        let is_wrapped = test.under_run || test.both_routes && self.target.route == Route::DmaBuf;
        let wrapper: &[&str] = match is_wrapped {
            true => &["peermem", "run", "--"],
            false => &[],
        };
        let command = [wrapper, &[PROGRAM, "run", &test.name]].concat();
        let mut verdict = self.execute(&command, patience, output);
        self.damaged = test.spoils_machine;
        if self.broken && test.fails_with.is_none() {
            if Arch::current() == Arch::Amd64 {
                output.push_str(&self.interrupt_controllers());
            }
            // Shows where the blocked tasks are, if the guest can still say.
            let _ = self.guest.run(
                &["sh", "-c", "echo w >/proc/sysrq-trigger"],
                Duration::from_secs(20),
            );
        } else if !self.damaged && self.check_logs().is_ok() {
            let tidy = self.execute(&[PROGRAM, "after-each"], HOOK_PATIENCE, output);
            self.damaged = tidy.is_err();
            verdict = verdict.and(tidy.context("the check after the test"));
        }
        let health = self.check_logs();
        output.push_str(&self.guest.log()[logged_before..]);
        if self.target.nic == NicKind::ConnectX {
            output.push_str(&self.guest.qemu_log()[said_before..]);
        }
        // The log is in the output already, unless it is the peer's.
        health
            .map_err(|error| without_repeats(&error, output))
            .and(verdict)
    }

    /// Ends the boot. On the debug kernel, that is when leaks are looked for.
    fn finish(mut self, report: &mut Report) {
        if self.target.kernel != Kernel::Debug || self.broken {
            return;
        }
        let start = Instant::now();
        let verdict = self
            .guest
            .run(&["sh", "-c", LEAK_SCAN], HOOK_PATIENCE)
            .and_then(|scan| {
                ensure!(scan.status == 0, "the scan failed: {}", scan.stderr);
                ensure!(scan.stdout.is_empty(), "memory has leaked\n{}", scan.stdout);
                self.check_logs()
            });
        report.record(
            &format!("kmemleak [{}, {}]", self.target, self.profile),
            start,
            verdict,
            "",
        );
    }
}

fn without_repeats(error: &anyhow::Error, output: &str) -> anyhow::Error {
    let text = error.to_string();
    match text.split_once('\n') {
        Some((reason, details)) if output.contains(details) => anyhow!("{reason}"),
        _ => anyhow!(text),
    }
}

/// Turns the verdict round for a test of the runner itself.
fn as_expected(test: &Description, verdict: Result<()>) -> Result<()> {
    match (&test.fails_with, verdict) {
        (None, verdict) => verdict,
        (Some(reason), Err(error)) if format!("{error:#}").contains(reason) => Ok(()),
        (Some(reason), verdict) => bail!("expected a failure with `{reason}`, not {verdict:?}"),
    }
}

fn run_on_machine(
    image: &Image,
    target: Target,
    profile: Profile,
    tests: &[&Description],
    options: &Options,
    report: &mut Report,
) {
    let mut current: Option<Boot> = None;
    for (position, test) in tests.iter().enumerate() {
        let mut boot = match current
            .take()
            .map_or_else(|| Boot::start(image, target, profile, options), Ok)
        {
            Ok(boot) => boot,
            Err(error) => {
                let mut reason = Some(error);
                for test in &tests[position..] {
                    let reason = reason
                        .take()
                        .unwrap_or_else(|| anyhow!("the machine did not boot"));
                    report.record(
                        &label(test, target, profile),
                        Instant::now(),
                        Err(reason),
                        "",
                    );
                }
                return;
            }
        };
        let (start, mut output) = (Instant::now(), String::new());
        let verdict = as_expected(test, boot.run(test, &mut output));
        report.record(&label(test, target, profile), start, verdict, &output);
        if boot.damaged || boot.broken || position + 1 == tests.len() {
            boot.finish(report);
        } else {
            current = Some(boot);
        }
    }
}

fn label(test: &Description, target: Target, profile: Profile) -> String {
    match profile {
        Profile::Standard => format!("{} [{target}]", test.name),
        _ => format!("{} [{target}, {profile}]", test.name),
    }
}

fn is_on_demand(test: &Description, kernel: Kernel) -> bool {
    let topic = test.name.split("::").next().unwrap_or_default();
    kernel == Kernel::Debug && (test.debug_on_demand || !DEBUG_TOPICS.contains(&topic))
}

/// Runs those of `tests` that are meant for `target`, and lists those that it cannot run.
pub fn run(
    target: Target,
    tests: &[Description],
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    let Target {
        series,
        kernel,
        nic,
        route,
    } = target;
    let on_demand_too = options.all || !options.names.is_empty();
    let mut by_machine: BTreeMap<Profile, Vec<&Description>> = BTreeMap::new();
    for test in tests.iter().filter(|test| test.is_for(kernel, nic, route)) {
        for &profile in &test.machines {
            if let Some(means) = test.lacks(series, kernel, nic, route, profile) {
                report.cannot_run(&label(test, target, profile), means);
            } else if is_on_demand(test, kernel) && !on_demand_too {
                report.leave_out(&label(test, target, profile));
            } else {
                by_machine.entry(profile).or_default().push(test);
            }
        }
    }
    if !by_machine.is_empty() {
        let mut image = Image::of_series(series, kernel, Build::Dev)?.with_nic(nic, route)?;
        image.environment.extend(options.env.iter().cloned());
        for (profile, tests) in by_machine {
            run_on_machine(&image, target, profile, &tests, options, report);
        }
    }
    Ok(())
}
