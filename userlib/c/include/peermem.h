/* SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef PEERMEM_H
#define PEERMEM_H

/*
 * libpeermem: register PCIe BARs, CMA and driver buffers for RDMA, and revoke
 * them. Build with `pkg-config --cflags --libs peermem`.
 *
 * Errors. A call that fails returns NULL or -1, sets errno, and leaves a
 * sentence for peermem_error_string(). A NULL where an object is needed gives
 * EINVAL.
 *
 * Ownership. Each call that returns an object names the call that ends it,
 * which accepts NULL. Objects hold what they need of each other, so they can be
 * ended in any order, except that a window pool goes before its MR. Your
 * ibv_pd and ibv_qp must outlive whatever was made on them.
 *
 * Threads. Any object may be used by several threads at once, except a window
 * pool.
 *
 * Growth. Where a call fills a struct, pass its sizeof as @size. The library
 * writes that many bytes, and zeroes those that it does not know.
 */

#include <linux/peermem.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_mr;
struct ibv_pd;
struct ibv_qp;
struct ibv_send_wr;

struct peermem_cached_mr;
struct peermem_control;
struct peermem_handle;
struct peermem_mapping;
struct peermem_mr;
struct peermem_mr_cache;
struct peermem_taken_device;
struct peermem_window_pool;

/* The release of this header, as in `#if PEERMEM_VERSION >= PEERMEM_VERSION_OF(0, 1, 1)`. */
#define PEERMEM_VERSION_MAJOR 0
#define PEERMEM_VERSION_MINOR 2
#define PEERMEM_VERSION_PATCH 0
#define PEERMEM_VERSION_OF(major, minor, patch) ((major) << 16 | (minor) << 8 | (patch))
#define PEERMEM_VERSION \
	PEERMEM_VERSION_OF(PEERMEM_VERSION_MAJOR, PEERMEM_VERSION_MINOR, PEERMEM_VERSION_PATCH)

/* The PEERMEM_VERSION of the library that the program runs with. */
uint32_t peermem_version(void);

/* As a length: from the offset to the end. */
#define PEERMEM_TO_END SIZE_MAX

enum peermem_register_flags {
	/* With neither route named, the peer route is tried, then dma-buf. */
	PEERMEM_ROUTE_PEER = 1 << 0,
	PEERMEM_ROUTE_DMABUF = 1 << 1,
	/* On the dma-buf route, export with PEERMEM_EXPORT_PINNED. */
	PEERMEM_REGISTER_PINNED = 1 << 2,
};

/* Errors */

/* This thread's latest failure; valid until its next one. Never NULL. */
const char *peermem_error_string(void);
/* Its enum peermem_refusal, and the two numbers. Either pointer may be NULL. */
uint32_t peermem_error_refusal(uint64_t *asked, uint64_t *limit);
/* The errno that one PEERMEM_ROUTE_* gave, or 0 if it was not tried. */
int peermem_error_route_errno(uint32_t route);

/* Put a code into words. They fill @buffer and return a length as snprintf does. */
int peermem_describe_reason(uint32_t reason, char *buffer, size_t size);
int peermem_describe_refusal(uint32_t refusal, uint64_t asked, uint64_t limit,
			     char *buffer, size_t size);

/* The machine */

/* 1 if the module is loaded, else 0. */
int peermem_is_loaded(void);
/* The bytes that this process may still pin; UINT64_MAX if nothing limits it. */
uint64_t peermem_memlock_left(void);
/* Reads "[DOMAIN:]BUS:DEVICE.FUNCTION:BAR". */
int peermem_parse_bar(const char *text, struct peermem_bar *bar);
int peermem_bar_size(const struct peermem_bar *bar, uint64_t *size);

/*
 * Makes peermem the driver of the device at a PCI address, so that resets and
 * errors revoke its regions too. End it with peermem_give_back(), which
 * restores the old driver, or peermem_keep_device(), which does not. The object
 * ends even if peermem_give_back() fails; peermem_give_back_address() can then
 * try again.
 */
struct peermem_taken_device *peermem_take_device(const char *address);
int peermem_give_back(struct peermem_taken_device *device);
void peermem_keep_device(struct peermem_taken_device *device);
/*
 * Unbinds a device that was kept, or whose taker was killed, and lets the kernel
 * pick its driver.
 */
int peermem_give_back_address(const char *address);

/* The control device */

/* Opens /dev/peermem. End it with peermem_control_close(). */
struct peermem_control *peermem_control_open(void);
void peermem_control_close(struct peermem_control *control);

/*
 * Make a region. @flags is an enum peermem_create_flags, and @cache an enum
 * peermem_cache. End the handle with peermem_close().
 */
struct peermem_handle *
peermem_bar_region(const struct peermem_control *control,
		   const struct peermem_bar *bar,
		   const struct peermem_range *ranges, size_t count,
		   uint32_t flags, uint32_t cache);
struct peermem_handle *
peermem_physical_region(const struct peermem_control *control, uint64_t address,
			uint64_t length, uint32_t flags, uint32_t cache);
struct peermem_handle *peermem_cma_region(const struct peermem_control *control,
					  uint64_t length, uint32_t flags);
struct peermem_handle *peermem_host_region(const struct peermem_control *control,
					   uint64_t length, uint32_t flags);
/*
 * Either of those two, as the enum peermem_source says, with a choice of cache
 * mode and of place. @placement may be NULL.
 */
struct peermem_handle *peermem_ram_region(const struct peermem_control *control,
					  uint32_t source, uint64_t length,
					  uint32_t flags, uint32_t cache,
					  const struct peermem_placement *placement);

/*
 * Adopts whole pages of a driver's shared mapping. End it with peermem_unmap(),
 * which leaves the driver's mapping in place. That mapping must outlast every
 * receive that is posted to it; see "Registration".
 */
struct peermem_mapping *peermem_adopt_range(const struct peermem_control *control,
					    const void *address, size_t length,
					    uint32_t flags);

/* @module->out_lacks is zero if the module or the library is too old to know it. */
int peermem_module_info(const struct peermem_control *control,
			struct peermem_get_module *module, size_t size);
int peermem_query_range(const struct peermem_control *control,
			const void *address, size_t length,
			struct peermem_query *query, size_t size);
/* These three fail with ENOENT after the last. @flags may be PEERMEM_EVENT_WAIT. */
int peermem_next_region(const struct peermem_control *control, uint64_t after_id,
			struct peermem_info *info, size_t size);
int peermem_next_holder(const struct peermem_control *control, uint64_t id,
			uint64_t after_key, struct peermem_holder *holder, size_t size);
int peermem_next_event(const struct peermem_control *control, uint32_t log,
		       uint64_t after_sequence, uint32_t flags,
		       struct peermem_event *event, size_t size);

int peermem_revoke_id(const struct peermem_control *control, uint64_t id);
/*
 * Revokes every region and adopted range in the BARs of the device at a PCI
 * address, and refuses new ones until peermem_admit_device(). That returns 1 if
 * the device was withheld, and 0 if not; peermem_is_withheld() only tells.
 */
int peermem_revoke_device(const struct peermem_control *control, const char *address);
int peermem_admit_device(const struct peermem_control *control, const char *address);
int peermem_is_withheld(const struct peermem_control *control, const char *address);
/* Revokes a published region and removes its node. */
int peermem_unpublish_name(const struct peermem_control *control, const char *name);

/* Handles. End each with peermem_close(), which revokes nothing. */

/* Opens a published region; @flags may be PEERMEM_CREATE_READ_ONLY. */
struct peermem_handle *peermem_open(const char *name, uint32_t flags);
/*
 * The same, once the region exists, is live and has lost no card. It fails with
 * ETIMEDOUT after @timeout_ms, unless that is negative.
 */
struct peermem_handle *peermem_open_when_live(const char *name, uint32_t flags, int timeout_ms);
/* Duplicates @fd, which stays yours. */
struct peermem_handle *peermem_from_fd(int fd);
/* @rights is a mask of enum peermem_rights. */
struct peermem_handle *peermem_lend_handle(const struct peermem_handle *handle,
					   uint32_t rights);
void peermem_close(struct peermem_handle *handle);

/* The descriptor, to poll or to pass on. It stays the handle's. */
int peermem_fd(const struct peermem_handle *handle);
int peermem_handle_info(const struct peermem_handle *handle,
			struct peermem_info *info, size_t size);
/*
 * The enum peermem_state, with no system call unless the handle is write-only.
 * @reason may be NULL.
 */
int peermem_get_state(const struct peermem_handle *handle, uint32_t *reason);
/* Returns once no NIC can touch the memory. A pinned dma-buf gives EBUSY. */
int peermem_revoke_handle(const struct peermem_handle *handle);
/* The enum peermem_reason once revoked, or 0 on timeout. Negative waits for ever. */
int peermem_wait(const struct peermem_handle *handle, int timeout_ms);
/* A dma-buf descriptor, yours to close. @flags is an enum peermem_export_flags. */
int peermem_export_dmabuf(const struct peermem_handle *handle, uint32_t flags);
/* The same for whole pages. An importer maps all of a dma-buf. */
int peermem_export_dmabuf_range(const struct peermem_handle *handle,
				uint64_t offset, size_t length, uint32_t flags);
int peermem_publish_name(const struct peermem_handle *handle, const char *name,
			 uint32_t uid, uint32_t gid, uint32_t mode);
/* The same, and whoever opens the node may export the region as pinned. */
int peermem_publish_pinnable(const struct peermem_handle *handle, const char *name,
			     uint32_t uid, uint32_t gid, uint32_t mode);
/*
 * Takes over the node of a published region that is no longer live. @flags may
 * be PEERMEM_PUBLISH_ALLOW_PIN.
 */
int peermem_renew_name(const struct peermem_handle *handle, const char *name, uint32_t flags);

/*
 * Copy all of @length bytes from or to @offset of a region, with pread() and
 * pwrite(). A revoke makes them fail with EKEYREVOKED, perhaps after a part was
 * copied, where a mapping would raise SIGBUS. A range past the end gives ERANGE,
 * and an adopted range EOPNOTSUPP.
 */
int peermem_read(const struct peermem_handle *handle, uint64_t offset,
		 void *buffer, size_t length);
int peermem_write(const struct peermem_handle *handle, uint64_t offset,
		  const void *buffer, size_t length);

/*
 * Has a disk itself move the bytes, and returns how many it has; see
 * PEERMEM_DIRECT_IO. @direction is an enum peermem_direction.
 */
int64_t peermem_transfer_file(const struct peermem_handle *handle, uint32_t direction,
			      uint64_t offset, size_t length, int fd, uint64_t position);

/* Cards */

/*
 * Maps a region for the card at a PCI address; see PEERMEM_ATTACH. It stores up
 * to @capacity runs, and returns how many there are. Attaching again gives the
 * same runs, and needs no capability unless the region has lost the card. The
 * attachment holds the region, and outlives this process.
 */
int peermem_attach_card(const struct peermem_handle *handle, const char *address,
			uint32_t address_bits, struct peermem_run *runs, size_t capacity);
/*
 * The process that attached the card must have stopped it. After anyone else's
 * call the addresses are held back; see PEERMEM_DETACH.
 */
int peermem_detach_card(const struct peermem_handle *handle, const char *address);
int peermem_detach_id(const struct peermem_control *control, uint64_t id,
		      const char *address);
/*
 * A descriptor for one interrupt vector, yours to close; see PEERMEM_OPEN_VECTOR.
 * It does not block, so poll it.
 */
int peermem_card_vector(const struct peermem_control *control, const char *address,
			uint32_t index, uint32_t count);

/* Forced revocation */

/* What can still reach the memory. */
struct peermem_revocation {
	/* Dma-bufs that were exported as pinned and are still open. */
	uint64_t pinned;
	/* Their importers' mappings, cards that no IOMMU can cut off, and transfers. */
	uint64_t mappings;
};

/*
 * These revoke as the calls without "force_" do, but pinned dma-bufs do not make
 * them fail. They return an enum peermem_state, which is never zero:
 *
 * - PEERMEM_STATE_REVOKED: nothing touches the memory again.
 * - PEERMEM_STATE_REVOKING: every mapping, peer-route MR and revocable importer
 *   has stopped, but the importers of pinned dma-bufs, or such cards, can still
 *   reach the memory. It stays allocated until the last of those has let go,
 *   which peermem_wait() waits for.
 *
 * @left may be NULL.
 */
int peermem_force_revoke_handle(const struct peermem_handle *handle,
				struct peermem_revocation *left, size_t size);
int peermem_force_revoke_id(const struct peermem_control *control, uint64_t id,
			    struct peermem_revocation *left, size_t size);
int peermem_force_unpublish_name(const struct peermem_control *control,
				 const char *name,
				 struct peermem_revocation *left, size_t size);

/* Mappings. Touching one after its revoke raises SIGBUS. */

/* Writable if the handle is. End it with peermem_unmap(). */
struct peermem_mapping *peermem_map(const struct peermem_handle *handle,
				    uint64_t offset, size_t length);
/* All of a region twice, back to back, so that no range has to wrap around. */
struct peermem_mapping *peermem_map_ring(const struct peermem_handle *handle);
void peermem_unmap(struct peermem_mapping *mapping);

void *peermem_mapping_address(const struct peermem_mapping *mapping);
size_t peermem_mapping_length(const struct peermem_mapping *mapping);
/* Borrowed: it ends with the mapping. */
const struct peermem_handle *
peermem_mapping_handle(const struct peermem_mapping *mapping);

/*
 * These touch each device byte once, with aligned accesses, at any alignment.
 * They make no system call, and so raise SIGBUS after a revoke. A program that
 * must survive someone else's revoke uses peermem_read() and peermem_write().
 */
void peermem_copy_to_device(void *device, const void *source, size_t length);
void peermem_copy_from_device(void *target, const void *device, size_t length);
void peermem_fill_device(void *device, int byte, size_t length);
/* Pushes this thread's writes out to the device, by reading one byte of it. */
void peermem_flush(const void *device);

/*
 * Hand bytes over to the devices after the CPU has written them, and to the CPU
 * after a device has; see PEERMEM_SYNC. They make no system call while every
 * device that has the region is cache-coherent.
 */
int peermem_sync_for_device(const struct peermem_mapping *mapping, size_t offset,
			    size_t length);
int peermem_sync_for_cpu(const struct peermem_mapping *mapping, size_t offset,
			 size_t length);

/*
 * Registration. @access is an enum ibv_access_flags. End each MR with
 * peermem_deregister(), never with ibv_dereg_mr().
 *
 * IBV_ACCESS_ON_DEMAND would hide an MR from every revoke. It gives EOPNOTSUPP,
 * as does any flag that the library does not know, except on ordinary memory.
 *
 * mlx5 copies small receives with the CPU inside ibv_poll_cq(), and every
 * provider copies inline sends, at the addresses in the work request. So an MR
 * of a region keeps its mapping in place until it is deregistered. Any other
 * memory is yours to keep mapped. After a revoke those copies raise SIGBUS: to
 * avoid them, set MLX5_SCATTER_TO_CQE=0 and do not use IBV_SEND_INLINE.
 */

/* @flags is a mask of enum peermem_register_flags. */
struct peermem_mr *peermem_register(const struct peermem_mapping *mapping,
				    struct ibv_pd *pd, size_t offset,
				    size_t length, unsigned int access,
				    uint32_t flags);
/*
 * ibv_reg_mr() on any range, and if that fails the dma-buf of
 * peermem_export_pointer(), with the cause of a failure.
 */
struct peermem_mr *peermem_register_pointer(struct ibv_pd *pd, void *address,
					    size_t length, unsigned int access);
/*
 * The same, but a NIC that refuses that dma-buf gets a pinned one, if the
 * mapping's handle has PEERMEM_RIGHT_PIN.
 */
struct peermem_mr *peermem_register_pointer_pinned(struct ibv_pd *pd, void *address,
						   size_t length, unsigned int access);
/*
 * A dma-buf descriptor of what is mapped at @address, yours to close; see
 * PEERMEM_EXPORT_ADDRESS. @offset gets the place of @address in it, and @rights
 * the enum peermem_rights that an MR may have. Either may be NULL.
 */
int peermem_export_pointer(const void *address, size_t length, uint64_t *offset,
			   uint32_t *rights);
/* ibv_reg_dmabuf_mr() on anyone's dma-buf, likewise. @fd stays yours. */
struct peermem_mr *peermem_register_dmabuf(struct ibv_pd *pd, int fd,
					   uint64_t offset, size_t length,
					   uint64_t iova, unsigned int access);
/*
 * Ends @mr. A failure changes nothing, so the call can be repeated: EBUSY if a
 * window pool uses the MR, or the NIC's own errno if a window is bound to it.
 * Only EIO, which says that the NIC is gone, ends @mr too.
 */
int peermem_deregister(struct peermem_mr *mr);

/* Borrowed, for its keys, address and length. */
struct ibv_mr *peermem_mr_verbs(const struct peermem_mr *mr);
/* The address by which work requests name the first byte, on either route. */
uint64_t peermem_mr_address(const struct peermem_mr *mr);
/* The PEERMEM_ROUTE_* that was used. */
int peermem_mr_route(const struct peermem_mr *mr);

/* The MR cache. An entry matches one exact range and access. */

struct peermem_mr_cache_stats {
	uint64_t entries;
	uint64_t misses;
	uint64_t evictions;
};

/* Keeps at most @capacity MRs. End it with peermem_mr_cache_destroy(). */
struct peermem_mr_cache *peermem_mr_cache_create(struct ibv_pd *pd, size_t capacity);
/*
 * The same, but it registers with PEERMEM_REGISTER_PINNED. A cached MR holds up
 * the revocation of its region until peermem_mr_cache_remove().
 */
struct peermem_mr_cache *peermem_mr_cache_create_pinned(struct ibv_pd *pd,
							size_t capacity);
void peermem_mr_cache_destroy(struct peermem_mr_cache *cache);
/* The cache serves only mappings that were added, and holds them until removed. */
int peermem_mr_cache_add(const struct peermem_mr_cache *cache,
			 const struct peermem_mapping *mapping);
int peermem_mr_cache_remove(const struct peermem_mr_cache *cache,
			    const struct peermem_mapping *mapping);
int peermem_mr_cache_get_stats(const struct peermem_mr_cache *cache,
			       struct peermem_mr_cache_stats *stats, size_t size);

/*
 * A live MR; a hit makes no system call. Fails with ENOENT outside the added
 * mappings, and with EKEYREVOKED once the memory is revoked. The MR stays
 * registered until peermem_cached_mr_put().
 */
struct peermem_cached_mr *
peermem_mr_cache_get(const struct peermem_mr_cache *cache, const void *address,
		     size_t length, unsigned int access);
void peermem_cached_mr_put(struct peermem_cached_mr *mr);
/* Borrowed, for its keys. */
struct ibv_mr *peermem_cached_mr_verbs(const struct peermem_cached_mr *mr);
/* 1 until a revoke of its memory begins, then 0. No system call. */
int peermem_cached_mr_is_live(const struct peermem_cached_mr *mr);

/* Type 2 memory windows over one MR, for one queue pair. */

/* @mr needs IBV_ACCESS_MW_BIND. End it with peermem_window_pool_destroy(). */
struct peermem_window_pool *peermem_window_pool_create(struct ibv_qp *qp,
						       const struct peermem_mr *mr,
						       size_t count);
void peermem_window_pool_destroy(struct peermem_window_pool *pool);
size_t peermem_window_available(const struct peermem_window_pool *pool);

/*
 * Queues a bind, or fails with EAGAIN if all windows are in use. The peer names
 * the first byte as peermem_mr_address() plus @offset.
 */
int peermem_window_bind(struct peermem_window_pool *pool, size_t offset,
			size_t length, unsigned int access, uint32_t *rkey);
/* Queues an invalidation. */
int peermem_window_invalidate(struct peermem_window_pool *pool, uint32_t rkey);
/* Takes back a window that the peer ended with IBV_WR_SEND_WITH_INV. */
int peermem_window_release(struct peermem_window_pool *pool, uint32_t rkey);
/*
 * Posts what is queued and then your list @next, which may be NULL, with one
 * doorbell. If @wr_id is not NULL, the last queued request completes with it.
 *
 * @bad_wr is set to the first request of @next that was not posted, which is
 * where a retry starts, or to NULL if all were. A full send queue gives ENOMEM,
 * and queued requests that did not fit stay queued. A queued request that is
 * refused for another reason is given up, and those behind it stay queued.
 *
 * In a batch that is longer than the send queue, some queued requests complete
 * with PEERMEM_WINDOW_DRAIN_ID. Poll those completions, and otherwise ignore them.
 */
#define PEERMEM_WINDOW_DRAIN_ID UINT64_MAX
int peermem_window_post_send(struct peermem_window_pool *pool,
			     const uint64_t *wr_id, struct ibv_send_wr *next,
			     struct ibv_send_wr **bad_wr);
/*
 * The same without @bad_wr. Give it at most one request as @next, since a retry
 * of a longer list could send a request twice.
 */
int peermem_window_post(struct peermem_window_pool *pool, const uint64_t *wr_id,
			struct ibv_send_wr *next);
/*
 * 1 if the latest post gave a request up, with its key in @rkey; else 0. After a
 * bind the window is free again, and the key must not be sent to the peer. After
 * an invalidation the window is still bound.
 */
int peermem_window_rejected(const struct peermem_window_pool *pool, uint32_t *rkey);

#ifdef __cplusplus
}
#endif

#endif /* PEERMEM_H */
