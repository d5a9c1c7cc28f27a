// SPDX-License-Identifier: MIT OR Apache-2.0
/* Calls every function of libpeermem. The arguments are an unbound ivshmem device and a disk. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <peermem.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "loopback.h"

#ifdef __aarch64__
#define RAM_START 0x40000000
#else
#define RAM_START 0
#endif
#define PAGE ((size_t)getpagesize())
#define WRITABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

static void check(int holds, const char *text, int line)
{
	if (!holds)
		err(1, "line %d: %s (%s)", line, text, peermem_error_string());
}

#define CHECK(condition) check(!!(condition), #condition, __LINE__)
#define SAYS(phrase) strstr(peermem_error_string(), phrase)

static struct peermem_control *control;
static struct loopback peer;

static int is_soft_roce(void)
{
	return !strcmp(ibv_get_device_name(peer.pd->context->device), "rxe0");
}

static void check_write(const char *text, const void *address, uint32_t rkey)
{
	char found[32];

	CHECK(loopback_write(&peer, text, (uintptr_t)address, rkey) == IBV_WC_SUCCESS);
	peermem_copy_from_device(found, address, strlen(text) + 1);
	CHECK(!strcmp(found, text));
}

static void errors(void)
{
	uint64_t asked, limit;
	char text[16];

	CHECK(!peermem_host_region(control, 100, 0) && errno == EINVAL && SAYS("page size"));
	CHECK(peermem_error_refusal(&asked, &limit) == PEERMEM_REFUSAL_UNALIGNED);
	CHECK(asked == 100 && limit == PAGE);
	CHECK(!peermem_cma_region(NULL, PAGE, 0) && errno == EINVAL && SAYS("`control` is NULL"));
	CHECK(peermem_error_refusal(NULL, NULL) == PEERMEM_REFUSAL_NONE);
	CHECK(!peermem_host_region(control, PAGE, 1 << 9) && errno == EOPNOTSUPP);
	CHECK(!peermem_physical_region(control, RAM_START + (1 << 20), PAGE, 0, 0));
	CHECK(SAYS("is RAM"));
	CHECK(!peermem_open("../null", 0) && errno == EINVAL);
	CHECK(!peermem_from_fd(-1) && errno == EBADF);
	CHECK(peermem_describe_reason(PEERMEM_REASON_DEVICE_RESET, text, sizeof(text)) == 20);
	CHECK(!strcmp(text, "its device was "));
	CHECK(peermem_describe_refusal(PEERMEM_REFUSAL_ZERO_LENGTH, 0, 0, NULL, 0) == 18);
	peermem_close(NULL);
}

static void handles(void)
{
	struct peermem_handle *region, *lent, *passed, *opened;
	struct peermem_info info[2];
	struct peermem_get_module module;
	struct peermem_event event;
	uint32_t reason;

	CHECK(region = peermem_host_region(control, PAGE, 0));
	CHECK(lent = peermem_lend_handle(region, PEERMEM_RIGHT_READ));
	CHECK(passed = peermem_from_fd(peermem_fd(lent)));
	peermem_close(lent);
	CHECK(peermem_revoke_handle(passed) == -1 && errno == EACCES);
	CHECK(!peermem_publish_name(region, "from-c", 0, 0, 0600));
	CHECK(opened = peermem_open("from-c", PEERMEM_CREATE_READ_ONLY));

	/* As callers built with a longer and a shorter struct would. */
	memset(info, 0xff, sizeof(info));
	CHECK(!peermem_handle_info(opened, info, sizeof(info)));
	CHECK(info[0].out_rights == PEERMEM_RIGHT_READ && !info[1].out_id);
	info[1].out_length = 1;
	CHECK(!peermem_next_region(control, 0, &info[1],
				   offsetof(struct peermem_info, out_length)));
	CHECK(info[1].out_id == info[0].out_id && info[1].out_length == 1);
	CHECK(peermem_next_region(control, info[0].out_id, info, sizeof(*info)) && errno == ENOENT);

	CHECK(peermem_get_state(passed, NULL) == PEERMEM_STATE_LIVE && !peermem_wait(passed, 0));
	CHECK(!peermem_module_info(control, &module, sizeof(module)) && module.out_regions == 1);
	CHECK(!peermem_revoke_id(control, info[0].out_id));
	CHECK(peermem_wait(passed, -1) == PEERMEM_REASON_REQUESTED);
	CHECK(peermem_get_state(opened, &reason) == PEERMEM_STATE_REVOKED);
	CHECK(!peermem_next_event(control, PEERMEM_LOG_REVOCATIONS, module.out_total_revocations,
				  PEERMEM_EVENT_WAIT, &event, sizeof(event)));
	CHECK(event.out_cause == reason && !strcmp((char *)event.out_name, "from-c"));
	CHECK(!peermem_unpublish_name(control, "from-c"));
	peermem_close(region);
	peermem_close(passed);
	peermem_close(opened);
}

static void cma(void)
{
	struct peermem_handle *region = peermem_cma_region(control, 2 * PAGE, 0);
	struct peermem_get_module module;

	CHECK(!peermem_module_info(control, &module, sizeof(module)));
	CHECK(module.out_cma_bytes == (module.out_features & PEERMEM_FEATURE_CMA ? 2 * PAGE : 0));
	CHECK(!region == !module.out_cma_bytes);
	CHECK(!(module.out_lacks & PEERMEM_LACKS_CMA) || SAYS("CONFIG_DMA_CMA"));
	peermem_close(region);
}

static void copies_and_force(void)
{
	struct peermem_revocation left;
	struct peermem_handle *region;
	struct peermem_info info;
	char found[6];
	int pinned;

	CHECK(region = peermem_host_region(control, PAGE, 0));
	CHECK(!peermem_write(region, PAGE - 5, "last", 5));
	CHECK(!peermem_read(region, PAGE - 6, found, 6) && !memcmp(found, "\0last", 6));
	CHECK(peermem_read(region, PAGE - 5, found, 6) == -1 && errno == ERANGE);
	CHECK(peermem_read(region, 0, found, PEERMEM_TO_END) == -1 && errno == EINVAL);
	CHECK(peermem_write(region, 0, NULL, 1) == -1 && errno == EINVAL);

	CHECK(!peermem_handle_info(region, &info, sizeof(info)));
	CHECK(!peermem_publish_pinnable(region, "pinned", 0, 0, 0600));
	CHECK((pinned = peermem_export_dmabuf(region, PEERMEM_EXPORT_PINNED)) >= 0);
	CHECK(peermem_revoke_handle(region) == -1 && errno == EBUSY && SAYS("--force"));
	CHECK(peermem_force_revoke_handle(region, &left, sizeof(left)) == PEERMEM_STATE_REVOKING);
	CHECK(left.pinned == 1 && left.mappings == 0 && !peermem_wait(region, 0));
	CHECK(peermem_read(region, 0, found, 1) == -1 && errno == EKEYREVOKED);
	CHECK(peermem_write(region, 0, found, 1) == -1 && errno == EKEYREVOKED);
	CHECK(peermem_force_unpublish_name(control, "pinned", NULL, 0) == PEERMEM_STATE_REVOKING);
	close(pinned);
	CHECK(peermem_wait(region, -1) == PEERMEM_REASON_REQUESTED);
	CHECK(peermem_force_revoke_id(control, info.out_id, &left, sizeof(left)) ==
	      PEERMEM_STATE_REVOKED);
	CHECK(left.pinned == 0);
	peermem_close(region);
}

static void cache(struct peermem_mapping *mapping)
{
	char *start = peermem_mapping_address(mapping);
	struct peermem_mr_cache_stats stats;
	struct peermem_cached_mr *miss, *hit;
	struct peermem_mr_cache *mrs;

	CHECK(mrs = peermem_mr_cache_create(peer.pd, 4));
	CHECK(!peermem_mr_cache_get(mrs, start, 32, WRITABLE) && errno == ENOENT);
	CHECK(!peermem_mr_cache_add(mrs, mapping));
	CHECK(miss = peermem_mr_cache_get(mrs, start, 32, WRITABLE));
	CHECK(hit = peermem_mr_cache_get(mrs, start, 32, WRITABLE));
	peermem_cached_mr_put(miss);
	CHECK(!peermem_mr_cache_get_stats(mrs, &stats, sizeof(stats)) && stats.misses == 1);
	CHECK(!peermem_mr_cache_remove(mrs, mapping));
	peermem_mr_cache_destroy(mrs);
	check_write("cached", start, peermem_cached_mr_verbs(hit)->rkey);
	CHECK(peermem_cached_mr_is_live(hit) == 1);
	CHECK(!peermem_revoke_handle(peermem_mapping_handle(mapping)));
	CHECK(peermem_cached_mr_is_live(hit) == 0);
	peermem_cached_mr_put(hit);
}

static void check_completion(uint64_t wr_id)
{
	struct ibv_wc completion;

	while (!ibv_poll_cq(peer.cq, 1, &completion))
		usleep(1000);
	CHECK(completion.status == IBV_WC_SUCCESS && completion.wr_id == wr_id);
}

static void windows(struct peermem_mr *mr, char *start)
{
	struct ibv_send_wr behind = {
		.wr_id = 2,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
	};
	struct ibv_send_wr too_wide = { .opcode = IBV_WR_RDMA_WRITE, .num_sge = 64 }, *bad;
	struct ibv_sge pieces[64] = { 0 };
	struct peermem_window_pool *pool;
	uint64_t wr_id = 1;
	uint32_t rkey;

	CHECK(pool = peermem_window_pool_create(peer.target, mr, 2));
	CHECK(peermem_deregister(mr) == -1 && errno == EBUSY);
	CHECK(!peermem_window_bind(pool, 64, 32, IBV_ACCESS_REMOTE_WRITE, &rkey));
	CHECK(peermem_window_available(pool) == 1);
	CHECK(!peermem_window_post(pool, &wr_id, NULL));
	check_completion(wr_id);
	check_write("window", start + 64, rkey);
	CHECK(!peermem_window_invalidate(pool, rkey));
	CHECK(!peermem_window_post(pool, NULL, &behind));
	check_completion(behind.wr_id);
	CHECK(peermem_window_release(pool, rkey) == -1 && errno == ENOENT);

	too_wide.sg_list = pieces;
	behind.next = &too_wide;
	CHECK(peermem_window_post_send(pool, NULL, &behind, &bad) == -1 && bad == &too_wide);
	CHECK(peermem_window_rejected(pool, &rkey) == 0);
	check_completion(behind.wr_id);
	peermem_window_pool_destroy(pool);
}

/*
 * Soft-RoCE refuses to deregister an MR under a window that no pool knows of.
 * mlx5 ends the window with the MR, and the proof of that ends the connection.
 */
static void deregister_under_a_window(struct peermem_mr *mr, char *start)
{
	struct ibv_send_wr *bad, bind = {
		.wr_id = 3,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = IBV_SEND_SIGNALED,
		.bind_mw.bind_info = { peermem_mr_verbs(mr), (uintptr_t)start, 32,
				       IBV_ACCESS_REMOTE_WRITE },
	};

	CHECK(bind.bind_mw.mw = ibv_alloc_mw(peer.pd, IBV_MW_TYPE_2));
	bind.bind_mw.rkey = ibv_inc_rkey(bind.bind_mw.mw->rkey);
	CHECK(!ibv_post_send(peer.target, &bind, &bad));
	check_completion(bind.wr_id);
	check_write("bound", start, bind.bind_mw.rkey);
	if (!is_soft_roce()) {
		CHECK(!peermem_deregister(mr));
		CHECK(loopback_write(&peer, "late", (uintptr_t)start, bind.bind_mw.rkey) ==
		      IBV_WC_REM_ACCESS_ERR);
		CHECK(!ibv_dealloc_mw(bind.bind_mw.mw));
		loopback_open(&peer);
		return;
	}
	CHECK(peermem_deregister(mr) == -1 && SAYS("windows that are bound"));
	check_write("kept", start, peermem_mr_verbs(mr)->rkey);
	CHECK(!ibv_dealloc_mw(bind.bind_mw.mw));
	CHECK(!peermem_deregister(mr));
}

/* The mapping starts at the second page of the dma-buf. Of our NICs, only mlx5 imports one. */
static void dmabuf_route(struct peermem_mapping *mapping, int dmabuf)
{
	char *start = peermem_mapping_address(mapping);
	struct peermem_mr *mr;

	mr = peermem_register_dmabuf(peer.pd, dmabuf, PAGE, PAGE, (uintptr_t)start, WRITABLE);
	if (is_soft_roce()) {
		CHECK(!mr && SAYS("rxe0"));
		CHECK(!peermem_register(mapping, peer.pd, 0, PAGE, WRITABLE, PEERMEM_ROUTE_DMABUF));
		CHECK(peermem_error_route_errno(PEERMEM_ROUTE_DMABUF) == EOPNOTSUPP);
		CHECK(peermem_error_route_errno(PEERMEM_ROUTE_PEER) == 0);
		return;
	}
	CHECK(mr);
	check_write("imported", start, peermem_mr_verbs(mr)->rkey);
	CHECK(!peermem_deregister(mr));
	CHECK(mr = peermem_register(mapping, peer.pd, 0, PAGE, WRITABLE, PEERMEM_ROUTE_DMABUF));
	CHECK(peermem_mr_route(mr) == PEERMEM_ROUTE_DMABUF);
	check_write("exported", start, peermem_mr_verbs(mr)->rkey);
	CHECK(!peermem_deregister(mr));
}

static void registration(void)
{
	struct peermem_mapping *mapping;
	struct peermem_handle *region;
	struct peermem_mr *mr;
	char *start;
	int dmabuf;

	CHECK(region = peermem_host_region(control, 3 * PAGE, 0));
	CHECK(mapping = peermem_map(region, PAGE, PEERMEM_TO_END));
	CHECK((dmabuf = peermem_export_dmabuf(region, 0)) >= 0);
	peermem_close(region);
	CHECK(peermem_mapping_length(mapping) == 2 * PAGE);
	start = peermem_mapping_address(mapping);
	peermem_fill_device(start + 1, 'x', 3);
	peermem_copy_to_device(start + 2, "y", 1);
	peermem_flush(start);
	CHECK(!memcmp(start, "\0xyx", 5));

	dmabuf_route(mapping, dmabuf);
	close(dmabuf);
	CHECK(mr = peermem_register_pointer(peer.pd, start, PAGE, WRITABLE));
	check_write("pointer", start, peermem_mr_verbs(mr)->rkey);
	CHECK(!peermem_deregister(mr));
	CHECK(mr = peermem_register_pointer_pinned(peer.pd, start, PAGE, WRITABLE));
	check_write("may pin", start, peermem_mr_verbs(mr)->rkey);
	CHECK(!peermem_deregister(mr));

	CHECK(mr = peermem_register(mapping, peer.pd, 0, PAGE, WRITABLE | IBV_ACCESS_MW_BIND, 0));
	CHECK(peermem_mr_route(mr) == PEERMEM_ROUTE_PEER);
	CHECK(peermem_mr_address(mr) == (uintptr_t)start);
	windows(mr, start);
	deregister_under_a_window(mr, start);
	peermem_unmap(mapping);
}

static void device(const char *address)
{
	struct peermem_range range = { 0, PAGE };
	struct peermem_taken_device *taken;
	struct peermem_mapping *adopted;
	struct peermem_handle *region;
	struct peermem_query query;
	struct peermem_bar bar;
	char text[128];
	uint64_t size;
	void *start;

	snprintf(text, sizeof(text), "%s:2", address);
	CHECK(!peermem_parse_bar(text, &bar) && !peermem_bar_size(&bar, &size) && size == 16 << 20);
	CHECK(taken = peermem_take_device(address));
	CHECK(region = peermem_bar_region(control, &bar, &range, 1, 0, PEERMEM_CACHE_UNCACHED));
	CHECK(!peermem_give_back(taken));
	CHECK(peermem_wait(region, 0) == PEERMEM_REASON_DRIVER_UNBOUND);
	peermem_close(region);
	peermem_keep_device(peermem_take_device(address));
	CHECK(!peermem_give_back_address(address));

	snprintf(text, sizeof(text), "/sys/bus/pci/devices/%s/resource2", address);
	start = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, open(text, O_RDWR), 0);
	CHECK(!peermem_query_range(control, start, PAGE, &query, sizeof(query)));
	CHECK(query.out_memory == PEERMEM_MEMORY_BAR && query.out_bar.index == 2);
	CHECK(adopted = peermem_adopt_range(control, start, PAGE, 0));
	CHECK(peermem_read(peermem_mapping_handle(adopted), 0, text, 1) && errno == EOPNOTSUPP);
	cache(adopted);
	peermem_unmap(adopted);
}

static void exports(void)
{
	struct peermem_mapping *mapping;
	struct peermem_handle *region;
	struct peermem_mr_cache *mrs;
	uint64_t offset;
	uint32_t rights;
	char *start;
	int dmabuf;

	CHECK(region = peermem_host_region(control, 3 * PAGE, 0));
	CHECK((dmabuf = peermem_export_dmabuf_range(region, PAGE, PEERMEM_TO_END, 0)) >= 0);
	CHECK(lseek(dmabuf, 0, SEEK_END) == (off_t)(2 * PAGE) && !close(dmabuf));
	CHECK(peermem_export_dmabuf_range(region, PAGE, 3 * PAGE, 0) == -1 && errno == ERANGE);

	CHECK(mapping = peermem_map(region, 0, PEERMEM_TO_END));
	start = peermem_mapping_address(mapping);
	CHECK((dmabuf = peermem_export_pointer(start + PAGE + 5, 1, &offset, &rights)) >= 0);
	CHECK(offset == 5 && rights == (PEERMEM_RIGHT_READ | PEERMEM_RIGHT_WRITE));
	CHECK(lseek(dmabuf, 0, SEEK_END) == (off_t)PAGE && !close(dmabuf));
	CHECK(peermem_export_pointer(&offset, 1, NULL, NULL) == -1 && SAYS("ordinary memory"));

	CHECK(mrs = peermem_mr_cache_create_pinned(peer.pd, 1));
	CHECK(!peermem_mr_cache_add(mrs, mapping));
	peermem_mr_cache_destroy(mrs);
	peermem_unmap(mapping);
	peermem_close(region);
}

static void recovery(const char *address)
{
	struct peermem_handle *old, *fresh;

	CHECK(!peermem_revoke_device(control, address));
	CHECK(peermem_is_withheld(control, address) == 1);
	CHECK(peermem_admit_device(control, address) == 1);
	CHECK(peermem_admit_device(control, address) == 0);

	CHECK(old = peermem_host_region(control, PAGE, 0));
	CHECK(fresh = peermem_host_region(control, PAGE, 0));
	CHECK(!peermem_publish_name(old, "renewed", 0, 0, 0600));
	CHECK(peermem_renew_name(fresh, "renewed", 0) == -1 && errno == EEXIST);
	CHECK(!peermem_revoke_handle(old) && !peermem_renew_name(fresh, "renewed", 0));
	CHECK(!peermem_unpublish_name(control, "renewed"));
	CHECK(peermem_get_state(fresh, NULL) == PEERMEM_STATE_REVOKED);
	peermem_close(fresh);
	peermem_close(old);
}

static void cards(const char *address)
{
	struct peermem_placement placement = { .flags = PEERMEM_PLACEMENT_ON_NODE };
	struct peermem_taken_device *card;
	struct peermem_mapping *ring;
	struct peermem_handle *region;
	struct peermem_holder holder;
	struct peermem_info info;
	struct peermem_run run;
	char *bytes;

	CHECK(region = peermem_ram_region(control, PEERMEM_SOURCE_HOST, PAGE,
					  PEERMEM_CREATE_WILL_SYNC, 0, &placement));
	CHECK(!peermem_handle_info(region, &info, sizeof(info)));
	CHECK(info.out_flags == (PEERMEM_INFO_ON_NODE | PEERMEM_INFO_WILL_SYNC));
	CHECK(ring = peermem_map_ring(region));
	bytes = peermem_mapping_address(ring);
	bytes[PAGE + 1] = 7;
	CHECK(!peermem_sync_for_device(ring, 0, PEERMEM_TO_END) && bytes[1] == 7);
	CHECK(peermem_sync_for_cpu(ring, PAGE, PAGE + 1) == -1 && errno == ERANGE);

	CHECK(peermem_attach_card(region, address, 0, &run, 1) == -1 && SAYS("no driver"));
	CHECK(card = peermem_take_device(address));
	CHECK(peermem_attach_card(region, address, 64, NULL, 0) == 1);
	CHECK(peermem_attach_card(region, address, 64, &run, 1) == 1 && run.length == PAGE);
	CHECK(!peermem_next_holder(control, info.out_id, 0, &holder, sizeof(holder)));
	CHECK(holder.out_hold == PEERMEM_HOLD_CARD && !strcmp((char *)holder.out_device, address));
	CHECK(!peermem_detach_id(control, info.out_id, address));
	CHECK(peermem_detach_card(region, address) == -1 && errno == ENOENT);
	CHECK(!peermem_give_back(card));
	peermem_unmap(ring);
	peermem_close(region);
}

static void recording(const char *path)
{
	int disk = open(path, O_RDWR | O_DIRECT);
	struct peermem_handle *region, *opened;
	char found[6];

	CHECK(!peermem_open_when_live("recorded", 0, 1) && errno == ETIMEDOUT);
	CHECK(region = peermem_host_region(control, 2 * PAGE, 0));
	CHECK(!peermem_publish_name(region, "recorded", 0, 0, 0));
	CHECK(opened = peermem_open_when_live("recorded", PEERMEM_CREATE_READ_ONLY, -1));
	CHECK(!peermem_write(region, 0, "frame", 6));
	CHECK(peermem_transfer_file(opened, PEERMEM_SAVE, 0, PAGE, disk, 512) == (int64_t)PAGE);
	CHECK(peermem_transfer_file(region, PEERMEM_LOAD, PAGE, PEERMEM_TO_END, disk, 512) > 0);
	CHECK(!peermem_read(region, PAGE, found, 6) && !strcmp(found, "frame"));
	CHECK(peermem_transfer_file(region, 0, 0, PAGE, disk, 0) == -1 && SAYS("PEERMEM_SAVE"));
	CHECK(!peermem_unpublish_name(control, "recorded") && !close(disk));
	peermem_close(opened);
	peermem_close(region);
}

static void interrupts(void)
{
	const char *edu = "00:06.0";
	struct peermem_taken_device *card;
	uint64_t count;
	int vector;

	CHECK(card = peermem_take_device(edu));
	CHECK((vector = peermem_card_vector(control, edu, 0, 1)) >= 0);
	CHECK(read(vector, &count, sizeof(count)) == -1 && errno == EAGAIN);
	CHECK(!peermem_give_back(card));
	CHECK(read(vector, &count, sizeof(count)) == -1 && errno == EKEYREVOKED && !close(vector));
}

int main(int argc, char **argv)
{
	CHECK(argc == 3 && peermem_is_loaded() == 1 && peermem_memlock_left() == UINT64_MAX);
	CHECK(peermem_version() == PEERMEM_VERSION);
	CHECK(control = peermem_control_open());
	loopback_open(&peer);
	errors();
	exports();
	recovery(argv[1]);
	handles();
	cma();
	copies_and_force();
	registration();
	device(argv[1]);
	cards(argv[1]);
	recording(argv[2]);
	interrupts();
	peermem_control_close(control);
	return 0;
}
