// SPDX-License-Identifier: MIT OR Apache-2.0
/* Prints the header's release, and fails if the library has another. */

#include <peermem.h>
#include <stdio.h>

#if PEERMEM_VERSION_OF(0, 1, 1) > PEERMEM_VERSION || PEERMEM_VERSION_OF(1, 0, 0) != 0x10000
#error "the preprocessor cannot compare releases"
#endif

int main(void)
{
	printf("%d.%d.%d\n", PEERMEM_VERSION_MAJOR, PEERMEM_VERSION_MINOR, PEERMEM_VERSION_PATCH);
	return peermem_version() != PEERMEM_VERSION;
}
