# SPDX-License-Identifier: MIT OR Apache-2.0
"""Writes a file's bytes to the start of a numpy.memmap of another, by RDMA in loopback.

It knows nothing of peermem. Usage: pyverbs_write.py NIC GID-INDEX SOURCE TARGET
"""

import sys
from pathlib import Path

import numpy
from pyverbs import enums
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

ACCESS: int = enums.IBV_ACCESS_LOCAL_WRITE | enums.IBV_ACCESS_REMOTE_WRITE
PORT: int = 1


def connect_to_itself(context: Context, domain: PD, queue: CQ, gid_index: int) -> QP:
    pair = QP(domain, QPInitAttr(enums.IBV_QPT_RC, scq=queue, rcq=queue, cap=QPCap()))
    route = GlobalRoute(dgid=context.query_gid(PORT, gid_index), sgid_index=gid_index)
    attributes = QPAttr(port_num=PORT)
    lid = context.query_port(PORT).lid
    attributes.ah_attr = AHAttr(dlid=lid, gr=route, is_global=1, port_num=PORT)
    attributes.dest_qp_num = pair.qp_num
    attributes.qp_access_flags = ACCESS
    pair.to_rts(attributes)
    return pair


def main(nic: str, gid_index: str, source_path: str, target_path: str) -> None:
    data = Path(source_path).read_bytes()
    array = numpy.memmap(target_path, dtype=numpy.uint8, mode="r+", shape=len(data))
    address = array.ctypes.data

    with Context(name=nic) as context:
        domain, queue = PD(context), CQ(context, 1)
        target = MR(domain, array.nbytes, ACCESS, address=address)
        source = MR(domain, len(data), ACCESS)
        source.write(data, len(data))
        pair = connect_to_itself(context, domain, queue, int(gid_index))

        request = SendWR(
            opcode=enums.IBV_WR_RDMA_WRITE,
            num_sge=1,
            sg=[SGE(source.buf, len(data), source.lkey)],
        )
        request.set_wr_rdma(target.rkey, address)
        pair.post_send(request)
        while not (completions := queue.poll()[1]):
            pass
        if completions[0].status != enums.IBV_WC_SUCCESS:
            sys.exit(f"the write failed with status {completions[0].status}")
    if not numpy.array_equal(array, numpy.frombuffer(data, dtype=numpy.uint8)):
        sys.exit("the array does not show what was written")


if __name__ == "__main__":
    main(*sys.argv[1:])
