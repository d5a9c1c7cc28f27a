// SPDX-License-Identifier: GPL-2.0
/*
 * Holds up the first memcpy_toio() after it is loaded, so that a test can
 * revoke memory while soft-RoCE is in the middle of an access to it.
 */

#include <linux/kprobes.h>
#include <linux/ktime.h>
#include <linux/module.h>

#define PATIENCE_MS 20000

static bool holding;
module_param(holding, bool, 0444);
MODULE_PARM_DESC(holding, "Whether a copy is being held up");

static unsigned int release_after_ms;
module_param(release_after_ms, uint, 0644);
MODULE_PARM_DESC(release_after_ms, "Lets the copy go on, this long after it is set");

static atomic_t copies;

static int hold_first_copy(struct kprobe *probe, struct pt_regs *regs)
{
	ktime_t end = ktime_add_ms(ktime_get(), PATIENCE_MS);

	if (atomic_fetch_inc(&copies))
		return 0;

	WRITE_ONCE(holding, true);
	while (!READ_ONCE(release_after_ms) && ktime_before(ktime_get(), end))
		cpu_relax();
	end = ktime_add_ms(ktime_get(), READ_ONCE(release_after_ms));
	while (ktime_before(ktime_get(), end))
		cpu_relax();
	WRITE_ONCE(holding, false);
	return 0;
}

static struct kprobe probe = {
	.symbol_name = "memcpy_toio",
	.pre_handler = hold_first_copy,
};

static int __init slow_copy_init(void)
{
	return register_kprobe(&probe);
}
module_init(slow_copy_init);

static void __exit slow_copy_exit(void)
{
	unregister_kprobe(&probe);
}
module_exit(slow_copy_exit);

MODULE_DESCRIPTION("Holds up one copy to I/O memory");
MODULE_LICENSE("GPL");
