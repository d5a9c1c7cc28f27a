// SPDX-License-Identifier: MIT OR Apache-2.0

//! The commands that move a queue pair from state to state.

use super::queue_pair::{QueuePair, State};
use crate::layout::{Field, Fields, field, ifc};
use crate::refusal::{Refusal, Result, Status};

const RIGHTS: [Field; 3] = [field!(qpc.rre), field!(qpc.rae), field!(qpc.rwe)];

const TO_INITIALISED: &[Field] = &[
    field!(qpc.pd),
    field!(qpc.cqn_snd),
    field!(qpc.cqn_rcv),
    field!(qpc.rlky),
    field!(qpc.q_key),
    field!(qpc.pm_state),
    field!(qpc.primary_address_path.pkey_index),
    field!(qpc.primary_address_path.vhca_port_num),
    RIGHTS[0],
    RIGHTS[1],
    RIGHTS[2],
];

const TO_READY_TO_RECEIVE: &[Field] = &[
    field!(qpc.mtu),
    field!(qpc.remote_qpn),
    field!(qpc.next_rcv_psn),
    field!(qpc.min_rnr_nak),
    field!(qpc.log_rra_max),
    field!(qpc.primary_address_path.rlid),
];

const TO_READY_TO_SEND: &[Field] = &[
    field!(qpc.next_send_psn),
    field!(qpc.log_sra_max),
    field!(qpc.retry_count),
    field!(qpc.rnr_retry),
    field!(qpc.primary_address_path.ack_timeout),
];

/// The fields that each bit of a command's mask adds to those of its transition.
const OPTIONAL: &[(u32, Field)] = &[
    (1, RIGHTS[0]),
    (2, RIGHTS[1]),
    (3, RIGHTS[2]),
    (5, field!(qpc.q_key)),
    (6, field!(qpc.min_rnr_nak)),
];

impl QueuePair {
    /// Carries out the command with this opcode, if it starts from the pair's state.
    pub fn advance_state(&mut self, opcode: u32, context: &[u8], mask: u32) -> Result<()> {
        use State::*;
        let (state, fields) = match (opcode, self.state) {
            (ifc::MLX5_CMD_OP_RST2INIT_QP, Reset) => (Initialised, TO_INITIALISED),
            (ifc::MLX5_CMD_OP_INIT2INIT_QP, Initialised) => (Initialised, &[][..]),
            (ifc::MLX5_CMD_OP_INIT2RTR_QP, Initialised) => (ReadyToReceive, TO_READY_TO_RECEIVE),
            (ifc::MLX5_CMD_OP_RTR2RTS_QP, ReadyToReceive) => (ReadyToSend, TO_READY_TO_SEND),
            (ifc::MLX5_CMD_OP_RTS2RTS_QP, ReadyToSend) => (ReadyToSend, &[][..]),
            _ => {
                return Err(Refusal(
                    Status::BadQueuePairState,
                    "the transition starts elsewhere",
                ));
            }
        };
        self.state = state;
        self.context.copy_fields(context, fields);
        for &(_, field) in OPTIONAL.iter().filter(|(bit, _)| (mask >> bit) & 1 != 0) {
            self.context.copy_fields(context, &[field]);
        }
        Ok(())
    }

    pub fn stop(&mut self) {
        self.state = State::Error;
    }

    /// Forgets its work, without completions.
    pub fn reset(&mut self) {
        self.state = State::Reset;
        self.queues.rewind();
        (self.sending, self.receive, self.has_left_shared_queue) = (None, None, false);
    }
}
