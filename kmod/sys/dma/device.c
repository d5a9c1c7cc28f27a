// SPDX-License-Identifier: GPL-2.0
/* Devices of any bus, and the machine's sleep. */
#include <linux/device.h>
#include <linux/suspend.h>

#include "shim.h"

const unsigned long shim_pm_suspend_prepare = PM_SUSPEND_PREPARE;
const unsigned long shim_pm_hibernation_prepare = PM_HIBERNATION_PREPARE;
const unsigned long shim_pm_restore_prepare = PM_RESTORE_PREPARE;

int shim_device_lock_killable(struct device *dev)
{
	return mutex_lock_killable(&dev->mutex);
}

bool shim_device_trylock(struct device *dev)
{
	return device_trylock(dev);
}

void shim_device_unlock(struct device *dev)
{
	device_unlock(dev);
}

struct device *shim_next_on_bus(void *bus, struct device *previous)
{
	return bus_find_next_device(bus, previous);
}

int shim_pm_add_notifier(struct notifier_block *notifier)
{
	return register_pm_notifier(notifier);
}

int shim_pm_remove_notifier(struct notifier_block *notifier)
{
	return unregister_pm_notifier(notifier);
}
