// SPDX-License-Identifier: MIT OR Apache-2.0

//! The firmware's commands.

mod capabilities;
mod identity;
mod message;
mod objects;

use crate::controls::Count;
use crate::layout::{Fields, field, ifc};
use crate::port::Port;
use crate::record;
use crate::refusal::{Refusal, Result, Status, require};
use capabilities::Capabilities;
use message::{Command, Reply};
pub use objects::Objects;

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Phase {
    #[default]
    Disabled,
    Enabled,
    Running,
}

#[derive(Default)]
pub struct Firmware {
    pub objects: Objects,
    pub hides_paging: bool,
    phase: Phase,
    capabilities: Capabilities,
}

impl Firmware {
    pub fn reset(&mut self, port: &mut Port) {
        self.enter(Phase::Disabled, port);
    }

    fn enter(&mut self, phase: Phase, port: &mut Port) {
        self.phase = phase;
        self.objects.clear(port);
    }

    /// Returns the reply, which has `room` bytes at most.
    pub fn execute(&mut self, input: &[u8], room: usize, port: &mut Port) -> Vec<u8> {
        let command = Command(input);
        record::add(Count::Commands, 1);
        let reply = self.dispatch(command, port).and_then(|Reply(reply)| {
            require(
                reply.len() <= room,
                Status::BadOutputLength,
                "no room for the reply",
            )?;
            Ok(reply)
        });
        reply.unwrap_or_else(|Refusal(status, cause)| {
            record::add(Count::RefusedCommands, 1);
            record::log(format_args!(
                "command {:#x} failed with {status:?}: {cause}",
                command.opcode()
            ));
            vec![status as u8]
        })
    }

    fn dispatch(&mut self, command: Command, port: &mut Port) -> Result<Reply> {
        let phase = self.phase;
        let only = |is_due| require(is_due, Status::BadSystemState, "it is not the time for it");
        only(phase > Phase::Disabled || command.opcode() == ifc::MLX5_CMD_OP_ENABLE_HCA)?;
        match command.opcode() {
            ifc::MLX5_CMD_OP_ENABLE_HCA => {
                self.enter(Phase::Enabled, port);
                self.capabilities = Capabilities::new(!self.hides_paging);
            }
            ifc::MLX5_CMD_OP_INIT_HCA => {
                only(phase == Phase::Enabled)?;
                self.phase = Phase::Running;
            }
            ifc::MLX5_CMD_OP_TEARDOWN_HCA => self.enter(Phase::Enabled, port),
            ifc::MLX5_CMD_OP_DISABLE_HCA => self.enter(Phase::Disabled, port),
            ifc::MLX5_CMD_OP_QUERY_ISSI => {
                return Ok(
                    Reply::default().with(field!(query_issi_out.supported_issi_dw0), 1u8 << 1)
                );
            }
            ifc::MLX5_CMD_OP_SET_ISSI => {
                let version = command.0.word(field!(set_issi_in.current_issi));
                require(
                    version == 1,
                    Status::BadParameter,
                    "the interface's version",
                )?;
            }
            // It asks for no pages of the host's, and so has none to give back.
            ifc::MLX5_CMD_OP_QUERY_PAGES | ifc::MLX5_CMD_OP_MANAGE_PAGES | ifc::MLX5_CMD_OP_NOP => {
            }
            ifc::MLX5_CMD_OP_QUERY_HCA_CAP => return Ok(self.capabilities.query(command)),
            ifc::MLX5_CMD_OP_SET_HCA_CAP => {
                only(phase == Phase::Enabled)?;
                self.capabilities.set(command)?;
            }
            _ => {
                if let Some(reply) = identity::answer(command, port) {
                    return reply;
                }
                only(phase == Phase::Running)?;
                return self.objects.execute(command, port);
            }
        }
        Ok(Reply::default())
    }
}
