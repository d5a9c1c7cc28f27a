// SPDX-License-Identifier: GPL-2.0
/* The module, and its parameters. */
#include <linux/module.h>

#include "shim.h"

static bool adopt_bars = true;
module_param(adopt_bars, bool, 0644);
MODULE_PARM_DESC(adopt_bars, "Adopt BAR mappings during ibv_reg_mr (default: on)");

static bool adopt_ram;
module_param(adopt_ram, bool, 0644);
MODULE_PARM_DESC(adopt_ram, "Adopt other driver mappings during ibv_reg_mr (default: off)");

static bool claimed_bars;
module_param(claimed_bars, bool, 0644);
MODULE_PARM_DESC(claimed_bars, "Allow regions in a BAR that a driver has claimed (default: off)");

static bool iommu_revoke;
module_param(iommu_revoke, bool, 0644);
MODULE_PARM_DESC(iommu_revoke, "Let the IOMMU enforce what a dma-buf importer cannot (default: off)");

static bool trust_p2p;
module_param(trust_p2p, bool, 0644);
MODULE_PARM_DESC(trust_p2p, "Let a NIC reach a BAR over a path that nobody vouches for (default: off)");

static bool trust_rereg;
module_param(trust_rereg, bool, 0644);
MODULE_PARM_DESC(trust_rereg, "Give out read-only memory that a rereg could make writable (default: off)");

static unsigned int cma_quota_mib = 1024;
module_param(cma_quota_mib, uint, 0644);
MODULE_PARM_DESC(cma_quota_mib, "MiB of CMA for each user (default: 1024)");

static unsigned int cma_share_percent = 50;
module_param(cma_share_percent, uint, 0644);
MODULE_PARM_DESC(cma_share_percent, "Share of CMA for all without CAP_SYS_ADMIN together (default: 50)");

static unsigned int host_share_percent = 25;
module_param(host_share_percent, uint, 0644);
MODULE_PARM_DESC(host_share_percent, "Share of RAM for all without CAP_SYS_ADMIN together (default: 25)");

static unsigned int host_quota_mib = 4096;
module_param(host_quota_mib, uint, 0644);
MODULE_PARM_DESC(host_quota_mib, "MiB of host regions for each user (default: 4096)");

static unsigned int max_regions = 65536;
module_param(max_regions, uint, 0644);
MODULE_PARM_DESC(max_regions, "Regions and adopted ranges for each user (default: 65536)");

bool shim_adopt_bars(void)
{
	return READ_ONCE(adopt_bars);
}

bool shim_adopt_ram(void)
{
	return READ_ONCE(adopt_ram);
}

bool shim_claimed_bars(void)
{
	return READ_ONCE(claimed_bars);
}

u32 shim_cma_quota_mib(void)
{
	return READ_ONCE(cma_quota_mib);
}

u32 shim_cma_share_percent(void)
{
	return READ_ONCE(cma_share_percent);
}

u32 shim_host_share_percent(void)
{
	return READ_ONCE(host_share_percent);
}

u32 shim_host_quota_mib(void)
{
	return READ_ONCE(host_quota_mib);
}

bool shim_iommu_revoke(void)
{
	return READ_ONCE(iommu_revoke);
}

u32 shim_max_regions(void)
{
	return READ_ONCE(max_regions);
}

bool shim_module_get(void)
{
	return try_module_get(THIS_MODULE);
}

const char *shim_module_name(const struct module *module)
{
	return module->name;
}

void shim_module_put(void)
{
	module_put(THIS_MODULE);
}

bool shim_trust_p2p(void)
{
	return READ_ONCE(trust_p2p);
}

bool shim_trust_rereg(void)
{
	return READ_ONCE(trust_rereg);
}

void shim_uevent(const char *event, const char *name, u64 id, u32 reason)
{
	char lines[4][96];
	char *environment[5] = { lines[0], lines[1], lines[2], lines[3], NULL };

	snprintf(lines[0], sizeof(*lines), "PEERMEM_EVENT=%s", event);
	snprintf(lines[1], sizeof(*lines), "PEERMEM_NAME=%s", name);
	snprintf(lines[2], sizeof(*lines), "PEERMEM_ID=%llu", id);
	snprintf(lines[3], sizeof(*lines), "PEERMEM_REASON=%u", reason);
	kobject_uevent_env(&THIS_MODULE->mkobj.kobj, KOBJ_CHANGE, environment);
}
