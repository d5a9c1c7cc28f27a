// SPDX-License-Identifier: GPL-2.0
/* Raises a real kernel warning, so that a test can see the rig catch it. */

#include <linux/module.h>

static int __init warn_on_load_init(void)
{
	WARN(true, "on purpose\n");
	return 0;
}
module_init(warn_on_load_init);

MODULE_DESCRIPTION("Warns when it is loaded");
MODULE_LICENSE("GPL");
