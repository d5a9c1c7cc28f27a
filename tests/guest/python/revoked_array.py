# SPDX-License-Identifier: MIT OR Apache-2.0
"""Reads a published region as an array, before and after revoking it. The last read is fatal.

Usage: revoked_array.py NAME
"""

import errno
import os
import subprocess
import sys

import numpy


def main(name: str) -> None:
    path = f"/dev/peermem-{name}"
    node = os.open(path, os.O_RDONLY)
    array = numpy.memmap(path, dtype=numpy.uint8, mode="r")

    def report_copy() -> None:
        try:
            data = os.pread(node, array.nbytes, 0)
            if len(data) != array.nbytes:
                raise OSError(errno.EKEYREVOKED, "the copy was cut short")
            copy = numpy.frombuffer(data, dtype=array.dtype)
            print("copy", copy.sum(), flush=True)
        except OSError as error:
            print("copy", errno.errorcode[error.errno or 0], flush=True)

    report_copy()
    print("array", array.sum(), flush=True)
    subprocess.run(["peermem", "revoke", name], check=True, stdout=subprocess.DEVNULL)
    report_copy()
    print("array", array.sum(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
