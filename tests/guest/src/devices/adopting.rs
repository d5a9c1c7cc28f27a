// SPDX-License-Identifier: MIT OR Apache-2.0

//! A range is adopted before or after a reset, bind or unbind of its device, never during one.

use crate::support::pci::Binding;
use crate::support::*;
use anyhow::{Result, ensure};
use nix::errno::Errno;
use peermem::{Cause, DeviceMode, Reason};
use peermem_harness::device::{NVME, SPARE};
use peermem_harness::guest_test;
use peermem_verbs::Access;
use std::sync::Mutex;
use std::thread;

/// vfio-pci's `remove` holds the device's lock until the last file of the device is closed.
#[guest_test]
fn gives_up_on_an_unbind_that_waits() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::on(Kind::Vfio, SPARE, 0, PAGE)?);
    let unbind = Pending::start(|| pci::unbind(SPARE))?;
    unbind.wait_until_in("vfio_unregister_group_dev")?;

    let address = memory.map.address(0);
    let refusal = refused(memory.adopt(), Errno::EBUSY, Cause::DeviceBusy);
    assert_eq!(refusal.asked, address);
    let refusal = nic.refusal(&memory.map, Access::READ_WRITE)?;
    assert_eq!((refusal.cause, refusal.asked), (Cause::DeviceBusy, address));

    drop(memory);
    unbind.join()??;
    assert_live(&*Memory::on(Kind::Sysfs, SPARE, 0, PAGE)?.adopt()?)
}

/// One thread adopts page after page. Whatever it has when the reset is seen under way must die.
#[guest_test(seconds = 300, without_peer_rxe)]
fn never_survives_a_reset() -> Result<()> {
    const RESETS: usize = 30;
    const PAGES: usize = 400;
    // sysfs does not map the BAR of an owned device, but a uio mapping outlives its driver.
    let memory = Memory::on(Kind::Uio, NVME, 0, PAGES * PAGE)?;
    pci::unbind(NVME)?;
    let _binding = Binding::new(NVME, "peermem")?;
    let adopt = |page| memory.map.adopt(page * PAGE, PAGE);

    let (mut seen, mut missed) = (0, 0);
    while seen < RESETS {
        ensure!(
            missed < 4 * RESETS,
            "only {seen} resets were seen under way"
        );
        let made = Mutex::new(vec![adopt(0)?]);
        let count = || made.lock().expect("no panic").len();
        let older = thread::scope(|scope| {
            let reset = Pending::start(|| pci::write(NVME, "reset", "1"))?;
            let adopter = scope.spawn(|| {
                let first = made.lock().expect("no panic")[0].clone();
                // It goes on a little after the reset has begun, which revokes the first range.
                let mut to_go = 3;
                while count() < PAGES && to_go > 0 {
                    to_go -= usize::from(!first.is_live());
                    match adopt(count()) {
                        Ok(adopted) => made.lock().expect("no panic").push(adopted),
                        Err(error) => assert_eq!(error.cause(), Some(Cause::DeviceOff), "{error}"),
                    }
                }
            });
            let mut older = None;
            while !reset.has_returned() {
                let so_far = count();
                older = reset.is_in("pcie_flr").then_some(so_far).or(older);
                thread::sleep(std::time::Duration::from_millis(5));
            }
            adopter.join().expect("the adopter panicked");
            reset.join()?.map(|()| older)
        })?;
        let Some(older) = older else {
            missed += 1;
            continue;
        };
        for adopted in &made.lock().expect("no panic")[..older] {
            assert_revoked(adopted, Reason::DeviceReset)?;
        }
        let later = adopt(0)?;
        assert_eq!(later.info()?.device_mode, DeviceMode::Owned);
        assert_live(&later)?;
        seen += 1;
    }
    Ok(())
}
