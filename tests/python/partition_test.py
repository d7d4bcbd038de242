"""The partitioner beside XLA's, each on eight CPU devices."""

import json
from collections import Counter
from pathlib import Path

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"

COUNT = f"""
    import json, math, re, sys
    from unittest import mock
    sys.path.append({str(BENCHMARKS)!r})
    import sharded_steps

    def arrays(text, op):
        results = re.findall(rf"= (.*?) {{op}}(?:-start)?\\(", text)
        shapes = [shape for result in results for shape in re.findall(r"\\[([\\d,]*)]", result)]
        return [math.prod(map(int, re.findall(r"\\d+", shape))) for shape in shapes]

    def collectives(platform, way):
        with mock.patch.object(jax, "devices", return_value=jax.devices(platform)):
            text = sharded_steps.compile_step(way, 8, 32)[0].as_text()
        return {{op: arrays(text, op) for op in ("all-gather", "all-reduce", "all-to-all", "collective-permute")}}

    sharded_steps.LAYERS = 1
    print(json.dumps({{way: [collectives(p, way) for p in ("tensord", "cpu")] for way in sharded_steps.WAYS}}))
"""


def test_a_transformer_gathers_nothing_that_xla_does_not(python):
    quick = "--xla_backend_optimization_level=0"
    ways = json.loads(python(COUNT, TENSORD_CPU_DEVICES="8", JAX_NUM_CPU_DEVICES="8", XLA_FLAGS=quick))
    assert ways["full"][0]["all-gather"] and not ways["data"][0]["all-gather"]
    for way, (ours, theirs) in ways.items():
        assert not Counter(ours["all-gather"]) - Counter(theirs["all-gather"]), way
        assert ours["all-reduce"], way
        for op in ours:
            assert sum(ours[op]) <= sum(theirs[op]), (way, op)
