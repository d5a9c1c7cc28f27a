// SPDX-License-Identifier: MIT OR Apache-2.0

//! One checked transfer in each direction, and a revoke.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use peermem::{Bytes, Mapping, Mr};
use peermem_verbs::{Buffer, Local, Loopback, Port, ProtectionDomain, Remote, Request};

const LIMIT: Duration = Duration::from_secs(30);

/// Why a check could not be made.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Untestable(pub(super) &'static str);

/// How to judge a write after a revoke.
#[derive(Clone, Copy, Default)]
pub struct Revocation<'a> {
    /// Another view of the same bytes.
    pub witness: Option<&'a Mapping>,
    /// Whether the IOMMU may end the access, in which case the NIC can take the write for a success.
    pub may_be_cut: bool,
}

/// Transfers between a registered mapping and ordinary memory. Each has a connection of its own,
/// so that one failure does not decide the next verdict.
pub struct Transfers<'a> {
    domain: &'a ProtectionDomain,
    port: Port,
    mapping: &'a Mapping,
    remote: Remote,
    local: Local,
    host: Buffer,
}

impl<'a> Transfers<'a> {
    /// `mr` must cover all of `mapping`.
    pub fn new(
        domain: &'a ProtectionDomain,
        port: Port,
        mapping: &'a Mapping,
        mr: &'a Mr,
    ) -> Result<Self> {
        Ok(Self {
            domain,
            port,
            mapping,
            remote: Remote {
                address: mr.address(),
                key: mr.rkey(),
            },
            local: Local {
                address: mr.address(),
                length: mr.length().try_into()?,
                key: mr.lkey(),
            },
            host: Buffer::new(domain, mapping.length())?,
        })
    }

    /// The name and outcome of each direction.
    pub fn each_direction(&self) -> [(&'static str, Result<String>); 4] {
        let host = self.host.local(0, self.host.len());
        [
            ("write", self.inbound(1, || self.run(self.write()))),
            (
                "read",
                self.outbound(2, || {
                    self.run(Request::Read {
                        from: self.remote,
                        to: host,
                    })
                }),
            ),
            ("receive", self.inbound(3, || self.send(host, self.local))),
            ("send", self.outbound(4, || self.send(self.local, host))),
        ]
    }

    /// Revokes the mapping's region under an open connection, and tries to write to it.
    pub fn revoke(
        &self,
        Revocation {
            witness,
            may_be_cut,
        }: Revocation<'_>,
    ) -> Result<String> {
        let snapshot = || {
            witness
                .map(|view| view.to_vec(0, view.length()))
                .transpose()
        };
        let pair = self.connect()?;
        pair.initiator
            .run(self.write(), LIMIT)
            .context("a write failed even before the revoke")?;
        self.mapping.handle().revoke()?;
        let before = snapshot()?;
        self.host.write(0, &self.pattern(5));
        let late = pair.initiator.run(self.write(), LIMIT);
        ensure!(snapshot()? == before, "the bytes changed after the revoke");
        match late {
            Ok(_) if !may_be_cut => bail!("a write succeeded after the revoke"),
            Ok(_) if witness.is_some() => Ok("the IOMMU dropped the next write".into()),
            Ok(_) => bail!(Untestable(
                "the NIC was not told, and only with --bar can the test see that the IOMMU dropped its write"
            )),
            // NICs differ in the status that they give.
            Err(peermem_verbs::Error::Failed(status)) => {
                Ok(format!("the next write was refused: {status}"))
            }
            Err(error) => {
                Err(error).context("the write after the revoke was not refused by the NIC")
            }
        }
    }

    fn inbound(&self, seed: u8, transfer: impl FnOnce() -> Result<()>) -> Result<String> {
        let pattern = self.pattern(seed);
        self.host.write(0, &pattern);
        self.mapping.fill(0, pattern.len(), 0)?;
        self.mapping.flush(0)?;
        transfer()?;
        compare(&self.mapping.to_vec(0, pattern.len())?, &pattern)
    }

    fn outbound(&self, seed: u8, transfer: impl FnOnce() -> Result<()>) -> Result<String> {
        let pattern = self.pattern(seed);
        self.host.write(0, &vec![0; pattern.len()]);
        self.mapping.write(0, &pattern)?;
        self.mapping.flush(0)?;
        transfer()?;
        compare(&self.host.read(0, pattern.len()), &pattern)
    }

    /// No byte is 0 or 0xff, and no page is like the next.
    fn pattern(&self, seed: u8) -> Vec<u8> {
        (0..self.host.len())
            .map(|at| (1 + (at + 37 * usize::from(seed)) % 251) as u8)
            .collect()
    }

    fn write(&self) -> Request {
        Request::Write {
            from: self.host.local(0, self.host.len()),
            to: self.remote,
        }
    }

    fn connect(&self) -> Result<Loopback> {
        Ok(Loopback::new(self.domain, &self.port, 1)?)
    }

    fn run(&self, request: Request) -> Result<()> {
        self.connect()?.initiator.run(request, LIMIT)?;
        Ok(())
    }

    fn send(&self, from: Local, into: Local) -> Result<()> {
        let pair = self.connect()?;
        pair.target.post_receive(0, into)?;
        pair.initiator.run(Request::Send { from }, LIMIT)?;
        pair.target.receives().wait(LIMIT)?.ok()?;
        Ok(())
    }
}

fn compare(found: &[u8], expected: &[u8]) -> Result<String> {
    ensure!(
        found.iter().any(|&byte| byte != 0xff),
        "it completed, but every byte reads as 0xff: the device or the PCIe path does not answer reads"
    );
    match found
        .iter()
        .zip(expected)
        .position(|(found, expected)| found != expected)
    {
        Some(at) => bail!(
            "it completed, but byte {at} is {:#04x} and should be {:#04x}",
            found[at],
            expected[at]
        ),
        None => Ok(format!("{} checked", Bytes(found.len() as u64))),
    }
}
