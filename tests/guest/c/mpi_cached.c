// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Linked with the example mpi_copy, this sends each message twice. In between,
 * the receiver calls mprotect on its mapping, and clears what it got.
 */
#include <err.h>
#include <mpi.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int MPI_Send(const void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm world)
{
	PMPI_Send(buffer, count, type, to, tag, world);
	return PMPI_Send(buffer, count, type, to, tag, world);
}

int MPI_Recv(void *buffer, int count, MPI_Datatype type, int from, int tag, MPI_Comm world,
	     MPI_Status *status)
{
	PMPI_Recv(buffer, count, type, from, tag, world, status);
	/* The short message is a length on the stack. */
	if (count >= getpagesize() &&
	    (mprotect(buffer, count, PROT_READ) || mprotect(buffer, count, PROT_READ | PROT_WRITE)))
		err(2, "mprotect");
	memset(buffer, 0, count);
	return PMPI_Recv(buffer, count, type, from, tag, world, status);
}
