// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Rank 0 sends from a mapping of one file, and rank 1 receives into a mapping
 * of another. It knows nothing of peermem. Usage: mpi_copy SOURCE TARGET
 */
#include <mpi.h>

#include "map_file.h"

/* MPI ends the job if one of its calls fails. */
int main(int argc, char **argv)
{
	size_t length = 0;
	void *buffer;
	int rank;

	MPI_Init(&argc, &argv);
	if (argc != 3)
		errx(2, "usage: mpi_copy SOURCE TARGET");
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (rank == 0) {
		buffer = map_file(argv[1], &length, MAP_SHARED);
		MPI_Send(&length, sizeof(length), MPI_BYTE, 1, 0, MPI_COMM_WORLD);
		MPI_Send(buffer, length, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
	} else if (rank == 1) {
		MPI_Recv(&length, sizeof(length), MPI_BYTE, 0, 0, MPI_COMM_WORLD,
			 MPI_STATUS_IGNORE);
		buffer = map_file(argv[2], &length, MAP_SHARED);
		MPI_Recv(buffer, length, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
	return MPI_Finalize();
}
