"""`pytest bench`: the trials of `python -m bench op` under pytest-benchmark, grouped by workload and pass."""

from functools import lru_cache

import pytest

from bench import measure, records
from bench.op import workloads
from bench.op.contenders import CONTENDERS
from bench.op.trial import PASSES, validate
from dgl_textssl.errors import TextSSLError

DEVICE = measure.default_device()


@lru_cache(maxsize=1)
def load(workload):
    return workloads.WORKLOADS[workload](DEVICE)


@pytest.mark.benchmark(min_rounds=measure.SLOW_CALLS, max_time=0.4)
@pytest.mark.parametrize("which", PASSES)
@pytest.mark.parametrize("name", CONTENDERS)
@pytest.mark.parametrize("workload", workloads.names_for(DEVICE))
def test_select_edges(benchmark, workload, name, which):
    try:
        contender = CONTENDERS[name](load(workload))
        validate(contender)
    except TextSSLError as error:
        pytest.skip(str(error))

    def run():
        PASSES[which](contender)
        measure.finish(DEVICE)

    run()
    benchmark.group = f"{workload}, {which}, on {records.hardware(DEVICE)}"
    benchmark(run)
