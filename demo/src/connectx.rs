// SPDX-License-Identifier: MIT OR Apache-2.0

//! The demo's last part: perftest between two ConnectX guests whose kernel has no patch.

use crate::PATIENCE;
use crate::step::step;
use anyhow::{Result, ensure};
use peermem_demo::{LENGTH, matching};
use peermem_rig::{
    Build, Count, Guest, Image, Kernel, Machine, NicKind, Output, Process, Route, Series, device,
};
use std::fs::File;
use std::io::sink;
use std::os::unix::fs::FileExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

const SERVER: &str = "ib_write_bw --mmap=/dev/peermem-cam";
const CLIENT: &str = "ib_write_bw --mmap=/tmp/source 10.0.0.1";
/// How perftest reports a remote access error.
const REMOTE_ACCESS_ERROR: &str = "Failed status 10";

fn shell(guest: &Guest, script: &str) -> Result<String> {
    let output = guest.run(&["sh", "-ec", script], PATIENCE)?;
    ensure!(output.status == 0, "`{script}` failed: {}", output.stderr);
    Ok(output.stdout)
}

/// Gives up in silence: the step that follows says what was found.
fn wait_until(happened: impl Fn() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !happened()? && start.elapsed() < PATIENCE {
        sleep(Duration::from_millis(200));
    }
    Ok(())
}

/// The client writes the first half of its file to the second half of the server's.
struct Pair {
    a: Guest,
    b: Guest,
    /// The host's file behind A's BAR.
    backing: File,
}

impl Pair {
    /// Starts the server in A and the client in B.
    fn start(&self, wrapper: &str, options: &str) -> Result<(Process, Process)> {
        let line = |program: &str| format!("exec {program} --size={LENGTH} --CPU-freq {options}");
        let server = self
            .a
            .spawn(&["sh", "-c", &line(&format!("{wrapper} {SERVER}"))])?;
        shell(
            &self.a,
            "until ss -ltn | grep -q :18515; do sleep 0.1; done",
        )?;
        Ok((server, self.b.spawn(&["sh", "-c", &line(CLIENT)])?))
    }

    fn works(&self, wrapper: &str) -> Result<bool> {
        let (server, client) = self.start(wrapper, "--iters=5")?;
        Ok([server.wait(PATIENCE)?.status, client.wait(PATIENCE)?.status] == [0, 0])
    }

    fn sent(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let head = self
            .b
            .spawn(&["head", &format!("--bytes={LENGTH}"), "/tmp/source"])?;
        head.relay(PATIENCE, &mut bytes, &mut sink())?;
        ensure!(bytes.iter().any(|&byte| byte != 0), "B sent only zeros");
        Ok(bytes)
    }

    fn received(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; LENGTH];
        self.backing.read_exact_at(&mut bytes, LENGTH as u64)?;
        Ok(bytes)
    }

    fn wipe(&self) -> Result<()> {
        Ok(self.backing.write_all_at(&vec![0; LENGTH], LENGTH as u64)?)
    }

    fn bytes_since_wipe(&self) -> Result<usize> {
        Ok(self.received()?.iter().filter(|&&byte| byte != 0).count())
    }

    /// Reads a count of A's card.
    fn count(&self, count: Count) -> Result<u32> {
        let register = count.register();
        let value = shell(
            &self.a,
            &format!("setpci -s {} {register:x}.l", device::CONNECTX.bdf),
        )?;
        Ok(u32::from_str_radix(value.trim(), 16)?)
    }

    fn write(&self) -> Result<()> {
        let word = |works| if works { "works" } else { "fails" };
        let works = self.works("")?;
        step!(
            !works,
            "A publishes a range of its BAR as `cam`. By itself, `{SERVER}` {}.",
            word(works)
        );
        let works = self.works("peermem run --")?;
        let count = matching(&self.sent()?, &self.received()?);
        step!(
            works && count == LENGTH,
            "Under `peermem run` it {}: the host finds {count} of {LENGTH} bytes in the BAR as B sent them.",
            word(works)
        );
        Ok(())
    }

    fn revoke_in_mid_stream(&self) -> Result<()> {
        let before = self.count(Count::Bytes)? as usize;
        let (_server, client) = self.start("peermem run --", "--run_infinitely")?;
        // Until the stream begins, it is the server that fills the range.
        wait_until(|| Ok(self.count(Count::Bytes)? as usize > before + LENGTH))?;
        self.wipe()?;
        wait_until(|| Ok(self.bytes_since_wipe()? > 0))?;
        let count = self.bytes_since_wipe()?;
        step!(
            count > 0,
            "B's ib_write_bw now runs without end. The host wiped the range, and finds {count} bytes in it again."
        );

        shell(&self.a, "peermem remove cam")?;
        self.wipe()?;
        let Output { status, stderr, .. } = client.wait(PATIENCE)?;
        let is_cut_off = status != 0 && stderr.contains(REMOTE_ACCESS_ERROR);
        let ending = if is_cut_off {
            "a remote access error"
        } else {
            &stderr
        };
        step!(
            is_cut_off,
            "A ran `peermem remove cam`, and B's ib_write_bw ended with {ending}."
        );
        sleep(Duration::from_secs(1));
        let (count, refused) = (self.bytes_since_wipe()?, self.count(Count::RefusedDma)?);
        step!(
            count == 0 && refused == 0,
            "The host wiped the range when that command returned. {count} bytes have landed since, and A's IOMMU has had to block {refused} accesses."
        );
        Ok(())
    }
}

pub fn show(series: Series) -> Result<()> {
    let image = Image::of_series(series, Kernel::Stock, Build::Dev)?;
    let image = image.with_nic(NicKind::ConnectX, Route::DmaBuf)?;
    let (a, b) = Guest::boot_pair(&image, &Machine::default())?;
    println!(
        "New guests A and B booted Debian's untouched Linux {series}. Its own mlx5 drivers run an emulated ConnectX in each."
    );
    shell(&a, "peermem create cam --bar $PEERMEM_BDF:2:0:4M")?;
    shell(
        &b,
        &format!("head --bytes={} /dev/urandom >/tmp/source", 4 * LENGTH),
    )?;
    let backing = File::options()
        .read(true)
        .write(true)
        .open(a.backing_file(device::BAR))?;
    let pair = Pair { a, b, backing };
    pair.write()?;
    pair.revoke_in_mid_stream()?;
    pair.a.shutdown()?;
    pair.b.shutdown()
}
