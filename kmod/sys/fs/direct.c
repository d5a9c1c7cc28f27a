// SPDX-License-Identifier: GPL-2.0
/* Direct I/O on someone else's file. */
#include <linux/blkdev.h>
#include <linux/bvec.h>
#include <linux/fs.h>
#include <linux/fsnotify.h>
#include <linux/uio.h>

#include "shim.h"

bool shim_file_is_direct(const struct file *file)
{
	return file->f_flags & O_DIRECT;
}

bool shim_file_is_open_for(const struct file *file, bool writing)
{
	return file->f_mode & (writing ? FMODE_WRITE : FMODE_READ);
}

bool shim_file_is_regular(const struct file *file)
{
	return S_ISREG(file_inode(file)->i_mode);
}

u32 shim_file_block_size(const struct file *file)
{
	return i_blocksize(file_inode(file));
}

/* Zero for anything but a block device. */
u32 shim_file_sector_size(const struct file *file)
{
#ifdef CONFIG_BLOCK
	if (S_ISBLK(file_inode(file)->i_mode))
		return bdev_logical_block_size(I_BDEV(file->f_mapping->host));
#endif
	return 0;
}

/* Zero if the file would go through the page cache, or the kernel cannot tell. */
int shim_file_direct_alignment(const struct file *file)
{
#ifdef STATX_DIOALIGN
	struct kstat stat;

	return vfs_getattr(&file->f_path, &stat, STATX_DIOALIGN, AT_STATX_SYNC_AS_STAT) ?:
	       max(stat.dio_mem_align, stat.dio_offset_align);
#else
	return 0;
#endif
}

/*
 * vfs_iocb_iter_write() waits for a frozen file system on some kernels, and no
 * header tells which. Those that keep rw_verify_area() to themselves do not.
 */
static long write_iter(struct file *file, struct kiocb *iocb, struct iov_iter *iter)
{
	long written;

#ifdef HAVE_RW_VERIFY_AREA
	written = rw_verify_area(WRITE, file, &iocb->ki_pos, iov_iter_count(iter));
	if (written)
		return written;
	file_start_write(file);
	written = file->f_op->write_iter(iocb, iter);
	file_end_write(file);
	if (written > 0)
		fsnotify_modify(file);
#else
	file_start_write(file);
	written = vfs_iocb_iter_write(file, iocb, iter);
	file_end_write(file);
#endif
	return written;
}

long shim_direct_io(struct file *file, bool writes, const struct bio_vec *pieces, u32 count,
		    u64 length, u64 position)
{
	struct iov_iter iter;
	struct kiocb iocb;

	iov_iter_bvec(&iter, writes ? WRITE : READ, pieces, count, length);
	init_sync_kiocb(&iocb, file);
	iocb.ki_pos = position;
	/* Another thread may have cleared O_DIRECT. */
	iocb.ki_flags |= IOCB_DIRECT;
	return writes ? write_iter(file, &iocb, &iter) : vfs_iocb_iter_read(file, &iocb, &iter);
}
