// SPDX-License-Identifier: MIT OR Apache-2.0

//! `make demo`: guest B reads and writes a BAR and RAM of guest A, until A revokes them.

mod connectx;
mod screen;
mod step;

use anyhow::{Result, ensure};
use clap::Parser;
use nix::errno::Errno;
use peermem::Bytes;
use peermem_demo::{LENGTH, Memory, Order, RANGE_OFFSET, matching, pattern};
use peermem_rig::{
    Arch, Build, Guest, Image, Kernel, Machine, Means, Process, Series, default_series, device,
};
use serde::de::DeserializeOwned;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread::sleep;
use std::time::{Duration, Instant};
use step::step;

const PATIENCE: Duration = Duration::from_secs(180);
const SIZE: Bytes = Bytes(LENGTH as u64);

/// Shows RDMA between two guests, into a BAR and RAM, and its revocation.
#[derive(Parser)]
struct Options {
    /// 7.3, 6.12, 6.12-16k or 6.1 [default: 7.3, or 6.12 on arm64 and once Debian has dropped 7.3]
    #[arg(long)]
    series: Option<Series>,
}

/// The demo's program in one guest.
struct Agent(Process);

impl Agent {
    fn start(guest: &Guest) -> Result<Self> {
        guest.spawn(&["peermem-demo-guest"]).map(Self)
    }

    fn ask<T: DeserializeOwned>(&self, order: Order) -> Result<T> {
        self.0.write_line(&serde_json::to_string(&order)?)?;
        self.answer()
    }

    fn tell(&self, order: Order) -> Result<()> {
        self.ask(order)
    }

    fn answer<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_str(&self.0.read_line(PATIENCE)?)?)
    }
}

struct Demo {
    a: Agent,
    b: Agent,
    /// The host's file behind A's BAR.
    backing: File,
}

impl Demo {
    fn plain_registration(&self, guest_a: &Guest) -> Result<()> {
        let register = || {
            let errno: Option<i32> = self.a.ask(Order::RegisterSysfsMapping)?;
            anyhow::Ok(errno.map_or("succeeds".into(), |errno| {
                format!("fails with {:?}", Errno::from_raw(errno))
            }))
        };
        let outcome = register()?;
        step!(
            outcome.ends_with("EFAULT"),
            "Without peermem, ibv_reg_mr on A's mapped BAR {outcome}."
        );
        let loading = guest_a.run(&["modprobe", "peermem"], PATIENCE)?;
        ensure!(loading.status == 0, "modprobe failed: {}", loading.stderr);
        let outcome = register()?;
        step!(
            outcome == "succeeds",
            "With peermem loaded, the same call {outcome}."
        );
        Ok(())
    }

    fn connect(&self) -> Result<()> {
        let (a, b) = (self.a.ask(Order::Listen)?, self.b.ask(Order::Listen)?);
        self.a.tell(Order::Connect(b))?;
        self.b.tell(Order::Connect(a))
    }

    /// Returns the region's remote address. B's bytes, the pattern with `seed`, are left in it.
    fn read_and_write(&self, memory: Memory, name: &str, seed: u64) -> Result<String> {
        let remote: String = self.a.ask(Order::Offer(memory))?;
        self.a.tell(Order::Fill(!seed))?;
        let count: usize = self.b.ask(Order::Read(remote.clone(), !seed))?;
        step!(
            count == LENGTH,
            "B read {SIZE} from A's {name}: {count} of {LENGTH} bytes are what A put there."
        );
        self.b.tell(Order::Write(remote.clone(), seed))?;
        let count: usize = self.a.ask(Order::Compare(seed))?;
        step!(
            count == LENGTH,
            "B wrote {SIZE} to A's {name}: A finds {count} of {LENGTH} bytes as B sent them."
        );
        Ok(remote)
    }

    fn range_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; LENGTH];
        self.backing.read_exact_at(&mut bytes, RANGE_OFFSET)?;
        Ok(bytes)
    }

    fn bytes_changed_since(&self, earlier: &[u8]) -> Result<usize> {
        Ok(LENGTH - matching(earlier, &self.range_bytes()?))
    }

    fn revoke_in_mid_stream(&self, remote: String) -> Result<()> {
        self.b.tell(Order::Stream(remote))?;
        let (before, start) = (self.range_bytes()?, Instant::now());
        let mut changed = 0;
        while changed == 0 && start.elapsed() < PATIENCE {
            sleep(Duration::from_secs(1));
            changed = self.bytes_changed_since(&before)?;
        }
        let seconds = start.elapsed().as_secs();
        step!(
            changed > 0,
            "B streams into the range: the host sees {changed} bytes change in {seconds} s."
        );

        let reason: String = self.a.ask(Order::Revoke)?;
        let (at_revoke, start) = (self.range_bytes()?, Instant::now());
        step!(
            reason == "requested",
            "A revoked the range in mid-stream; its status page says \"{reason}\"."
        );
        let (writes, error): (u64, String) = self.b.answer()?;
        step!(
            error == "remote access error",
            "B's stream ended after {writes} good writes, with \"{error}\"."
        );
        sleep(Duration::from_secs(1));
        let (changed, seconds) = (
            self.bytes_changed_since(&at_revoke)?,
            start.elapsed().as_secs(),
        );
        step!(
            changed == 0,
            "In the {seconds} s since the revoke returned, the host sees {changed} bytes change."
        );
        Ok(())
    }
}

fn main() -> Result<()> {
    let series = Options::parse().series.map_or_else(default_series, Ok)?;
    ensure!(
        series.has(Means::PeerRxe),
        "the demo needs {}, which Linux {series} lacks",
        Means::PeerRxe
    );
    let image = Image::of_series(series, Kernel::Distro, Build::Dev)?;
    let machine = Machine {
        load_peermem: false,
        ..Machine::default()
    };
    let start = Instant::now();
    let (a, b) = Guest::boot_pair(&image, &machine)?;
    println!(
        "Guests A and B booted Linux {series} for {} in {} s, with soft-RoCE over a UNIX socket.",
        Arch::current(),
        start.elapsed().as_secs()
    );
    let demo = Demo {
        a: Agent::start(&a)?,
        b: Agent::start(&b)?,
        backing: File::open(a.backing_file(device::BAR))?,
    };
    demo.plain_registration(&a)?;

    demo.connect()?;
    if series.has(Means::Cma) {
        demo.read_and_write(Memory::Cma, "CMA region", 1)?;
    } else {
        println!("This kernel has no CMA, so A offers a region of ordinary pages instead.");
        demo.read_and_write(Memory::Host, "host region", 1)?;
    }
    let range = demo.read_and_write(Memory::Bar, "BAR range", 2)?;
    let count = matching(&demo.range_bytes()?, &pattern(2));
    step!(
        count == LENGTH,
        "The host finds {count} of those {LENGTH} bytes in the file behind the BAR."
    );
    demo.revoke_in_mid_stream(range)?;

    show_pictures(series, &a, &b)?;
    a.shutdown()?;
    b.shutdown()?;
    if !series.has(Means::ConnectXModel) {
        println!(
            "The rig has no emulated ConnectX for {}, so that is not shown.",
            Arch::current()
        );
        return Ok(());
    }
    connectx::show(series)
}

fn show_pictures(series: Series, a: &Guest, b: &Guest) -> Result<()> {
    if !series.has(Means::SmallPages) {
        println!("The display's registers fill less than a page here, so no picture is shown.");
        return Ok(());
    }
    let verdict = |is_equal| if is_equal { "equals" } else { "differs from" };
    let is_equal = screen::paint_the_bar(a, b)?;
    step!(
        is_equal,
        "B wrote a picture into A's display BAR. A's screen, saved as {}, {} it.",
        screen::BAR_PICTURE,
        verdict(is_equal)
    );
    if let Some(means) = [Means::Cma, Means::DisplayImport]
        .into_iter()
        .find(|&means| !series.has(means))
    {
        println!("Linux {series} lacks {means}, so no frames are shown from CMA.");
    } else {
        let is_equal = screen::paint_through_cma(a, b)?;
        step!(
            is_equal,
            "B wrote the frames {} into CMA regions that A's display driver shows in turn. A's screen, saved as {}, {} the last.",
            screen::FRAMES,
            screen::CMA_PICTURE,
            verdict(is_equal)
        );
    }
    Ok(())
}
