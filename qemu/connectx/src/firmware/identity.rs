// SPDX-License-Identifier: MIT OR Apache-2.0

//! The commands that ask about the card and its port, which is always up.

use super::message::{Command, Reply};
use crate::keys::NULL_KEY;
use crate::layout::{Field, Fields, field, ifc, size};
use crate::packet::MTU;
use crate::port::Port;
use crate::refusal::{Refusal, Result, Status, require};
use crate::segments::END_OF_LIST;

const MELLANOX: u32 = 0x2c9;
const DESCRIPTION: &[u8] = b"emulated ConnectX";
/// No port has it: there is no subnet manager.
const MANAGER_LID: u16 = 0xbfff;
const GID_TABLE: u32 = 8;
const PARTITION_TABLE: u32 = 128;
const DEFAULT_PARTITION: u16 = 0xffff;

fn port_context(port: &Port) -> Reply {
    const ACTIVE: u8 = 4;
    const LINK_UP: u8 = 5;
    let mut context = [0; size::<ifc::hca_vport_context>()];
    context.put(field!(hca_vport_context.vport_state), ACTIVE);
    context.put(field!(hca_vport_context.port_state), ACTIVE);
    context.put(field!(hca_vport_context.port_physical_state), LINK_UP);
    context.put(field!(hca_vport_context.lid), port.lid);
    context.put(field!(hca_vport_context.sm_lid), MANAGER_LID);
    context.put(field!(hca_vport_context.cap_mask1_field_select), u32::MAX);
    context.put(field!(hca_vport_context.port_guid), port.guid());
    context.put(field!(hca_vport_context.node_guid), port.guid());
    context.put(field!(hca_vport_context.system_image_guid), port.guid());
    Reply::default().with_bytes(
        field!(query_hca_vport_context_out.hca_vport_context),
        &context,
    )
}

fn gid(command: Command, port: &Port) -> Result<Reply> {
    let index = command.0.word(field!(query_hca_vport_gid_in.gid_index));
    require(index < GID_TABLE, Status::BadParameter, "the GID's index")?;
    let gid = port.gid(index).unwrap_or(0).to_be_bytes();
    let reply = Reply::default().with(field!(query_hca_vport_gid_out.gids_num), 1u8);
    Ok(reply.with_bytes(field!(query_hca_vport_gid_out.gid), &gid))
}

fn partition(command: Command) -> Result<Reply> {
    let index = command.0.word(field!(query_hca_vport_pkey_in.pkey_index));
    require(
        index < PARTITION_TABLE,
        Status::BadParameter,
        "the partition's index",
    )?;
    let mut entry = [0; size::<ifc::pkey>()];
    entry.put(
        field!(pkey.pkey),
        if index == 0 { DEFAULT_PARTITION } else { 0 },
    );
    Ok(Reply::default().with_bytes(field!(query_hca_vport_pkey_out.pkey), &entry))
}

fn register(command: Command) -> Result<Reply> {
    const PORT_MTU: u32 = 0x5003;
    const PORT_SPEED: u32 = 0x5004;
    const PORT_COUNTERS: u32 = 0x5008;
    const PORT_LANES: u32 = 0x500f;
    const NODE_DESCRIPTION: u32 = 0x6001;
    const HOST_ENDIANNESS: u32 = 0x7004;
    let with = |fields: &[(Field, u32)]| {
        fields
            .iter()
            .fold(Reply::default(), |data, &(field, value)| {
                data.with(field, value)
            })
            .0
    };
    let data = match command.0.word(field!(access_register_in.register_id)) {
        PORT_MTU => with(&[
            (field!(pmtu_reg.max_mtu), MTU as u32),
            (field!(pmtu_reg.oper_mtu), MTU as u32),
        ]),
        // Four lanes of EDR.
        PORT_SPEED => with(&[
            (field!(ptys_reg.ib_link_width_oper), 4),
            (field!(ptys_reg.ib_proto_oper), 32),
        ]),
        PORT_LANES => with(&[(field!(pvlc_reg.vl_hw_cap), 1)]),
        NODE_DESCRIPTION => DESCRIPTION.into(),
        PORT_COUNTERS | HOST_ENDIANNESS => Vec::new(),
        other => {
            crate::record::log(format_args!("the model lacks the register {other:#x}"));
            return Err(Refusal(Status::BadParameter, "the register"));
        }
    };
    Ok(Reply::default().with_bytes(field!(access_register_out.register_data), &data))
}

/// Returns nothing for a command of another kind.
pub fn answer(command: Command, port: &Port) -> Option<Result<Reply>> {
    let reply = Reply::default();
    Some(match command.opcode() {
        ifc::MLX5_CMD_OP_QUERY_ADAPTER => Ok(reply.with(
            field!(query_adapter_out.query_adapter_struct.ieee_vendor_id),
            MELLANOX,
        )),
        ifc::MLX5_CMD_OP_QUERY_SPECIAL_CONTEXTS => Ok(reply
            .with(field!(query_special_contexts_out.resd_lkey), END_OF_LIST)
            .with(field!(query_special_contexts_out.null_mkey), NULL_KEY)),
        ifc::MLX5_CMD_OP_QUERY_HCA_VPORT_CONTEXT => Ok(port_context(port)),
        ifc::MLX5_CMD_OP_QUERY_HCA_VPORT_GID => gid(command, port),
        ifc::MLX5_CMD_OP_QUERY_HCA_VPORT_PKEY => partition(command),
        ifc::MLX5_CMD_OP_ACCESS_REG => register(command),
        // The port keeps no counters and no settings. These read as zeros.
        ifc::MLX5_CMD_OP_QUERY_VPORT_COUNTER
        | ifc::MLX5_CMD_OP_QUERY_NIC_VPORT_CONTEXT
        | ifc::MLX5_CMD_OP_MODIFY_HCA_VPORT_CONTEXT
        | ifc::MLX5_CMD_OP_MAD_IFC => Ok(reply),
        _ => return None,
    })
}
