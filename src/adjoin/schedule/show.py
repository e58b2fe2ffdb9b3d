"""The planner's levels, each with its printer and its verifier."""

from __future__ import annotations

from collections.abc import Sequence

from adjoin.dumps import Level
from adjoin.ir.show import show_graph
from adjoin.ir.verify import verify_graph
from adjoin.schedule.kernels.explain import explain_plan
from adjoin.schedule.kernels.plan import Plan
from adjoin.schedule.nests import show, verify
from adjoin.schedule.nests.group import Group
from adjoin.schedule.nests.nest import Nest
from adjoin.schedule.request import Request

GRAPH = Level[Request]("graph", lambda request: show_graph(request.outputs), lambda r: verify_graph(r.outputs))
NESTS = Level[Sequence[Nest]]("nests", show.show_nests, verify.verify_nests)
GROUPS = Level[Sequence[Group]]("groups", show.show_groups, verify.verify_groups)
PLAN = Level[Plan]("plan", explain_plan)
