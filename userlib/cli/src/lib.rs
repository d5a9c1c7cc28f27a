// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `peermem` command. This is a library only so that tests can reach into the self-test.

#![deny(unsafe_code)]
// These panic when a write fails.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod apply;
mod arguments;
mod attach;
mod config_space;
mod devices;
mod doctor;
mod list;
mod lookup;
mod manual;
mod output;
mod pci_names;
mod publish;
mod record;
mod region_file;
mod run;
pub mod selftest;
mod show;
mod spec;
mod system;
mod values;
mod watch;
mod withdraw;
mod withhold;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{CommandFactory, Parser};

use arguments::{Arguments, Command};

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    match refuse_control_characters().and_then(|()| parse_and_run()) {
        Ok(status) => status,
        Err(error) => {
            output::note(&format!("peermem: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn parse_and_run() -> Result<ExitCode> {
    match Arguments::try_parse() {
        Ok(arguments) => run(arguments),
        Err(mistake) if mistake.use_stderr() => mistake.exit(),
        // The parser's own exit would report success although the help was not written.
        Err(help) => output::check_written(help.print()).map(|()| ExitCode::SUCCESS),
    }
}

/// The parser's messages would repeat them to the terminal. It does not read a program's arguments.
fn refuse_control_characters() -> Result<()> {
    let is_run = std::env::args_os()
        .nth(1)
        .is_some_and(|command| command == "run");
    match std::env::args_os()
        .skip(1)
        .take(if is_run { 2 } else { usize::MAX })
        .find(|word| word.to_string_lossy().contains(char::is_control))
    {
        Some(word) => bail!("the argument {word:?} has a control character"),
        None => Ok(()),
    }
}

fn run(Arguments { command, format }: Arguments) -> Result<ExitCode> {
    match command {
        Command::Doctor(options) => return doctor::run(&options, format),
        Command::Selftest(options) => return selftest::run(&options, format),
        Command::Run(options) => return run::run(&options),
        Command::Create(spec) => publish::create(&spec, format)?,
        Command::Apply(options) => apply::run(&options, format)?,
        Command::Save(options) => record::save(&options, format)?,
        Command::Load(options) => record::load(&options, format)?,
        Command::Renew { name } => apply::renew(&name, format)?,
        Command::Revoke {
            device: Some(device),
            ..
        } => withhold::revoke(device, format)?,
        Command::Revoke {
            name, id, force, ..
        } => withdraw::revoke(name.as_deref(), id, force, format)?,
        Command::Admit { device } => withhold::admit(device, format)?,
        Command::Remove { names, force } => withdraw::remove(&names, force, format)?,
        Command::GiveBack { device } => withdraw::give_back(device, format)?,
        Command::Attach(options) => attach::attach(&options, format)?,
        Command::Detach(options) => attach::detach(&options, format)?,
        Command::Show { name, id } => show::run(name.as_deref(), id, format)?,
        Command::ManPages { directory } => manual::write(&directory)?,
        Command::List => list::run(format)?,
        Command::Devices => devices::run(format)?,
        Command::Watch(options) => watch::run(&options, format)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "peermem", &mut script);
            output::write(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
