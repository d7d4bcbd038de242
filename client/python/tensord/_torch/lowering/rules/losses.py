"""The gradients of losses that PyTorch does not decompose well, and the loss of connectionist temporal classification."""

import math
import operator

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering.builder import Dims, Value
from tensord._torch.lowering.rules.indexing import checked
from tensord._torch.lowering.rules.reductions import logaddexp
from tensord._torch.lowering.table import Context, rule

_NONE, _MEAN, _SUM = range(3)


@rule("nll_loss_backward nll_loss2d_backward")
def _nll_backward(
    _: Context,
    gradient: Value,
    x: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    total: Value,
) -> Value:
    """A comparison in place of a scatter lets this fuse into the gradient of the softmax."""
    dim, target = min(x.rank - 1, 1), target.to(torch.int64)
    gradient = a.widen(gradient) / a.widen(total) if reduction == _MEAN else a.widen(gradient)
    gradient = gradient * a.widen(a.take(weight, 0, target)) if weight else gradient
    shape = (*x.shape[:dim], 1, *x.shape[dim + 1 :])
    gradient, target = gradient.expand(target.shape or gradient.shape).reshape(shape), target.reshape(shape)
    return a.where(x.iota(dim).eq(target) & target.ne(ignored), -gradient, 0)


def _as_rows(x: Value) -> Value:
    return x.reshape([math.prod(x.shape[:-1]), x.shape[-1] if x.rank else 1])


def _per_row(gradient: Value, rows: Value, reduction: int) -> Value:
    return gradient.reshape([gradient.size, 1]) / (rows.size if reduction == _MEAN else rows.shape[1])


@rule("multi_margin_loss_backward")
def _multi_margin_backward(
    _: Context, gradient: Value, x: Value, target: Value, p: int, margin: float, weight: Value | None, reduction: int
) -> Value:
    rows, target = _as_rows(x), target.reshape([target.size, 1])
    excess, is_target = margin - a.take_along(rows, 1, target) + rows, rows.iota(1).eq(target)
    slopes = a.where((excess > 0) & ~is_target, excess.full(1) if p == 1 else 2 * excess, 0)
    slopes = slopes * a.take(weight.flatten(), 0, target) if weight else slopes
    slopes = a.where(is_target, -a.total(slopes, [1], keep=True), slopes)
    return (slopes * _per_row(gradient, rows, reduction)).reshape(x.shape)


@rule("multilabel_margin_loss_backward")
def _multilabel_margin_backward(
    _: Context, gradient: Value, x: Value, target: Value, reduction: int, is_target: Value
) -> Value:
    rows, labels = _as_rows(x), _as_rows(target)
    is_label = a.scan(labels, 0, a.minimum, 1) >= 0
    excess = 1 - a.take_along(rows, 1, labels).unsqueeze(2) + rows.unsqueeze(1)
    counts = ((excess > 0) & is_label.unsqueeze(2) & _as_rows(is_target).eq(0).unsqueeze(1)).to(x.dtype)
    slopes = a.scatter_along(a.total(counts, [1]), 1, labels, -a.total(counts, [2]), operator.add)
    return (slopes * _per_row(gradient, rows, reduction)).reshape(x.shape)


# ---- CTC. The states are the labels, with a blank before, between and after them. ----


class _Alignments:
    def __init__(self, scores: Value, targets: Value, lengths: Dims, target_lengths: Dims, blank: int) -> None:
        self.lengths, ends = (
            scores.builder.constant(torch.tensor(each, device="cpu")).unsqueeze(1) for each in (lengths, target_lengths)
        )
        self.last_state = 2 * ends
        states = scores.builder.iota([len(lengths), 2 * max(target_lengths) + 1], 1)
        if targets.rank == 1:
            labels = a.take(targets, 0, a.cumsum(ends, 0) - ends + states / 2)
        else:
            labels = a.take_along(targets, 1, states / 2)
        self.labels = a.where((states % 2).eq(1) & (states < self.last_state), labels.to(torch.int64), blank)
        scores = a.take_along(scores, 2, self.labels.expand((scores.shape[0], *states.shape)))
        self.scores = a.where((states <= self.last_state) & (scores.iota(0) < self.lengths), scores, -math.inf)

    def paths(self, is_backward: bool) -> Value:
        """The logarithm of the weight of all paths to each time and state, or from there to the end."""

        def moved(x: Value, steps: int, filler: float) -> Value:
            low, high = (0, steps) if is_backward else (steps, 0)
            return x.pad_dim(1, low, high, filler).slice(1, high, high + x.shape[1])

        def advance(
            table: Value, last: Value, count: Value, scores: Value, may_skip: Value, opens: Value
        ) -> list[Value]:
            time = table.shape[0] - 1 - count if is_backward else count
            skipping = a.where(may_skip, moved(last, 2, -math.inf), -math.inf)
            arriving = logaddexp(logaddexp(last, moved(last, 1, -math.inf)), skipping)
            last = a.where(opens.eq(time), 0, arriving) + a.take(scores, 0, time)
            return [a.update_slice(table, last.unsqueeze(0), 0, time), last, count + 1]

        states = self.labels.iota(1)
        # The time at which a path may begin in each state.
        opens = (
            a.where(states >= self.last_state - 1, self.lengths - 1, -1)
            if is_backward
            else a.where(states < 2, 0, states.full(-1))
        )
        state = (self.scores, self.scores.full(-math.inf, states.shape), states.full(0, []), self.scores)
        return a.loop(
            lambda table, _, count, *rest: count < table.shape[0],
            advance,
            *state,
            self.labels.ne(moved(self.labels, 2, -1)),
            opens,
        )[0]


@rule("_ctc_loss.default")
def _ctc_loss(
    context: Context,
    scores: Value,
    targets: Value,
    lengths: Dims,
    target_lengths: Dims,
    blank: int,
    zero_infinity: bool,
) -> list[Value]:
    alignments = _Alignments(scores, targets, lengths, target_lengths, blank)
    checked(context, alignments.labels, scores.shape[2], RuntimeError)
    table = alignments.paths(is_backward=False)
    is_end = table.iota(0).eq(alignments.lengths - 1) & (table.iota(2) >= alignments.last_state - 1)
    weight = a.reduce(a.where(is_end, table, -math.inf), -math.inf, logaddexp, [0, 2])
    return [a.where((alignments.lengths + alignments.last_state).squeeze(1).eq(0), 0, -weight), table.move(0, 1)]


@rule("_ctc_loss_backward.default")
def _ctc_loss_backward(
    _: Context,
    gradient: Value,
    scores: Value,
    targets: Value,
    lengths: Dims,
    target_lengths: Dims,
    loss: Value,
    forward: Value,
    blank: int,
    zero_infinity: bool,
) -> Value:
    alignments, loss = _Alignments(scores, targets, lengths, target_lengths, blank), loss.unsqueeze(1)
    through = forward.move(1, 0) + alignments.paths(is_backward=True)
    shares = a.exp(a.where(alignments.scores > -math.inf, through - alignments.scores, -math.inf) + loss)
    expected = a.scatter_along(scores.full(0), 2, alignments.labels.expand(shares.shape), shares, operator.add)
    is_counted = scores.iota(0) < alignments.lengths
    is_counted = is_counted & (loss < math.inf) if zero_infinity else is_counted
    return a.where(
        is_counted, (a.exp(scores) - a.where(loss < math.inf, expected, math.nan)) * gradient.unsqueeze(1), 0
    )
