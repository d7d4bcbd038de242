"""Convolutions and their gradients. A transposed convolution is the gradient of a plain one for its input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tensord._torch.lowering import arrays as a
from tensord._torch.lowering import library as c
from tensord._torch.lowering.builder import Dims, Value
from tensord._torch.lowering.precision import chosen_precision
from tensord._torch.lowering.table import Context, rule


def for_each_dim(numbers: Dims, count: int) -> list[int]:
    """One number stands for all."""
    return list(numbers) * (count // len(numbers))


def _convolve(
    x: Value, kernel: Value, labels: str, window: c.Window, dtype: torch.dtype, features: int = 1, batches: int = 1
) -> Value:
    spelled = labels.replace("*", "012345678"[: x.rank - 2]).encode()
    with chosen_precision(x, is_convolution=True):
        return x.call(
            "convolution", kernel.op, c.ConvolutionOptions(spelled, window, features, batches, c.TYPES[dtype])
        )


@dataclass
class _Convolution:
    stride: Dims
    padding: Dims
    dilation: Dims
    groups: int

    def _spans(self, kernel_shape: Dims) -> list[int]:
        return [(size - 1) * step + 1 for size, step in zip(kernel_shape[2:], self.dilation)]

    def _slack(self, sizes: Dims, kernel_shape: Dims, output: Value) -> list[int]:
        """How much of the padded input lies beyond the last window."""
        parts = zip(sizes, self.padding, self._spans(kernel_shape), output.shape[2:], self.stride)
        return [size + 2 * padding - span - (count - 1) * stride for size, padding, span, count, stride in parts]

    def exact_padding(self, x: Value, kernel: Value, output: Value) -> list[int]:
        """At the high ends, so that the last window ends there."""
        return [each - slack for each, slack in zip(self.padding, self._slack(x.shape[2:], kernel.shape, output))]

    def forward(self, x: Value, kernel: Value, dtype: torch.dtype, high: Dims = ()) -> Value:
        window = a.window((), self.stride, self.padding, high or self.padding, dilation=self.dilation)
        return _convolve(x, kernel, "bf*_oi*->bf*", window, dtype, features=self.groups)

    def transposed_sizes(self, x: Value, kernel: Value, extra: Dims) -> list[int]:
        return [more - slack for more, slack in zip(extra, self._slack([0] * len(extra), kernel.shape, x))]

    def input_gradient(self, gradient: Value, kernel: Value, sizes: Dims, dtype: torch.dtype) -> Value:
        low = [span - 1 - padding for span, padding in zip(self._spans(kernel.shape), self.padding)]
        high = [each + slack for each, slack in zip(low, self._slack(sizes, kernel.shape, gradient))]
        outputs, inputs, *spatial = kernel.shape
        if self.groups > 1:
            kernel = kernel.reshape([self.groups, outputs // self.groups, inputs, *spatial]).move(0, 1)
            kernel = kernel.reshape([outputs // self.groups, self.groups * inputs, *spatial])
        window = a.window((), (), low, high, self.stride, self.dilation)
        return _convolve(gradient, kernel.flip(range(2, kernel.rank)), "bf*_io*->bf*", window, dtype, self.groups)

    def kernel_gradient(self, x: Value, gradient: Value, kernel: Value) -> Value:
        if not x.size or not gradient.size:
            return kernel.full(0)
        high = self.exact_padding(x, kernel, gradient)
        window = a.window((), self.dilation, self.padding, high, dilation=self.stride)
        return _convolve(x, gradient, "fb*_io*->fb*", window, kernel.dtype, batches=self.groups)


def _describe(x: Value, stride: Dims, padding: Dims, dilation: Dims, groups: int) -> _Convolution:
    stride, padding, dilation = (for_each_dim(each, x.rank - 2) for each in (stride, padding, dilation))
    return _Convolution(stride, padding, dilation, groups)


@rule("convolution convolution_overrideable _convolution")
def _convolution(
    _: Context,
    x: Value,
    kernel: Value,
    bias: Value | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    is_transposed: bool,
    extra: Dims,
    groups: int,
    *cudnn_options: bool,
) -> Value:
    convolution = _describe(x, stride, padding, dilation, groups)
    dtype = a.wide_type(x.dtype) if bias else x.dtype
    if is_transposed:
        sizes = convolution.transposed_sizes(x, kernel, for_each_dim(extra, x.rank - 2))
        result = convolution.input_gradient(x, kernel, sizes, dtype)
    else:
        result = convolution.forward(x, kernel, dtype)
    return result + bias.to(dtype).broadcast(result.shape, [1]) if bias else result


@rule("convolution_backward_overrideable")
def _convolution_backward(
    _: Context,
    gradient: Value,
    x: Value,
    kernel: Value,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    is_transposed: bool,
    extra: Dims,
    groups: int,
    wanted: Sequence[bool],
) -> list[Value]:
    convolution = _describe(x, stride, padding, dilation, groups)
    for_bias = a.total(a.widen(gradient), a.other_dims(gradient, [1]))
    if is_transposed:
        return [
            convolution.forward(gradient, kernel, x.dtype, convolution.exact_padding(gradient, kernel, x)),
            convolution.kernel_gradient(gradient, x, kernel),
            for_bias,
        ]
    for_input = convolution.input_gradient(gradient, kernel, x.shape[2:], x.dtype)
    return [for_input, convolution.kernel_gradient(x, gradient, kernel), for_bias]


@rule("convolution_backward")
def _with_bias_sizes(context: Context, gradient: Value, x: Value, kernel: Value, _: Dims, *rest: Any) -> list[Value]:
    return _convolution_backward(context, gradient, x, kernel, *rest)
