# SPDX-License-Identifier: MIT OR Apache-2.0
"""Runs rdma-core's DmaBuf tests, with peermem regions in the place of a GPU's buffers."""

import ctypes
import mmap
import os
import unittest

from args_parser import parser
from pyverbs.mr import DmaBufMR
from tests import test_mr

library = ctypes.CDLL("libpeermem.so.1")
library.peermem_control_open.restype = ctypes.c_void_p
library.peermem_cma_region.restype = ctypes.c_void_p
control = ctypes.c_void_p(library.peermem_control_open())


class Exported(int):
    """A descriptor, with the attributes by which pyverbs maps a GPU's buffer."""

    drm_fd = property(int)
    map_offset = 0

    def __new__(cls, length):
        pages = ctypes.c_uint64(-(-length // mmap.PAGESIZE) * mmap.PAGESIZE)
        region = ctypes.c_void_p(library.peermem_cma_region(control, pages, 0))
        descriptor = library.peermem_export_dmabuf(region, 0)
        library.peermem_close(region)
        assert descriptor >= 0
        return super().__new__(cls, descriptor)

    def __del__(self):
        os.close(self)


def region_mr(pd, length, access, offset=0, gpu=0, gtt=0):
    return DmaBufMR(pd, length, access, dmabuf=Exported(length + offset), offset=offset)


test_mr.DmaBufMR = region_mr
test_mr.check_dmabuf_support = lambda gpu=0: None
parser.parse_args()
unittest.main(module=test_mr, argv=["", "-v", "DmaBufMRTest", "DmaBufTestCase"])
