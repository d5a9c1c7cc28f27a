// SPDX-License-Identifier: GPL-2.0
/* The calling task. */
#include <linux/cred.h>
#include <linux/ktime.h>
#include <linux/pid_namespace.h>
#include <linux/sched/signal.h>
#include <linux/security.h>
#include <linux/workqueue.h>

#include "shim.h"

void shim_cond_resched(void)
{
	cond_resched();
}

bool shim_fatal_signal_pending(void)
{
	return fatal_signal_pending(current);
}

bool shim_signal_pending(void)
{
	return signal_pending(current);
}

static_assert(sizeof(sigset_t) == sizeof(u64));

u64 shim_block_signals(void)
{
	sigset_t all, before;

	siginitsetinv(&all, sigmask(SIGKILL));
	sigprocmask(SIG_BLOCK, &all, &before);
	return before.sig[0];
}

void shim_restore_signals(u64 blocked)
{
	sigset_t before = { .sig = { blocked } };

	sigprocmask(SIG_SETMASK, &before, NULL);
}

u64 shim_process_start_time(void)
{
	return current->group_leader->start_time;
}

void shim_current_comm(char *comm)
{
	strscpy_pad(comm, current->comm, TASK_COMM_LEN);
}

bool shim_in_initial_pid_ns(void)
{
	return task_active_pid_ns(current) == &init_pid_ns;
}

bool shim_capable_noaudit(int capability)
{
	return ns_capable_noaudit(&init_user_ns, capability);
}

u32 shim_make_kuid(u32 uid)
{
	return __kuid_val(make_kuid(current_user_ns(), uid));
}

u32 shim_make_kgid(u32 gid)
{
	return __kgid_val(make_kgid(current_user_ns(), gid));
}

bool shim_pci_locked_down(void)
{
	return security_locked_down(LOCKDOWN_PCI_ACCESS);
}

u64 shim_real_time_ns(void)
{
	return ktime_get_real_ns();
}

void shim_init_work(struct work_struct *work, void (*run)(struct work_struct *work))
{
	INIT_WORK(work, run);
}

/* Each use of the macro makes a lockdep class. */
void shim_init_static_work(struct work_struct *work, void (*run)(struct work_struct *work))
{
	INIT_WORK(work, run);
}

void shim_queue_long_work(struct work_struct *work)
{
	queue_work(system_long_wq, work);
}

void shim_cancel_work(struct work_struct *work)
{
	cancel_work_sync(work);
}
