// SPDX-License-Identifier: MIT OR Apache-2.0

//! `revoke --force` and `remove --force`.

use super::{assert_has, names};
use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::Result;
use peermem::{Access, Control, Reason, State};
use peermem_harness::guest_test;
use serde_json::json;

#[guest_test]
fn says_what_is_left_until_the_pinned_dmabuf_is_released() -> Result<()> {
    let (_names, nic, control) = (Names, Nic::open()?, Control::open()?);
    for (verb, reason) in [
        ("remove", Reason::Unpublished),
        ("revoke", Reason::Requested),
    ] {
        let memory = Memory::new(Kind::Host, PAGE)?;
        let region = memory.region();
        region.publish("cam", Default::default())?;
        let mr = region.map()?.register(&nic.domain, Access::READ_WRITE)?;
        let pinned = region.export_pinned()?;
        cli::fails(&format!("{verb} cam"), &["pinned", "--force"])?;
        nic.assert_reaches(remote(&mr), &memory)?;

        let logged = control.module()?.total_revocations;
        let left = [
            "not revoked yet",
            "can still reach",
            "open: 1",
            "end the programs",
        ];
        assert_says(cli::text(&format!("{verb} cam --force"))?, &left);
        nic.assert_dead(remote(&mr));
        assert_eq!(names()?.is_empty(), verb == "remove");
        let again = format!("revoke --force --id {}", region.id());
        let report = cli::json(&again)?;
        assert_has(
            &report,
            json!({"state": "revoking", "pinned": 1, "pinned_mappings": 0}),
        );
        assert_says(&report["note"], &left[1..]);

        // Nothing may say that it is over.
        assert_says(cli::text("list")?, &left);
        assert_says(cli::text("doctor")?, &left);
        assert_has(
            &cli::json("list")?["regions"][0],
            json!({"state": "revoking"}),
        );
        assert_says(
            region.read_at(0, &mut [0]).unwrap_err(),
            &["is being revoked"],
        );
        assert_eq!(region.status().state, State::Revoking);
        assert_eq!(region.wait(Some(Default::default()))?, None);
        assert_eq!(control.module()?.total_revocations, logged);

        drop(pinned);
        assert_eq!(region.wait(Some(PATIENCE))?, Some(reason));
        assert_eq!(control.module()?.total_revocations, logged + 1);
        assert_has(
            &cli::json(&again)?,
            json!({"state": "revoked", "pinned": 0, "note": null}),
        );
    }
    assert_eq!(cli::text("remove cam --force")?, "removed cam\n");
    cli::fails("revoke --force", &["required"])?;
    cli::fails("revoke cam --id 1", &["cannot be used with"])
}
