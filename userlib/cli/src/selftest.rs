// SPDX-License-Identifier: MIT OR Apache-2.0

//! `selftest`: real transfers through the user's own NIC, with the bytes checked.

mod transfers;

use anyhow::{Context, Result};
use peermem::{Access, BarRange, Control, Features, Mapping, Region, Request, Route};
use peermem_verbs::{Device, ProtectionDomain};
use serde::Serialize;
use serde_json::json;

use crate::output::{self, Format, table};
use crate::values::{self, BarPart};
pub use transfers::Transfers;

/// The most that is tested, and so overwritten, of any memory.
const LENGTH: u64 = 64 << 10;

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
    detail: String,
}

struct Tester {
    domain: ProtectionDomain,
    port: peermem_verbs::Port,
    request: Request,
    verdicts: Vec<Verdict>,
}

pub(crate) fn run(options: &Options, format: Format) -> Result<bool> {
    let control = Control::open()?;
    let device = options
        .nic
        .as_deref()
        .map_or_else(Device::open_first, Device::open)?;
    let request = Request::new(Access::READ_WRITE);
    let mut tester = Tester {
        domain: ProtectionDomain::new(&device)?,
        port: device.port(options.port, options.gid_index)?,
        request: match options.route.as_deref() {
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
        if control.module()?.features.contains(Features::CMA) {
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
    format.print(
        &json!({ "nic": device.name(), "passed": passed, "verdicts": verdicts }),
        || {
            let row = |verdict: &Verdict| {
                let word = if verdict.passed { "pass" } else { "FAIL" };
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
    Ok(passed)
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
            let detail = outcome.unwrap_or_else(|error| format!("{error:#}"));
            self.verdicts.push(Verdict {
                memory: memory.into(),
                check,
                passed,
                detail,
            });
        };
        let mapping = region.map()?;
        let mr = match mapping.register(&self.domain, self.request) {
            Ok(mr) => mr,
            Err(error) => {
                record("register", Err(error.into()));
                return Ok(());
            }
        };
        record("register", Ok(format!("{} route", mr.route())));
        let transfers = Transfers::new(&self.domain, self.port, &mapping, &mr)?;
        for (check, outcome) in transfers.each_direction() {
            record(check, outcome);
        }
        record("revoke", transfers.revoke(witness));
        Ok(())
    }
}
