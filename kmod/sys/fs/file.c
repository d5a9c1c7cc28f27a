// SPDX-License-Identifier: GPL-2.0
/* Files and nodes. */
#include <linux/anon_inodes.h>
#include <linux/cdev.h>
#include <linux/fs.h>
#include <linux/mount.h>
#include <linux/platform_device.h>
#include <linux/poll.h>
#include <linux/pseudo_fs.h>

#include "shim.h"

void shim_init_waitqueue(struct wait_queue_head *queue)
{
	init_waitqueue_head(queue);
}

void shim_wake_up_all(struct wait_queue_head *queue)
{
	wake_up_all(queue);
}

int shim_wait_event(struct wait_queue_head *queue, bool (*holds)(const void *), const void *data)
{
	return wait_event_interruptible(*queue, holds(data));
}

void shim_poll_wait(struct file *file, struct wait_queue_head *queue,
		    struct poll_table_struct *table)
{
	poll_wait(file, queue, table);
}

u32 shim_inode_minor(const struct inode *inode)
{
	return iminor(inode);
}

struct device *shim_find_platform_device(const char *name)
{
	return bus_find_device_by_name(&platform_bus_type, NULL, name);
}

struct device *shim_add_platform_device(const char *name, const void *data, size_t size)
{
	struct platform_device *pdev;

	pdev = platform_device_register_data(NULL, name, PLATFORM_DEVID_NONE, data, size);
	return IS_ERR(pdev) ? ERR_CAST(pdev) : &pdev->dev;
}

void shim_file_allow_positions(struct file *file)
{
	file->f_mode |= FMODE_PREAD | FMODE_PWRITE;
}

u64 shim_file_magic(const struct file *file)
{
	return file_inode(file)->i_sb->s_magic;
}

u64 shim_file_size(const struct file *file)
{
	return i_size_read(file_inode(file));
}

const char *shim_file_cdev_name(const struct file *file)
{
	struct inode *inode = file_inode(file);

	return S_ISCHR(inode->i_mode) && inode->i_cdev ? kobject_name(&inode->i_cdev->kobj) : NULL;
}

u32 shim_file_node(const struct file *file)
{
	return S_ISCHR(file_inode(file)->i_mode) ? file_inode(file)->i_rdev : 0;
}

bool shim_file_is_unlinked(const struct file *file)
{
	return !file_inode(file)->i_nlink;
}

const char *shim_file_system_name(const struct file *file)
{
	return file_inode(file)->i_sb->s_type->name;
}

struct module *shim_file_owner(const struct file *file)
{
	return file->f_op->owner;
}

struct file *shim_anon_file(const struct file_operations *ops, void *data, int flags)
{
	return anon_inode_getfile("[peermem]", ops, data, flags);
}

bool shim_init_pseudo(struct fs_context *context, unsigned long magic)
{
	return init_pseudo(context, magic);
}

struct inode *shim_alloc_inode(struct vfsmount *mount)
{
	return alloc_anon_inode(mount->mnt_sb);
}
