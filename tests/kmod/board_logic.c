// SPDX-License-Identifier: GPL-2.0
/*
 * A platform device with one range of memory, as the device tree makes for the
 * logic of an FPGA beside the CPU. Its driver may claim the range.
 */

#include <linux/ioport.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/sizes.h>

static unsigned long address;
module_param(address, ulong, 0);
static bool claimed;
module_param(claimed, bool, 0);

static struct platform_device *logic;

static int __init board_logic_init(void)
{
	struct resource memory = DEFINE_RES_MEM(address, SZ_1M);

	logic = platform_device_register_simple(KBUILD_MODNAME, PLATFORM_DEVID_NONE, &memory, 1);
	if (IS_ERR(logic))
		return PTR_ERR(logic);

	if (claimed && !request_mem_region(address, SZ_1M, KBUILD_MODNAME)) {
		platform_device_unregister(logic);
		return -EBUSY;
	}
	return 0;
}
module_init(board_logic_init);

static void __exit board_logic_exit(void)
{
	if (claimed)
		release_mem_region(address, SZ_1M);
	platform_device_unregister(logic);
}
module_exit(board_logic_exit);

MODULE_DESCRIPTION("A platform device with memory, for peermem's tests");
MODULE_LICENSE("GPL");
