// SPDX-License-Identifier: MIT OR Apache-2.0

//! The recipes of `docs/guide.md`: under `peermem run`, with no variable set.

use super::{plain, registrations, resource_file};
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
const RUN: &str = "peermem run --";
/// Both ranks are on one machine, where UCX would leave the NIC out.
const UCX_BY_NIC: &str = "-x UCX_TLS=rc_verbs,self,tcp:aux";
const MPI_OVER_UCX: &str = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any";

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
    plain(&format!(
        "{launcher} {options} {RUN} {program} {SOURCE} {target}"
    ))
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

fn targets() -> [String; 2] {
    [TARGET.into(), resource_file(BAR)]
}

/// `program` writes the bytes of its first file to the start of a mapping of its second. On the
/// dma-buf route it must first fail without the wrapper.
fn assert_writes(program: &str) -> Result<()> {
    let _names = publish()?;
    if on_dmabuf_route() {
        Outcome::of(plain(&format!("{program} /tmp/source {TARGET}")))?.assert_failed(&[]);
    }
    for target in targets() {
        Outcome::of(plain(&format!("{RUN} {program} /tmp/source {target}")))?.assert_went_by_rdma();
    }
    Ok(())
}

/// libfabric needs rdma_cm, which the emulated ConnectX lacks.
#[guest_test(both_routes)]
fn libfabric_rma_write() -> Result<()> {
    assert_writes(FABRIC_WRITE)
}

#[guest_test(nics = [Rxe, ConnectX], both_routes, kernels = [Distro])]
fn ucx_put() -> Result<()> {
    assert_writes(&compile_for_ucx("ucx_put", EXAMPLES)?)
}

#[guest_test(nics = [Rxe, ConnectX], both_routes, kernels = [Distro])]
fn pyverbs_write() -> Result<()> {
    let name = nic().device_name();
    assert_writes(&format!("python3 {EXAMPLES}/pyverbs_write.py {name} 1"))
}

#[guest_test(nics = [Rxe, ConnectX], both_routes, kernels = [Distro], seconds = 240)]
fn mpi_copy() -> Result<()> {
    let _names = publish()?;
    let program = compile("mpicc", "mpi_copy", &format!("{EXAMPLES}/mpi_copy.c"))?;
    for target in targets() {
        let by_default = Outcome::of(mpirun("", &program, &target))?;
        by_default.assert_arrived();
        assert!(
            !by_default.output.contains("errno"),
            "{}",
            by_default.output
        );
    }
    Outcome::of(mpirun(MPI_OVER_UCX, &program, TARGET))?.assert_arrived();
    let options = format!("{MPI_OVER_UCX} {UCX_BY_NIC}");
    Outcome::of(mpirun(&options, &program, TARGET))?.assert_went_by_rdma();
    Ok(())
}

/// `program` registers a sysfs mapping, lets go, suffers the event in its last argument, and then
/// registers the mapping again and writes to it. On the peer route it first runs without the wrapper,
/// to show that its cache needs telling.
fn assert_cache_is_told(program: &str) -> Result<()> {
    let revoke = format!("peermem revoke --device {0} && peermem admit {0}", BAR.bdf);
    for event in ["mprotect", &revoke] {
        let attempt = |wrapper: &str| {
            let target = resource_file(BAR);
            let mut command = plain(&format!("{wrapper} {program} /tmp/source {target}"));
            command.arg(event);
            Outcome::of(command)
        };
        if !on_dmabuf_route() {
            attempt("env UCX_TLS=^cma")?.assert_failed(&[]);
        }
        attempt(RUN)?.assert_went_by_rdma();
    }
    Ok(())
}

#[guest_test(both_routes)]
fn libfabric_goes_on_after_a_revoke() -> Result<()> {
    assert_cache_is_told(FABRIC_WRITE)
}

#[guest_test(nics = [Rxe, ConnectX], both_routes, kernels = [Distro])]
fn ucx_goes_on_after_a_revoke() -> Result<()> {
    assert_cache_is_told(&compile_for_ucx("ucx_cached", "/src/tests/guest/c")?)
}

#[guest_test(kernels = [Distro])]
fn mpi_goes_on_after_mprotect() -> Result<()> {
    let _names = publish()?;
    let sources = format!("{EXAMPLES}/mpi_copy.c /src/tests/guest/c/mpi_cached.c");
    let program = compile("mpicc", "mpi_cached", &sources)?;
    let options = format!("{MPI_OVER_UCX} {UCX_BY_NIC}");
    Outcome::of(mpirun(&options, &program, &resource_file(BAR)))?.assert_went_by_rdma();
    Ok(())
}

/// The program checks each step itself. The outsider has only the region's node.
#[guest_test(both_routes)]
fn libfabric_keeps_ordinary_memory_cached_and_drops_a_dead_region() -> Result<()> {
    let _names = Names;
    for user in ["root", OUTSIDER] {
        cli::text("create cam --host 64K --mode 0666")?;
        let login = format!("--reuid={user} --regid={user} --init-groups");
        let line = format!("setpriv {login} {RUN} peermem-fabric-cache 10.0.0.1 cam");
        let mut program = cli::Background::start(&line.split(' ').collect::<Vec<_>>())?;
        assert_eq!(program.line()?, "registered");
        cli::text("revoke cam")?;
        program.finish()?;
        cli::text("remove cam")?;
    }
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

/// Its idle MR is what pins the region, so the revocation ends only if the cache hears of it before.
#[guest_test(dmabuf_route)]
fn libfabric_lets_go_of_a_pinned_region_after_a_forced_revoke() -> Result<()> {
    let (_names, _pins) = (Names, rxe_pins()?);
    cli::text("create cam --host 64K --mode 0666 --allow-pin")?;
    let login = format!("--reuid={OUTSIDER} --regid={OUTSIDER} --init-groups");
    let line = format!("setpriv {login} {RUN} peermem-fabric-cache 10.0.0.1 cam");
    let mut program = cli::Background::start(&line.split(' ').collect::<Vec<_>>())?;
    assert_eq!(program.line()?, "registered");
    cli::fails("revoke cam", &["pinned"])?;
    cli::text("revoke cam --force")?;
    program.finish().map(drop)
}
