# SPDX-License-Identifier: MIT OR Apache-2.0
"""Registers a published region under `peermem run`, by each call and each way of finding it.

Usage: registrations.py NODE ERRNO, where ERRNO is how the kernel fails to pin a region.
"""

import ctypes
import errno
import mmap
import os
import sys
from ctypes import c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

LENGTH = 2 * mmap.PAGESIZE
LOCAL_WRITE, MW_BIND = 1, 16
PINS = Path("/sys/module/rdma_rxe/parameters/dmabuf_pins")

libc, verbs = ctypes.CDLL(None), ctypes.CDLL("libibverbs.so.1")
for function in libc.dlsym, libc.dlvsym, libc.mmap, verbs.ibv_open_device, verbs.ibv_alloc_pd:
    function.restype = c_void_p
verbs.ibv_get_device_list.restype = ctypes.POINTER(c_void_p)
context = verbs.ibv_open_device(c_void_p(verbs.ibv_get_device_list(None)[0]))
domain = verbs.ibv_alloc_pd(c_void_p(context))
handle = c_void_p(verbs._handle)


def mapping(protection):
    node = os.open(sys.argv[1], os.O_RDWR)
    address = libc.mmap(None, LENGTH, protection, mmap.MAP_SHARED, node, 0)
    os.close(node)
    return address


def descriptors():
    """What is open, but for the one control device that the library keeps."""
    files = [os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd")]
    assert files.count("/dev/peermem") <= 1
    return [file for file in files if file != "/dev/peermem"]


def register(function, address, access=LOCAL_WRITE, iova=()):
    """Returns zero, or the errno."""
    types = [c_void_p, c_void_p, c_size_t] + [c_uint64] * len(iova) + [c_int]
    call = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), *types, use_errno=True)(function)
    before = descriptors()
    mr = call(domain, address, LENGTH - 100, *iova, access)
    code = ctypes.get_errno()
    assert descriptors() == before
    if not mr:
        return code
    assert mr[2] == address, "ibv_mr.addr is not the pointer"
    return verbs.ibv_dereg_mr(mr)


region = mapping(mmap.PROT_READ | mmap.PROT_WRITE)
for name, version, iova in [
    (b"ibv_reg_mr", b"IBVERBS_1.1", []),
    (b"ibv_reg_mr_iova", b"IBVERBS_1.7", [100]),
    (b"ibv_reg_mr_iova2", b"IBVERBS_1.8", [mmap.PAGESIZE + 100]),
]:
    ways = libc.dlsym(handle, name), libc.dlvsym(handle, name, version), libc.dlsym(None, name)
    for function in ways:
        assert register(function, region + 100, iova=iova) == 0, name

reg_mr = libc.dlsym(handle, b"ibv_reg_mr")
assert libc.dlvsym(handle, b"ibv_reg_mr", b"IBVERBS_1.0") not in (None, reg_mr)
ordinary = ctypes.create_string_buffer(LENGTH)
assert register(reg_mr, ctypes.addressof(ordinary)) == 0
assert register(reg_mr, mapping(mmap.PROT_READ)) == errno.EFAULT
assert register(reg_mr, region, LOCAL_WRITE | MW_BIND) == int(sys.argv[2])
assert register(reg_mr, 1 << 40) == errno.EFAULT
if PINS.exists():
    PINS.write_text("Y")
    try:
        assert register(reg_mr, region) == int(sys.argv[2])
    finally:
        PINS.write_text("N")
