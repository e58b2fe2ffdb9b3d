"""Ten layers of real models that the yardstick lacks, with awkward sizes and other layouts, each with its gradient.

    python -m benchmarks.models.compare [WORKLOAD or GROUP ...] [--with NAME ...] [--rounds N] [--json FILE]

The yardstick's own code checks every answer against float64 and times the contenders. It takes the `with_` modules
from the folder that a case is from. A ratio above 1 means faster than the fastest peer.
"""

from benchmarks.models import cases
from benchmarks.yardstick import run

if __name__ == "__main__":
    run.__doc__, run.MODULE = __doc__, __spec__.name  # its workers must start here too
    run.CASES, run.BY_NAME = cases.CASES, cases.BY_NAME
    for name in run.ONLY_ON:
        del run.CONTENDERS[name]
    run.main()
