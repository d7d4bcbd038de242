"""How one OpInfo entry is run. opinfo.py is the command."""

import contextlib
import logging
import random
import warnings
from collections import Counter
from functools import partial

import torch
from opinfo_judge import Case, Wrong, judge
from torch.testing._internal import common_methods_invocations as database


def entries(dtype):
    dtype = getattr(torch, dtype)
    return {op.full_name: op for op in database.op_db if dtype in op.supported_dtypes("cpu")}


def _check_case(case, is_dynamic, backend="tensord"):
    try:
        case.copy_views()
    except (RuntimeError, AssertionError):
        return "refused by eager"
    torch._dynamo.reset()
    return judge(case, torch.compile(case.function, backend=backend, fullgraph=True, dynamic=is_dynamic))


def _blame(case, is_dynamic):
    """This only helps to find the cause. The sample has failed either way."""
    try:
        _check_case(case, is_dynamic, "aot_eager")
    except Exception:  # noqa: BLE001
        return " (aot_eager too)"
    return ""


@contextlib.contextmanager
def _unseeded():
    """OpInfo wraps random ops to seed them and to restore the generator, which no compiler can trace."""
    original = database.wrapper_set_seed
    database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
    try:
        yield
    finally:
        database.wrapper_set_seed = original


def _cause(error):
    while inner := getattr(error, "inner_exception", None):
        error = inner
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def check(op, dtype, most_samples, seed=0, is_dynamic=False):
    """A wrong sample counts for more than a refused one, so one that is refused does not end the search."""
    dtype = getattr(torch, dtype)
    has_gradients = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    counts, faults = Counter(), {}
    logging.disable(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), _unseeded():
        torch.manual_seed(seed)
        samples = list(enumerate(op.sample_inputs("cpu", dtype, requires_grad=has_gradients, set_seed=False)))
        random.Random(f"{seed}{op.full_name}").shuffle(samples)
        for number, sample in samples[:most_samples]:
            case = partial(Case, op.full_name, op.get_op(), (sample.input, *sample.args), sample.kwargs)
            try:
                verdict = _check_case(case(), is_dynamic)
            except Wrong as error:
                verdict, faults["wrong"] = "wrong", f"sample {number}{_blame(case(), is_dynamic)}: {error}"
            except Exception as error:  # noqa: BLE001
                verdict = "crashed" if getattr(error, "code", None) in ("UNAVAILABLE", "INTERNAL") else "failed"
                faults[verdict] = f"sample {number}{_blame(case(), is_dynamic)}: {_cause(error)}"
            counts[verdict] += 1
    if set(counts) <= {"refused by eager"}:
        faults["failed"] = "eager PyTorch runs none of its samples"
    counts["not chosen"] = len(samples[most_samples:])
    outcome = next((each for each in ("crashed", "wrong", "failed") if each in faults), "passed")
    return {"outcome": outcome, "reason": faults.get(outcome), "counts": counts}
