/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* The firmware's interface, with the little that it needs of the kernel's other headers. */
#define u8 unsigned char
#define BIT(n) (1UL << (n))
#define BIT_ULL(n) (1ULL << (n))
#define DECLARE_FLEX_ARRAY(type, name) type name[0]

#include <mlx5_ifc.h>
