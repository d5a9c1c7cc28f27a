// SPDX-License-Identifier: GPL-2.0
/*
 * Holds up the first memcpy_toio() after it is loaded, so that a test can
 * revoke memory while soft-RoCE is in the middle of an access to it.
 */

#include <linux/ftrace.h>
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

static void hold_first_copy(void)
{
	ktime_t end = ktime_add_ms(ktime_get(), PATIENCE_MS);

	if (atomic_fetch_inc(&copies))
		return;

	WRITE_ONCE(holding, true);
	while (!READ_ONCE(release_after_ms) && ktime_before(ktime_get(), end))
		cpu_relax();
	end = ktime_add_ms(ktime_get(), READ_ONCE(release_after_ms));
	while (ktime_before(ktime_get(), end))
		cpu_relax();
	WRITE_ONCE(holding, false);
}

#ifdef CONFIG_ARM64
/* A kprobe would mask interrupts, and the test may be asleep on the same CPU. */
static void on_copy(unsigned long ip, unsigned long parent_ip,
		    struct ftrace_ops *ops, struct ftrace_regs *regs)
{
	hold_first_copy();
}

static struct ftrace_ops tracer = { .func = on_copy };

static int __init slow_copy_init(void)
{
	char name[] = "__memcpy_toio";

	return ftrace_set_filter(&tracer, name, strlen(name), 1) ?:
	       register_ftrace_function(&tracer);
}

static void __exit slow_copy_exit(void)
{
	unregister_ftrace_function(&tracer);
	ftrace_free_filter(&tracer);
}
#else
static int on_copy(struct kprobe *probe, struct pt_regs *regs)
{
	hold_first_copy();
	return 0;
}

static struct kprobe probe = {
	.symbol_name = "memcpy_toio",
	.pre_handler = on_copy,
};

static int __init slow_copy_init(void)
{
	return register_kprobe(&probe);
}

static void __exit slow_copy_exit(void)
{
	unregister_kprobe(&probe);
}
#endif

module_init(slow_copy_init);
module_exit(slow_copy_exit);

MODULE_DESCRIPTION("Holds up one copy to I/O memory");
MODULE_LICENSE("GPL");
