"""The search that joins nests into groups."""

from adjoin.ir import index
from adjoin.ir.dtypes import FLOAT32, FLOAT64
from adjoin.ir.expr import Var
from adjoin.loops.tree import Block, Buffer
from adjoin.schedule.nests.cluster import cluster_nests
from adjoin.schedule.nests.nest import Nest


def test_a_cluster_that_has_joined_another_is_not_joined_again():
    four, i = index.of(4), Var("i", index.of(4))
    wide, narrow = Buffer("wide", (four,), FLOAT64, 0), Buffer("narrow", (four,), FLOAT32, 1)

    def copying(*sources):
        return Nest((i,), tuple(Block((Buffer("copy", (four,), x.dtype),), (i,), (x(i),)) for x in sources))

    # In the second round `c` takes `b` along to `a`, with which it shares more. Its next candidate is that of `b`.
    a, b, c = nests = [copying(wide), copying(narrow), copying(wide, narrow)]
    assert cluster_nests(nests, lambda earlier, own: earlier == [b], lambda earlier, own: True) == [[a, b, c]]
