/* SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef MAP_FILE_H
#define MAP_FILE_H

#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* Maps *length bytes of a file. If that is zero, it becomes the file's length. */
static void *map_file(const char *path, size_t *length, int flags)
{
	int fd = open(path, O_RDWR);
	void *start;

	if (fd < 0)
		err(1, "%s", path);
	if (!*length)
		*length = lseek(fd, 0, SEEK_END);
	start = mmap(NULL, *length, PROT_READ | PROT_WRITE, flags, fd, 0);
	if (start == MAP_FAILED)
		err(1, "%s", path);
	close(fd);
	return start;
}

#endif
