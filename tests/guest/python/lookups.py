# SPDX-License-Identifier: MIT OR Apache-2.0
"""Under `peermem run`, dlsym and dlvsym answer a program without libibverbs as they always do."""

import ctypes
import platform

libc = ctypes.CDLL(None)
libc.dlsym.restype = libc.dlvsym.restype = ctypes.c_void_p
libc.dlerror.restype = ctypes.c_char_p
DEFAULT = ctypes.c_void_p(0)
OLDEST = {"x86_64": b"GLIBC_2.2.5", "aarch64": b"GLIBC_2.17"}[platform.machine()]

assert ctypes.CDLL("libm.so.6").ilogb(ctypes.c_double(8)) == 3
assert libc.dlvsym(DEFAULT, b"getpid", OLDEST) == libc.dlsym(DEFAULT, b"getpid") is not None
for name in b"nothing", b"ibv_reg_mr", b"ibv_reg_mr_ex":
    assert libc.dlsym(DEFAULT, name) is None, name
    assert name in libc.dlerror()
