// SPDX-License-Identifier: MIT OR Apache-2.0

//! The probes, with both compilers, on made-up headers.

use crate::{answer, complaint, script, write};
use anyhow::Result;
use std::process::Command;
use tempfile::{TempDir, tempdir};

const COMPILERS: [&str; 2] = ["gcc", "clang"];
const HEADER: &str = "#pragma once\n#define old_macro(x) (x)\nenum { OLD_VALUE };\nint old_call(int);\n\
                      struct old { int field; unsigned bit : 1; };\nstruct hidden;\n";

fn probe(root: &TempDir, compiler: &str, table: &str) -> Result<Command> {
    write(root, "linux/module.h", "")?;
    write(root, "linux/old.h", HEADER)?;
    write(root, "linux/broken.h", "int broken = undeclared;\n")?;
    let symvers = "0x12345678\told_call\tvmlinux\tEXPORT_SYMBOL\t\n";
    let mut probe = script("kmod/sys/kernel/probe");
    probe
        .arg(write(root, "table", table)?)
        .arg(write(root, "Module.symvers", symvers)?)
        .args([compiler, "-nostdinc", "-I"])
        .arg(root.path());
    Ok(probe)
}

#[test]
fn each_kind_gives_both_answers() -> Result<()> {
    let rows = [
        (true, "declared linux/old.h old_macro"),
        (false, "declared linux/old.h new_call"),
        (true, "declared linux/old.h OLD_VALUE"),
        (false, "declared linux/new.h new_call"),
        (true, "declared linux/old.h old_call"),
        (false, "member linux/old.h old.new_field"),
        (true, "member linux/old.h old.bit"),
        (false, "member linux/old.h hidden.field"),
        (false, "member linux/old.h new.field"),
        (true, "typed linux/old.h old_call : int (int)"),
        (false, "typed linux/old.h old_call : int (long)"),
        (false, "typed linux/old.h new_call : int (int)"),
        (true, "exported - old_call"),
        (false, "exported - old"),
    ];
    let (mut table, mut expected) = (String::new(), Vec::new());
    for (n, (holds, row)) in rows.into_iter().enumerate() {
        table += &format!("P{n} {row}\n");
        expected.push(if holds {
            format!("#define HAVE_P{n} 1")
        } else {
            format!("/* HAVE_P{n} is not set */")
        });
    }
    for compiler in COMPILERS {
        let header = answer(&mut probe(&tempdir()?, compiler, &table)?)?;
        assert_eq!(header, expected.join("\n"), "{compiler}");
    }
    Ok(())
}

#[test]
fn an_unrelated_failure_is_no_answer() -> Result<()> {
    let good = "P declared linux/old.h old_call";
    for (table, flag, cause) in [
        ("P declared linux/broken.h broken", "-w", "do not compile"),
        ("P typed linux/old.h old_call : int (", "-w", "not compile"),
        (good, "--no-such-flag", "do not compile"),
        ("P defined linux/old.h old_call", "-w", "unknown kind"),
        ("P exported old_call", "-w", "incomplete"),
        (&format!("{good}\n{good}"), "-w", "there are two"),
    ] {
        for compiler in COMPILERS {
            let said = complaint(probe(&tempdir()?, compiler, table)?.arg(flag))?;
            assert!(said.contains(cause), "{compiler}, {table}: {said}");
        }
    }
    Ok(())
}
