// SPDX-License-Identifier: MIT OR Apache-2.0

//! The recipes and the traps of `docs/guide.md`.

use super::{plain, registrations, resource_file, wrapper};
use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::{Result, ensure};
use nix::libc::SIGBUS;
use peermem_harness::connectx::{Count, count};
use peermem_harness::device::{BAR, SPARE};
use peermem_harness::{guest_test, host, nic};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

/// Long enough for MPI to send it in place.
const LENGTH: usize = MIB / 2;
/// RDMA has no larger packet.
const MTU: usize = 4 * KIB;
const EXAMPLES: &str = "/src/userlib/examples";
const SOURCE: &str = "/dev/peermem-source";
const TARGET: &str = "/dev/peermem-target";

const FABRIC_WRITE: &str = "peermem-fabric-write 10.0.0.1";
const FABRIC_SETTINGS: &str = "FI_MR_CACHE_MONITOR=userfaultfd";
const UCX_TRANSPORTS: &str = "UCX_TLS=rc_verbs,self,tcp:aux";
const UCX_NO_CACHE: &str = "UCX_RCACHE_ENABLE=n";
const MPI_OVER_UCX: &str = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any";

/// Keeps the page and these tests from drifting apart.
#[track_caller]
fn from_the_page(words: &str) -> &str {
    let page = read_text("/src/docs/guide.md").expect("the page");
    assert!(page.contains(words), "the page does not say {words:?}");
    words
}

/// Builds a program once for each boot, and returns its path.
fn compile(compiler: &str, name: &str, inputs: &str) -> Result<String> {
    let program = format!("/tmp/{name}");
    if !std::fs::exists(&program)? {
        let line = format!("{compiler} -Wall -Wextra -Werror -I{EXAMPLES} {inputs} -o {program}");
        ensure!(plain(&line).status()?.success(), "it did not compile");
    }
    Ok(program)
}

fn compile_for_ucx(name: &str, directory: &str) -> Result<String> {
    compile("cc", name, &format!("{directory}/{name}.c -lucp -lucs"))
}

fn mpirun(options: &str, program: &str, target: &str) -> Command {
    let launcher = "mpirun --allow-run-as-root --oversubscribe -n 2";
    plain(&format!("{launcher} {options} {program} {SOURCE} {target}"))
}

/// The ConnectX counts bytes instead, once at each end.
fn packets() -> Result<usize> {
    if on_connectx() {
        return Ok(count(Count::Bytes)? as usize / (2 * MTU));
    }
    Ok(read_text("/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts")?.parse()?)
}

/// What a program did with new bytes in the source.
struct Outcome {
    succeeded: bool,
    arrived: bool,
    registered: bool,
    packets: usize,
    output: String,
}

impl Outcome {
    /// The source is a file and the start of [`SPARE`], and the target is the start of [`BAR`].
    fn of(mut command: Command) -> Result<Self> {
        let bytes = pattern(fastrand::u64(..), LENGTH);
        std::fs::write("/tmp/source", &bytes)?;
        host::write(SPARE, 0, &bytes)?;
        let before = (registrations()?, packets()?);
        // UCX would spend seconds on a backtrace.
        let output = command.env("UCX_HANDLE_ERRORS", "none").output()?;
        Ok(Self {
            succeeded: output.status.success(),
            arrived: host::read(BAR, 0, LENGTH)? == bytes,
            registered: registrations()? > before.0,
            packets: packets()?.wrapping_sub(before.1),
            output: String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
        })
    }

    #[track_caller]
    fn assert_arrived(&self) {
        assert!(self.succeeded, "it failed: {}", self.output);
        assert!(self.arrived, "the bytes differ: {}", self.output);
    }

    #[track_caller]
    fn assert_went_by_rdma(&self) {
        let Self {
            output, packets, ..
        } = self;
        self.assert_arrived();
        assert!(
            self.registered && *packets >= LENGTH / MTU,
            "{packets} packets: {output}"
        );
    }

    #[track_caller]
    fn assert_failed(&self, phrases: &[&str]) {
        assert!(!self.succeeded && !self.arrived, "{}", self.output);
        assert_says(&self.output, phrases);
    }
}

fn publish() -> Result<Names> {
    let names = Names;
    for (name, device) in [("source", SPARE), ("target", BAR)] {
        cli::text(&format!("create {name} --bar {}:2:0:{LENGTH}", device.bdf))?;
    }
    Ok(names)
}

/// `program` writes the bytes of its first file to the start of a mapping of its second. On the
/// dma-buf route it must first fail without the wrapper.
fn assert_writes(program: &str, target: &str) -> Result<()> {
    let line = format!("{program} /tmp/source {target}");
    if on_dmabuf_route() {
        Outcome::of(plain(&line))?.assert_failed(&[]);
    }
    Outcome::of(plain(&format!("{} {line}", wrapper())))?.assert_went_by_rdma();
    Ok(())
}

/// libfabric needs rdma_cm, which the emulated ConnectX lacks.
#[guest_test(both_routes)]
fn libfabric_rma_write() -> Result<()> {
    let _names = publish()?;
    assert_writes(FABRIC_WRITE, &resource_file(BAR))?;
    let settings = from_the_page(FABRIC_SETTINGS);
    assert_writes(&format!("env {settings} {FABRIC_WRITE}"), TARGET)
}

#[guest_test(nics = [Rxe, ConnectX], both_routes, kernels = [Distro])]
fn ucx_put() -> Result<()> {
    let program = compile_for_ucx("ucx_put", EXAMPLES)?;
    let settings = format!("{UCX_TRANSPORTS} {UCX_NO_CACHE}");
    let settings = from_the_page(&settings);
    assert_writes(&format!("env {settings} {program}"), &resource_file(BAR))
}

#[guest_test(nics = [Rxe, ConnectX], both_routes, kernels = [Distro])]
fn pyverbs_write() -> Result<()> {
    let _names = publish()?;
    let name = nic().device_name();
    let program = format!("python3 {EXAMPLES}/pyverbs_write.py {name} 1");
    // Python is slow to start, so each route takes one kind of file.
    let target = if on_dmabuf_route() {
        resource_file(BAR)
    } else {
        TARGET.into()
    };
    assert_writes(&program, &target)
}

#[guest_test(nics = [Rxe, ConnectX], both_routes, kernels = [Distro])]
fn mpi_copy() -> Result<()> {
    let _names = publish()?;
    let program = compile("mpicc", "mpi_copy", &format!("{EXAMPLES}/mpi_copy.c"))?;
    let settings = format!("-x {UCX_TRANSPORTS} -x {UCX_NO_CACHE}");
    let options = [MPI_OVER_UCX, &settings].map(from_the_page).join(" ");
    let program = format!("{} {program}", wrapper());
    Outcome::of(mpirun(&options, &program, TARGET))?.assert_went_by_rdma();
    Ok(())
}

/// `program` registers a sysfs mapping, lets go, suffers the event in its last argument, and then
/// registers the mapping again and writes to it.
fn assert_cache_goes_stale(program: &str, complaint: &str, cures: &[&str]) -> Result<()> {
    let revoke = format!("peermem revoke --device {0} && peermem admit {0}", BAR.bdf);
    for event in ["mprotect", &revoke] {
        let attempt = |setting: &str| {
            let target = resource_file(BAR);
            let mut command = plain(&format!("env {setting} {program} /tmp/source {target}"));
            command.arg(event);
            Outcome::of(command)
        };
        attempt("")?.assert_failed(&[complaint]);
        for cure in cures {
            attempt(from_the_page(cure))?.assert_went_by_rdma();
        }
    }
    Ok(())
}

#[guest_test(kernels = [Distro])]
fn libfabric_caches_dead_mrs() -> Result<()> {
    let cures = [FABRIC_SETTINGS, "FI_MR_CACHE_MONITOR=disabled"];
    assert_cache_goes_stale(FABRIC_WRITE, "Error available", &cures)
}

#[guest_test(kernels = [Distro])]
fn ucx_caches_dead_mrs() -> Result<()> {
    let program = compile_for_ucx("ucx_cached", "/src/tests/guest/c")?;
    let program = format!("{UCX_TRANSPORTS} {program}");
    assert_cache_goes_stale(&program, "remote access error", &[UCX_NO_CACHE])
}

#[guest_test(kernels = [Distro])]
fn mpi_caches_dead_mrs() -> Result<()> {
    let _names = publish()?;
    let sources = format!("{EXAMPLES}/mpi_copy.c /src/tests/guest/c/mpi_cached.c");
    let program = compile("mpicc", "mpi_cached", &sources)?;
    let attempt = |settings: &str| {
        let options = format!("{MPI_OVER_UCX} {settings}");
        Outcome::of(mpirun(&options, &program, &resource_file(BAR)))
    };
    attempt(&format!("-x {UCX_TRANSPORTS}"))?.assert_failed(&["local protection error"]);
    attempt(&format!("-x {UCX_TRANSPORTS} -x {UCX_NO_CACHE}"))?.assert_went_by_rdma();
    // The MR is dead here too, so it is the CPU that fills the buffer.
    attempt("-x UCX_TLS=rc_verbs,self,tcp")?.assert_arrived();
    Ok(())
}

#[guest_test(kernels = [Distro])]
fn ucx_aborts_in_shared_memory() -> Result<()> {
    let _names = publish()?;
    let program = compile_for_ucx("ucx_put", EXAMPLES)?;
    Outcome::of(plain(&format!("{program} /tmp/source {TARGET}")))?
        .assert_failed(&["process_vm_writev", "Bad address"]);
    assert_writes(&format!("env {UCX_TRANSPORTS} {program}"), TARGET)
}

/// `mpi_copy` shows the cure.
#[guest_test(kernels = [Distro])]
fn mpi_aborts_or_copies_in_shared_memory() -> Result<()> {
    let _names = publish()?;
    let program = compile("mpicc", "mpi_copy", &format!("{EXAMPLES}/mpi_copy.c"))?;
    Outcome::of(mpirun(MPI_OVER_UCX, &program, TARGET))?
        .assert_failed(&["process_vm_readv", "Bad address"]);
    let own = Outcome::of(mpirun("", &program, TARGET))?;
    own.assert_arrived();
    assert!(!own.registered);
    Ok(())
}

#[guest_test(kernels = [Distro])]
fn revoked_array_kills_python_and_a_copy_does_not() -> Result<()> {
    let (_names, bytes) = (publish()?, pattern(fastrand::u64(..), LENGTH));
    host::write(BAR, 0, &bytes)?;
    let sum: u64 = bytes.into_iter().map(u64::from).sum();
    let output = plain("python3 /src/tests/guest/python/revoked_array.py target").output()?;
    assert_eq!(
        String::from_utf8(output.stdout)?,
        format!("copy {sum}\narray {sum}\ncopy EKEYREVOKED\n")
    );
    assert_eq!(output.status.signal(), Some(SIGBUS));
    Ok(())
}
