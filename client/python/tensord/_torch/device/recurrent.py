"""The steps of LSTM and GRU, which PyTorch asks of every device but the CPU. They are made of ops that have gradients.

The last result of each would be for a fused backward pass, and is empty.
"""

import torch


def _biased(gates: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return gates if bias is None else gates + bias


def lstm_cell(
    input_gates: torch.Tensor,
    hidden_gates: torch.Tensor,
    cell: torch.Tensor,
    input_bias: torch.Tensor | None = None,
    hidden_bias: torch.Tensor | None = None,
) -> tuple[torch.Tensor, ...]:
    admit, forget, candidate, show = (_biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)).chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def gru_cell(
    input_gates: torch.Tensor,
    hidden_gates: torch.Tensor,
    hidden: torch.Tensor,
    input_bias: torch.Tensor | None = None,
    hidden_bias: torch.Tensor | None = None,
) -> tuple[torch.Tensor, ...]:
    new_reset, new_update, new = _biased(input_gates, input_bias).chunk(3, 1)
    old_reset, old_update, old = _biased(hidden_gates, hidden_bias).chunk(3, 1)
    candidate = (new + (new_reset + old_reset).sigmoid() * old).tanh()
    return candidate + (new_update + old_update).sigmoid() * (hidden - candidate), hidden.new_empty(0)
