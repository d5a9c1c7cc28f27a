// SPDX-License-Identifier: MIT OR Apache-2.0

//! `man-pages`: the manual, made from the same words as `--help`.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::arguments::{Arguments, example_lines};

/// That of the last change to the pages' words.
const DATE: &str = "2026-12-26";

/// What only the first page has.
const SECTIONS: [(&str, &str); 3] = [
    (
        "FILES",
        "/dev/peermem is the control device. peermem-regions.service applies the region file \
         /etc/peermem/regions.toml at boot, and peermem-recover.service after a reset or a rescan; \
         see peermem-apply(8).",
    ),
    (
        "EXIT STATUS",
        "0 on success; 1 on failure, if doctor finds a problem, or if a verdict of selftest fails; \
         2 for a wrong command line; 3 if selftest could not test everything.",
    ),
    ("SEE ALSO", "ibv_reg_mr(3), lspci(8), rdma(8)"),
];

fn page(command: &Command) -> Result<String> {
    let man = Man::new(command.clone())
        .section("8")
        .date(DATE)
        .source(concat!("peermem ", env!("CARGO_PKG_VERSION")))
        .manual("System Manager's Manual");
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    let mut rest = Roff::new();
    rest.control("SH", ["EXAMPLES"]).control("EX", []);
    for line in example_lines(command) {
        rest.text([roman(line)]);
    }
    rest.control("EE", []);
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
        for (heading, text) in SECTIONS {
            rest.control("SH", [heading]).text([roman(text)]);
        }
    }
    rest.to_writer(&mut page)?;
    // clap_mangen puts breaks around the empty line before a list of values, and mandoc objects.
    Ok(String::from_utf8(page)?.replace(".br\n\n.br\n", ".sp\n"))
}

pub fn write(directory: &Path) -> Result<()> {
    let mut top = Arguments::command().disable_help_subcommand(true);
    top.build();
    fs::create_dir_all(directory).with_context(|| directory.display().to_string())?;
    for command in [&top].into_iter().chain(top.get_subcommands()) {
        let name = command.get_display_name().unwrap_or(command.get_name());
        let path = directory.join(format!("{name}.8"));
        fs::write(&path, page(command)?).with_context(|| path.display().to_string())?;
    }
    Ok(())
}
