// SPDX-License-Identifier: MIT OR Apache-2.0

//! `selftest`: real transfers through the user's own NIC, with the bytes checked.

mod transfers;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use nix::libc::{EINVAL, EOPNOTSUPP};
use peermem::{Access, BarRange, Cause, Control, Features, Mapping, Mr, Region, Request, Route};
use peermem_verbs::{Device, Port, ProtectionDomain, QueuePair};
use serde::Serialize;
use serde_json::json;

use crate::output::{self, Format, table};
use crate::values::{self, BarPart};
pub use transfers::{Revocation, Transfers, Untestable};

/// The most that is tested, and so overwritten, of any memory.
const LENGTH: u64 = 64 << 10;
/// The exit status if nothing failed, but not all could be tested.
const INCOMPLETE: u8 = 3;

#[derive(clap::Args)]
#[group(id = "selftest")]
pub(crate) struct Options {
    /// The RDMA device [default: the first]
    #[arg(long, value_name = "NAME")]
    nic: Option<String>,
    /// Its port [default: the first that is active]
    #[arg(long, value_name = "N")]
    port: Option<u8>,
    /// The port's GID [default: RoCE v2 over IPv4, if there is one]
    #[arg(long, value_name = "N")]
    gid_index: Option<u32>,
    /// Use only this route
    #[arg(long, value_parser = ["peer", "dma-buf"])]
    route: Option<String>,
    /// Export as pinned, for a NIC whose driver cannot give a dma-buf back
    #[arg(long, conflicts_with_all = ["bar", "route"])]
    pinned: bool,
    /// Test the first 64 KiB of this BAR or range instead of scratch memory
    #[arg(long, requires = "overwrite", value_name = "BDF:BAR[:OFFSET:LENGTH]", value_parser = values::bar_part)]
    bar: Option<BarPart>,
    /// Agree that the BAR is written to; its bytes are put back afterwards
    #[arg(long, requires = "bar")]
    overwrite: bool,
}

#[derive(Serialize)]
struct Verdict {
    memory: String,
    check: &'static str,
    passed: bool,
    /// False if the check could not be made, in which case it has not passed either.
    tested: bool,
    detail: String,
}

struct Tester {
    domain: ProtectionDomain,
    /// `Err` if the NIC cannot be connected to itself.
    port: Result<Port, Untestable>,
    request: Request,
    pinned: bool,
    may_be_cut: bool,
    verdicts: Vec<Verdict>,
}

pub(crate) fn run(options: &Options, format: Format) -> Result<ExitCode> {
    let control = Control::open()?;
    let device = options
        .nic
        .as_deref()
        .map_or_else(Device::open_first, Device::open)?;
    let request = Request::new(Access::READ_WRITE);
    let (domain, features) = (ProtectionDomain::new(&device)?, control.module()?.features);
    let mut tester = Tester {
        port: loopback_port(&domain, options)?,
        domain,
        pinned: options.pinned,
        may_be_cut: features.contains(Features::IOMMU_REVOKE),
        request: match options.route.as_deref() {
            None if options.pinned => request.route(Route::DmaBuf).pinned(),
            None => request,
            Some("peer") => request.route(Route::Peer),
            Some(_) => request.route(Route::DmaBuf),
        },
        verdicts: Vec::new(),
    };
    if let Some(part) = options.bar {
        tester.test_bar(&control, part)?;
    } else {
        tester.test(
            "host",
            &control.create_host(LENGTH, Default::default())?,
            None,
        )?;
        if features.contains(Features::CMA) {
            tester.test(
                "cma",
                &control.create_cma(LENGTH, Default::default())?,
                None,
            )?;
        } else {
            output::note("peermem: CMA is not tested, since the kernel has no CMA area");
        }
    }

    let verdicts = tester.verdicts;
    let passed = verdicts.iter().all(|verdict| verdict.passed);
    let failed = verdicts
        .iter()
        .any(|verdict| verdict.tested && !verdict.passed);
    format.print(
        &json!({ "nic": device.name(), "passed": passed, "failed": failed, "verdicts": verdicts }),
        || {
            let row = |verdict: &Verdict| {
                let word = match (verdict.passed, verdict.tested) {
                    (true, _) => "pass",
                    (false, true) => "FAIL",
                    (false, false) => "cannot test",
                };
                [
                    device.name(),
                    &verdict.memory,
                    verdict.check,
                    word,
                    &verdict.detail,
                ]
                .map(String::from)
            };
            table(
                ["NIC", "MEMORY", "CHECK", "VERDICT", "DETAIL"],
                verdicts.iter().map(row),
            )
        },
    )?;
    Ok(match (passed, failed) {
        (true, _) => ExitCode::SUCCESS,
        (false, true) => ExitCode::FAILURE,
        (false, false) => INCOMPLETE.into(),
    })
}

/// The port for reliable connections that are made by hand, if the NIC has those.
fn loopback_port(domain: &ProtectionDomain, options: &Options) -> Result<Result<Port, Untestable>> {
    let device = domain.device();
    if device.needs_connection_manager() {
        return Ok(Err(Untestable(
            "this NIC connects only through the connection manager (iWARP)",
        )));
    }
    let port = device.port(options.port, options.gid_index)?;
    Ok(match QueuePair::new(domain, &port, 1) {
        Err(error) if matches!(error.errno(), Some(EOPNOTSUPP | EINVAL)) => {
            Err(Untestable("this NIC has no reliable connected queue pairs"))
        }
        _ => Ok(port),
    })
}

impl Tester {
    fn test_bar(&mut self, control: &Control, part: BarPart) -> Result<()> {
        let range = part.resolve()?;
        let tested = [BarRange::new(range.offset, range.length.min(LENGTH))];
        let region = || control.create_bar(part.bar, &tested, Default::default());
        // A second region of the same bytes outlasts the revoke of the first.
        let witness = region()?.map()?;
        let saved = witness.to_vec(0, witness.length())?;
        let outcome = self.test(&part.bar.to_string(), &region()?, Some(&witness));
        witness
            .write(0, &saved)
            .and_then(|()| witness.flush(0))
            .context("the BAR's bytes were not put back")?;
        outcome
    }

    fn test(&mut self, memory: &str, region: &Region, witness: Option<&Mapping>) -> Result<()> {
        let mut record = |check, outcome: Result<String>| {
            let passed = outcome.is_ok();
            let tested = !outcome
                .as_ref()
                .is_err_and(|error| error.is::<Untestable>());
            let detail = outcome.unwrap_or_else(|error| format!("{error:#}"));
            self.verdicts.push(Verdict {
                memory: memory.into(),
                check,
                passed,
                tested,
                detail,
            });
        };
        let mapping = region.map()?;
        let mr = mapping.register(&self.domain, self.request);
        let mr = mr
            .map_err(|error| record("register", Err(error.into())))
            .ok();
        if let Some(mr) = &mr {
            record("register", Ok(format!("{} route", mr.route())));
        }
        let port = self
            .port
            .inspect_err(|&why| record("transfers", Err(why.into())));
        let (Some(mr), Ok(port)) = (mr, port) else {
            return Ok(());
        };
        let transfers = Transfers::new(&self.domain, port, &mapping, &mr)?;
        for (check, outcome) in transfers.each_direction() {
            record(check, outcome);
        }
        let outcome = if self.pinned {
            drop(transfers);
            revoke_pinned(region, mr)
        } else {
            let may_be_cut = self.may_be_cut && mr.route() == Route::DmaBuf;
            transfers.revoke(Revocation {
                witness,
                may_be_cut,
            })
        };
        record("revoke", outcome);
        Ok(())
    }
}

fn revoke_pinned(region: &Region, mr: Mr) -> Result<String> {
    let early = region.revoke().err().and_then(|error| error.cause());
    ensure!(
        early == Some(Cause::Pinned),
        "a revoke did not wait for the pinned MR"
    );
    mr.try_deregister().map_err(|(_, error)| error)?;
    region.revoke()?;
    Ok("it was refused until the MR had been deregistered".into())
}
