// SPDX-License-Identifier: GPL-2.0
/* dma-bufs. */
#include <linux/dma-buf.h>
#include <linux/dma-resv.h>

#include "shim.h"

struct dma_buf_attachment *shim_next_attachment(struct dma_buf *buffer,
						struct dma_buf_attachment *previous)
{
	struct list_head *head = &buffer->attachments;
	struct list_head *next = previous ? previous->node.next : head->next;

	return next == head ? NULL : list_entry(next, struct dma_buf_attachment, node);
}

void shim_dmabuf_get(struct dma_buf *buffer)
{
	get_dma_buf(buffer);
}

void shim_resv_lock(struct dma_resv *resv)
{
	dma_resv_lock(resv, NULL);
}

void shim_resv_unlock(struct dma_resv *resv)
{
	dma_resv_unlock(resv);
}
