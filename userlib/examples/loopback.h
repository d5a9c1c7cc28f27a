/* SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef LOOPBACK_H
#define LOOPBACK_H

/*
 * Plain verbs for the C examples: a second queue pair on the first NIC stands in
 * for the remote machine. Any failure ends the program.
 */

#include <err.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

struct loopback {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *writer;
	struct ibv_qp *target;
	struct ibv_mr *outbox_mr;
	char outbox[4096];
};

#define VERB(succeeded) ((succeeded) ? (void)0 : err(1, "%s", #succeeded))

/* The first GID that holds an IPv4 address, which RoCE can route; else GID 0. */
static inline int loopback_gid(struct ibv_context *nic, int count, union ibv_gid *gid)
{
	static const uint8_t ipv4[12] = { [10] = 0xff, 0xff };

	for (int index = 0; index < count; index++)
		if (!ibv_query_gid(nic, 1, index, gid) && !memcmp(gid, ipv4, sizeof(ipv4)))
			return index;
	VERB(!ibv_query_gid(nic, 1, 0, gid));
	return 0;
}

static inline void loopback_connect(struct ibv_qp *qp, const struct ibv_qp *other)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.port_num = 1,
		.dest_qp_num = other->qp_num,
		.timeout = 18,
		.retry_cnt = 7,
		.ah_attr = { .port_num = 1, .is_global = 1, .grh.hop_limit = 1 },
	};
	struct ibv_port_attr port;

	VERB(!ibv_query_port(qp->context, 1, &port));
	attr.path_mtu = port.active_mtu;
	attr.ah_attr.dlid = port.lid;
	attr.ah_attr.grh.sgid_index =
		loopback_gid(qp->context, port.gid_tbl_len, &attr.ah_attr.grh.dgid);

	VERB(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			    IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	VERB(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
			    IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			    IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	VERB(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			    IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static inline void loopback_open(struct loopback *link)
{
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = 16, .max_send_sge = 1 },
	};
	struct ibv_device **nics = ibv_get_device_list(NULL);
	struct ibv_context *nic;

	if (!nics || !nics[0])
		errx(1, "there is no RDMA device");
	VERB(nic = ibv_open_device(nics[0]));
	ibv_free_device_list(nics);
	VERB(link->pd = ibv_alloc_pd(nic));
	VERB(link->cq = ibv_create_cq(nic, 16, NULL, NULL, 0));
	init.send_cq = link->cq;
	init.recv_cq = link->cq;
	/* mlx5 would copy a small message with the CPU, and raise SIGBUS after a revoke. */
	VERB(!setenv("MLX5_SCATTER_TO_CQE", "0", 0));
	VERB(link->writer = ibv_create_qp(link->pd, &init));
	VERB(link->target = ibv_create_qp(link->pd, &init));
	VERB(link->outbox_mr = ibv_reg_mr(link->pd, link->outbox, sizeof(link->outbox), 0));
	loopback_connect(link->writer, link->target);
	loopback_connect(link->target, link->writer);
}

/* Writes @text, with its NUL, to a remote address, and returns how that ended. */
static inline enum ibv_wc_status loopback_write(struct loopback *link, const char *text,
						uint64_t address, uint32_t rkey)
{
	struct ibv_sge sge = { (uintptr_t)link->outbox, strlen(text) + 1, link->outbox_mr->lkey };
	struct ibv_send_wr *refused, write = {
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = &sge,
		.num_sge = 1,
		.wr.rdma = { address, rkey },
	};
	struct ibv_wc completion;
	int count;

	VERB(sge.length <= sizeof(link->outbox));
	memcpy(link->outbox, text, sge.length);
	VERB(!ibv_post_send(link->writer, &write, &refused));
	do {
		count = ibv_poll_cq(link->cq, 1, &completion);
	} while (!count);
	VERB(count == 1);
	return completion.status;
}

#endif /* LOOPBACK_H */
