// SPDX-License-Identifier: MIT OR Apache-2.0

//! The commands that make, change and destroy objects. What an object names must outlive it.

use super::message::{Command, Reply};
use crate::completions::CompletionQueue;
use crate::events::EventQueue;
use crate::keys::Key;
use crate::layout::{Field, Fields, field, ifc};
use crate::port::Port;
use crate::receives::{LOG_MOST_SHARED_QUEUES, SharedQueue};
use crate::refusal::{Refusal, Result, Status, require};
use crate::table::Table;
use crate::transport::{Engine, QueuePair, WorkQueues};

pub const LOG_MOST_DOMAINS: u32 = 20;
/// The pages of the BAR that follow the registers.
const DOORBELL_PAGES: std::ops::Range<u32> = 16..8192;

pub struct Objects {
    pub engine: Engine,
    pub doorbell_pages: Table<()>,
    domains: Table<()>,
    counter_sets: Table<()>,
    /// The driver makes some of these for itself. They are only numbers.
    xrc_domains: Table<()>,
    xrc_queues: Table<()>,
}

impl Default for Objects {
    fn default() -> Self {
        // The driver keeps both kinds of shared queue in one table.
        let xrc_queues = 1 << LOG_MOST_SHARED_QUEUES..2 << LOG_MOST_SHARED_QUEUES;
        Self {
            engine: Engine::default(),
            doorbell_pages: Table::new("a doorbell page", DOORBELL_PAGES),
            domains: Table::new("a protection domain", 1..1 << LOG_MOST_DOMAINS),
            counter_sets: Table::new("a set of counters", 1..256),
            xrc_domains: Table::new("an XRC domain", 1..1 << 16),
            xrc_queues: Table::new("an XRC queue", xrc_queues),
        }
    }
}

fn unused(is_used: bool) -> Result<()> {
    require(
        !is_used,
        Status::BadResourceState,
        "another object still names it",
    )
}

/// The driver's pair for that receives nothing, and gets its domain with its first transition.
fn changes_keys(context: &[u8]) -> bool {
    context.word(field!(qpc.st)) == ifc::MLX5_QPC_ST_REG_UMR
}

impl Objects {
    pub fn clear(&mut self, port: &mut Port) {
        std::mem::take(self).engine.clear(port);
    }

    pub fn execute(&mut self, command: Command, port: &mut Port) -> Result<Reply> {
        let number = match command.opcode() {
            ifc::MLX5_CMD_OP_ALLOC_UAR => self.doorbell_pages.insert(()),
            ifc::MLX5_CMD_OP_ALLOC_PD => self.domains.insert(()),
            ifc::MLX5_CMD_OP_ALLOC_Q_COUNTER => self.counter_sets.insert(()),
            ifc::MLX5_CMD_OP_ALLOC_XRCD => self.xrc_domains.insert(()),
            ifc::MLX5_CMD_OP_CREATE_XRC_SRQ => self.xrc_queues.insert(()),
            ifc::MLX5_CMD_OP_CREATE_EQ => self.create_event_queue(command),
            ifc::MLX5_CMD_OP_CREATE_CQ => self.create_completion_queue(command),
            ifc::MLX5_CMD_OP_CREATE_RMP => self.create_shared_queue(command),
            ifc::MLX5_CMD_OP_CREATE_QP => self.create_pair(command),
            ifc::MLX5_CMD_OP_CREATE_MKEY => self.create_key(command),
            ifc::MLX5_CMD_OP_QUERY_QP => return self.query_pair(command),
            ifc::MLX5_CMD_OP_QUERY_MKEY => return self.query_key(command),
            _ => return self.change(command, port).map(|()| Reply::default()),
        };
        number.map(Reply::number)
    }

    /// The commands whose reply is only zeros.
    fn change(&mut self, command: Command, port: &mut Port) -> Result<()> {
        let (number, engine) = (command.number(), &mut self.engine);
        let (pairs, resources) = (&mut engine.pairs, &mut engine.resources);
        match command.opcode() {
            ifc::MLX5_CMD_OP_DEALLOC_UAR => self.doorbell_pages.remove(number),
            ifc::MLX5_CMD_OP_DEALLOC_Q_COUNTER => self.counter_sets.remove(number),
            ifc::MLX5_CMD_OP_DEALLOC_XRCD => self.xrc_domains.remove(number),
            ifc::MLX5_CMD_OP_DESTROY_XRC_SRQ => self.xrc_queues.remove(number),
            ifc::MLX5_CMD_OP_DESTROY_MKEY => resources.keys.remove(number).map(drop),
            ifc::MLX5_CMD_OP_DESTROY_QP => engine.destroy_pair(number, port),
            ifc::MLX5_CMD_OP_DEALLOC_PD => {
                unused(pairs.iter().any(|pair| pair.domain() == number))?;
                unused(
                    resources
                        .shared_queues
                        .iter()
                        .any(|queue| queue.domain == number),
                )?;
                unused(
                    resources
                        .keys
                        .iter()
                        .any(|key| !key.is_free() && key.domain() == number),
                )?;
                self.domains.remove(number)
            }
            ifc::MLX5_CMD_OP_DESTROY_EQ => {
                unused(
                    resources
                        .completions
                        .iter()
                        .any(|queue| queue.event_queue == number),
                )?;
                resources.events.remove(number).map(drop)
            }
            ifc::MLX5_CMD_OP_DESTROY_CQ => {
                unused(
                    pairs
                        .iter()
                        .any(|pair| pair.completion_queues().contains(&number)),
                )?;
                resources.completions.remove(number).map(drop)
            }
            ifc::MLX5_CMD_OP_DESTROY_RMP => {
                unused(
                    pairs
                        .iter()
                        .any(|pair| pair.queues.shared_queue() == Some(number)),
                )?;
                resources.shared_queues.remove(number).map(drop)
            }
            ifc::MLX5_CMD_OP_RST2INIT_QP
            | ifc::MLX5_CMD_OP_INIT2INIT_QP
            | ifc::MLX5_CMD_OP_INIT2RTR_QP
            | ifc::MLX5_CMD_OP_RTR2RTS_QP
            | ifc::MLX5_CMD_OP_RTS2RTS_QP
            | ifc::MLX5_CMD_OP_2ERR_QP
            | ifc::MLX5_CMD_OP_2RST_QP => self.modify_pair(command),
            ifc::MLX5_CMD_OP_QUERY_Q_COUNTER => {
                let set = command.long(field!(query_q_counter_in.counter_set_id))?;
                self.counter_sets.get(set as u32).copied()
            }
            ifc::MLX5_CMD_OP_PAGE_FAULT_RESUME => {
                let answer = command.part(field!(page_fault_resume_in.page_fault_info))?;
                let token = answer.word(field!(trans_page_fault_info.fault_token));
                engine.resume(token, answer.flag(field!(trans_page_fault_info.error)));
                Ok(())
            }
            _ => Err(Refusal(Status::BadOpcode, "the model lacks this command")),
        }
    }

    fn create_event_queue(&mut self, command: Command) -> Result<u32> {
        const FIRST_EVENTS: Field =
            Field::bytes(field!(create_eq_in.event_bitmask).span().start, 8);
        let context = command.part(field!(create_eq_in.eq_context_entry))?;
        self.doorbell_pages
            .get(context.word(field!(eqc.uar_page)))?;
        let pages = command.rest(field!(create_eq_in.pas))?;
        let queue = EventQueue::new(context, command.long(FIRST_EVENTS)?, pages)?;
        self.engine.resources.events.insert(queue)
    }

    fn create_completion_queue(&mut self, command: Command) -> Result<u32> {
        let context = command.part(field!(create_cq_in.cq_context))?;
        self.doorbell_pages
            .get(context.word(field!(cqc.uar_page)))?;
        let mut queue = CompletionQueue::new(context, command.rest(field!(create_cq_in.pas))?)?;
        self.engine.resources.events.get(queue.event_queue)?;
        self.engine.resources.completions.insert_with(|number| {
            queue.number = number;
            queue
        })
    }

    fn create_shared_queue(&mut self, command: Command) -> Result<u32> {
        let context = command.part(field!(create_rmp_in.ctx.wq))?;
        let queue = SharedQueue::new(context, command.rest(field!(create_rmp_in.ctx.wq.pas))?)?;
        self.domains.get(queue.domain)?;
        self.engine.resources.shared_queues.insert(queue)
    }

    /// Checks that the domain and the completion queues of a pair's context exist.
    fn check_names(&self, context: &[u8]) -> Result<()> {
        self.domains.get(context.word(field!(qpc.pd)))?;
        let completions = &self.engine.resources.completions;
        completions.get(context.word(field!(qpc.cqn_snd)))?;
        if !changes_keys(context) {
            completions.get(context.word(field!(qpc.cqn_rcv)))?;
        }
        Ok(())
    }

    fn create_pair(&mut self, command: Command) -> Result<u32> {
        let context = command.part(field!(create_qp_in.qpc))?;
        let queues = WorkQueues::new(context, command.rest(field!(create_qp_in.pas))?)?;
        if !changes_keys(context) {
            self.check_names(context)?;
        }
        if let Some(number) = queues.shared_queue() {
            self.engine.resources.shared_queues.get(number)?;
        }
        let mut pair = QueuePair::new(context, queues)?;
        self.engine.pairs.insert_with(|number| {
            pair.number = number;
            pair
        })
    }

    fn modify_pair(&mut self, command: Command) -> Result<()> {
        let (opcode, number) = (command.opcode(), command.number());
        let context = || command.part(field!(rst2init_qp_in.qpc));
        if opcode == ifc::MLX5_CMD_OP_RST2INIT_QP {
            self.check_names(context()?)?;
        }
        let pair = self.engine.pairs.get_mut(number)?;
        match opcode {
            ifc::MLX5_CMD_OP_2ERR_QP => pair.stop(),
            ifc::MLX5_CMD_OP_2RST_QP => pair.reset(),
            _ => {
                let mask = command.long(field!(rst2init_qp_in.opt_param_mask))?;
                pair.advance_state(opcode, context()?, mask as u32)?;
            }
        }
        self.engine.wake(number);
        Ok(())
    }

    fn query_pair(&self, command: Command) -> Result<Reply> {
        let context = self.engine.pairs.get(command.number())?.describe();
        Ok(Reply::default().with_bytes(field!(query_qp_out.qpc), &context))
    }

    fn create_key(&mut self, command: Command) -> Result<u32> {
        let context = command.part(field!(create_mkey_in.memory_key_mkey_entry))?;
        let length = 16 * command.long(field!(create_mkey_in.translations_octword_actual_size))?;
        let entries = command
            .rest(field!(create_mkey_in.klm_pas_mtt))?
            .get(..length as usize);
        let entries = entries.ok_or(Refusal(
            Status::BadInputLength,
            "fewer entries than it says",
        ))?;
        let key = Key::new(
            context,
            entries,
            command.0.flag(field!(create_mkey_in.pg_access)),
        )?;
        if !key.is_free() {
            self.domains.get(key.domain())?;
        }
        self.engine.resources.keys.insert(key)
    }

    fn query_key(&self, command: Command) -> Result<Reply> {
        let key = self.engine.resources.keys.get(command.number())?;
        let first_entries = &key.table[..key.table.len().min(32)];
        Ok(Reply::default()
            .with_bytes(field!(query_mkey_out.memory_key_mkey_entry), &key.context)
            .with_bytes(field!(query_mkey_out.bsf0_klm0_pas_mtt0_1), first_entries))
    }
}
