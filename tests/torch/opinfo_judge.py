"""Whether a compiled function agrees with eager PyTorch, in values and gradients."""

import contextlib

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

# Relative and absolute. Those of float32 are what PyTorch's own compiler is held to.
TOLERANCES = {
    torch.float16: (1e-2, 1e-2),
    torch.bfloat16: (3e-2, 3e-2),
    torch.float32: (1.3e-5, 1.5e-5),
    torch.float64: (1e-7, 1e-7),
}
UNINITIALIZED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
RANDOM_RUNS = 200


class Wrong(Exception):
    pass


def _singular(outputs):
    """Vectors are unique only up to a factor of size 1, and those beyond the values not at all."""
    u, values, v = outputs
    count = values.shape[-1]
    return [u[..., :count].abs(), values, v[..., :count].abs()]


# What is compared, where several results are right.
CANONICAL = {
    "linalg.eig": lambda outputs: [outputs[0], outputs[1].abs()],
    "linalg.eigh": lambda outputs: [outputs[0], outputs[1].abs()],
    "linalg.svd": lambda outputs: _singular([*outputs[:2], outputs[2].mH]),
    "svd": _singular,
}


def _copy(x):
    """With the same strides, and all that lies between its elements."""
    if x.layout != torch.strided:
        return x.detach().clone().requires_grad_(x.requires_grad)
    copy = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())
    return (copy.conj() if x.is_conj() else copy).requires_grad_(x.requires_grad)


def _widened(x):
    wide = torch.complex128 if x.is_complex() else torch.float64 if x.is_floating_point() else x.dtype
    return x.detach().to(wide).requires_grad_(x.requires_grad)


def _overlaps(x, tensors):
    return isinstance(x, torch.Tensor) and any(torch._C._is_alias_of(x, each) for each in tensors)


class Case:
    """One sample of an entry."""

    def __init__(self, name, operator, args, kwargs):
        self.name, self.arguments = name, (args, kwargs)
        self.function = lambda *args, **kwargs: operator(*args, **kwargs)

    def copy_views(self):
        """PyTorch itself makes the outputs that are views of inputs. Copies of them must come from the server."""
        args, kwargs = tree_map_only(torch.Tensor, _copy, self.arguments)
        function, tensors = self.function, [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        views = [i for i, each in enumerate(tree_leaves(function(*args, **kwargs))) if _overlaps(each, tensors)]

        def with_copies(*args, **kwargs):
            result = function(*args, **kwargs)
            return result, [tree_leaves(result)[i].clone() for i in views]

        self.function = with_copies if views else function

    def run(self, function, prepare=_copy):
        """Gives the outputs, the inputs as they were left, and the gradients of a fixed random sum of the outputs."""
        args, kwargs = tree_map_only(torch.Tensor, prepare, self.arguments)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        outputs = CANONICAL.get(self.name, list)(tree_leaves(function(*args, **kwargs)))
        ends = [each for each in outputs if isinstance(each, torch.Tensor) and each.requires_grad]
        starts = [each for each in tensors if each.requires_grad]
        gradients = []
        if ends and starts:
            generator = torch.Generator().manual_seed(0)
            weights = [
                torch.randn(end.shape, generator=generator, dtype=torch.cfloat if end.is_complex() else None).to(
                    end.dtype
                )
                for end in ends
            ]
            gradients = torch.autograd.grad(ends, starts, weights, materialize_grads=True)
        named = {"output": outputs, "input": tensors, "gradient": gradients}
        return {f"{kind} {number}": each for kind, group in named.items() for number, each in enumerate(group)}


def _compare_form(got, want):
    if got.keys() != want.keys():
        raise Wrong(f"it gives {list(got)}, not {list(want)}")
    for name in want:
        forms = [(x.shape, x.dtype) if isinstance(x, torch.Tensor) else x for x in (got[name], want[name])]
        if repr(forms[0]) != repr(forms[1]):
            raise Wrong(f"{name} is {forms[0]}, not {forms[1]}")


def _is_as_accurate(got, want, exact):
    """Where eager's own rounding errors exceed the tolerance, ours may be a few times as large as its worst."""
    is_finite = want.isfinite() & exact.isfinite()
    ours, theirs = ((x.to(exact.dtype) - exact)[is_finite].abs() for x in (got, want))
    unit = torch.finfo(want.dtype).eps * exact[is_finite].abs().max()
    return torch.allclose(got[~is_finite], want[~is_finite], equal_nan=True) and ours.max() <= 4 * (theirs.max() + unit)


def _compare_values(case, got, want):
    verdict = "within tolerance"
    for name, wanted in want.items():
        if not isinstance(wanted, torch.Tensor):
            continue
        relative, absolute = TOLERANCES.get(wanted.dtype.to_real(), (0, 0))
        try:
            torch.testing.assert_close(got[name], wanted, rtol=relative, atol=absolute, equal_nan=True)
        except AssertionError as error:
            with contextlib.suppress(Exception):
                if _is_as_accurate(got[name], wanted, case.run(case.function, _widened)[name]):
                    verdict = "as accurate as eager"
                    continue
            raise Wrong(f"{name}: {' '.join(str(error).split()[4:])}") from None
    return verdict


def _compare_distributions(case, compiled):
    """Each element must have eager's mean and spread, and take eager's values if those are few. This goes by ranks
    among all runs, so heavy tails do no harm."""
    runs = [[case.run(function) for _ in range(RANDOM_RUNS)] for function in (compiled, case.function)]
    for name, first in runs[1][0].items():
        if not isinstance(first, torch.Tensor) or not first.numel():
            continue
        values = torch.stack([run[name].detach().flatten() for side in runs for run in side], 1)
        values = (torch.view_as_real(values).movedim(-1, 0).flatten(0, 1) if values.is_complex() else values).double()
        values = values.nan_to_num(1e300)
        ordered, slack = values.sort().values, 1e-4 * values.abs() + 1e-5
        if first.dtype in (torch.float16, torch.bfloat16):
            slack = slack * 300
        ranks = torch.searchsorted(ordered, values - slack) + torch.searchsorted(ordered, values + slack, right=True)
        ranks = ranks / (4 * RANDOM_RUNS) - 0.5
        for moment in (ranks, ranks**2):
            # The mean over all elements shows a small bias that one element would hide.
            for each in (moment, moment.mean(0, keepdim=True)):
                gap = each[:, :RANDOM_RUNS].mean(1) - each[:, RANDOM_RUNS:].mean(1)
                if (gap.abs() > 6 * each.std(1) * (2 / RANDOM_RUNS) ** 0.5 + 1e-3).any():
                    raise Wrong(f"{name} has another distribution")
        ours, theirs = values[:, :RANDOM_RUNS], values[:, RANDOM_RUNS:]
        # An end of the range that eager often gives is a true bound.
        for sign in (1, -1):
            end = (sign * theirs).max()
            if (sign * theirs == end).sum() >= 30 * max(1, len(theirs) / 20) and (
                sign * ours - slack[:, :RANDOM_RUNS]
            ).max() > end:
                raise Wrong(f"{name} leaves eager's range")


def judge(case, compiled):
    """Says in which way `compiled` agrees with the case's function, or raises Wrong."""
    state = torch.get_rng_state()
    want = case.run(case.function)
    is_random = not torch.equal(state, torch.get_rng_state())
    got = case.run(compiled)
    _compare_form(got, want)
    if is_random:
        _compare_distributions(case, compiled)
        verdict = "alike in distribution"
    else:
        verdict = "alike in shape" if case.name in UNINITIALIZED else _compare_values(case, got, want)
    return f"{verdict} with gradients" if "gradient 0" in want else verdict
