"""Eager PyTorch on the tensord device."""

import copy
import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensord
import torch
from comparing import assert_close, compiled, twin
from torch import nn


def written_through_views(x):
    x = x.clone()
    x[1].add_(1)
    x[:, ::2] = 7
    x.T[1:3].mul_(x[:, 0])
    x.diagonal().zero_()
    x[x > 5] = -1
    return x


def with_out(x):
    return torch.add(x, 2, out=x.new_empty(0))


PROGRAMS = {
    "arithmetic": lambda x: (2 * x - 0.5).relu() @ x.T / 3,
    "views": lambda x: x.T[1:, ::2].unsqueeze(0).expand(2, -1, -1).reshape(-1),
    "writes": written_through_views,
    "out": with_out,
    "types": lambda x: (x.bfloat16(), (x * 9).long() % 4, x > 0, x.view(torch.int32), x.double().sum()),
    "choices": lambda x: (x.argmax(1), x.topk(2).values, x.sort(0).indices, x.cumsum(1)),
    "sizes from data": lambda x: (x[x > 0], (x > 0).nonzero(), x.long().unique()),
    "numbers": lambda x: (x[1, 2].item(), x.tolist(), bool(x.any())),
    "making": lambda x: (x.new_ones(2), torch.arange(3, device=x.device), torch.tensor([1.5], device=x.device)),
    "empty": lambda x: torch.cat([x[:0], x]).sum(0) + x[:0].sum(),
    "complex": lambda x: torch.complex(x, 2 * x).conj() * 1j,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_ops(name):
    x = torch.randn(3, 4)
    assert_close(PROGRAMS[name](x.to("tensord")), PROGRAMS[name](x))


def test_a_copy_is_its_own():
    local = torch.zeros(4)
    first = local.to("tensord")
    second = first.clone()
    local.add_(1)
    first.add_(2)
    assert (local.tolist(), first.tolist(), second.tolist()) == (4 * [1], 4 * [2], 4 * [0])
    assert repr(first) == "tensor([2., 2., 2., 2.], device='tensord:0')"


def test_moving_a_model_keeps_its_parameters():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    weight = model[1].weight = model[0].weight
    for device in "tensord", "cpu":
        model.to(device)(torch.ones(3, device=device)).sum().backward()
        assert model[0].weight is weight and model[1].weight is weight
        assert weight.device.type == weight.grad.device.type == device


def test_new_numbers_and_rows_need_no_new_program():
    x = torch.randn(20, 4).to("tensord")
    for i in range(20):
        if i == 5:
            compiles = tensord.status().compiles
        assert_close(x[i] * (i + 0.5), x.cpu()[i] * (i + 0.5))
    assert tensord.status().compiles == compiles


@pytest.mark.parametrize(
    "make",
    [
        lambda weights: torch.optim.AdamW(weights, lr=0.05),
        lambda weights: torch.optim.AdamW(weights, lr=0.05, fused=True),
        lambda weights: torch.optim.SGD(weights, lr=0.05, momentum=0.9, foreach=True),
    ],
)
def test_training(make):
    model, x = nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6), nn.GELU(), nn.Linear(6, 3)), torch.randn(5, 6)
    ours = twin(model, "tensord")
    for each, given in (model, x), (ours, x.to("tensord")):
        optimizer = make(each.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            each(given).square().mean().backward()
            nn.utils.clip_grad_norm_(each.parameters(), 0.1)
            optimizer.step()
    assert_close(ours.state_dict(), model.state_dict())
    assert {state.device.type for one in optimizer.state.values() for state in one.values() if state.ndim} == {
        "tensord"
    }


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_a_schedule_needs_no_new_program(kind):
    weight = torch.ones(3, device="tensord", requires_grad=True)
    weight.grad = torch.ones_like(weight)
    optimizer, compiles = kind([weight], fused=True), []
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10, cycle_momentum=kind is torch.optim.AdamW)
    for _ in range(4):
        optimizer.step()
        schedule.step()
        compiles.append(tensord.status().compiles)
    assert compiles[1] == compiles[3] and weight.max() < 1


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers(kind):
    model, x = kind(4, 4), torch.randn(2, 3, 4)
    ours = twin(model, "tensord")
    got, want = ours(x.to("tensord")), model(x)
    assert_close(got, want)
    (got[0].sum().cpu() + want[0].sum()).backward()
    assert_close([one.grad for one in ours.parameters()], [one.grad for one in model.parameters()])


def test_autocast_with_a_scaler():
    model, x = nn.Linear(4, 4).to("tensord"), torch.ones(2, 4, device="tensord")
    optimizer, scaler = torch.optim.SGD(model.parameters(), lr=1), torch.amp.GradScaler("tensord", init_scale=2.0**16)
    before = model.bias.detach().cpu()
    for _ in range(3):  # The first two overflow, and are skipped.
        optimizer.zero_grad()
        with torch.autocast("tensord", torch.float16):
            y = model(x)
        scaler.scale(y.float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (y.dtype, scaler.get_scale()) == (torch.float16, 2.0**14)
    assert_close(model.bias, before - 2)


def test_random_numbers_follow_the_seed():
    draws = []
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        draws.append(torch.randn(4000, device="tensord").cpu())
    assert torch.equal(draws[0], draws[1]) and not torch.equal(draws[0], draws[2])
    own = [torch.rand(9, device="tensord", generator=torch.Generator().manual_seed(5)) for _ in range(2)]
    assert torch.equal(*own)
    assert abs(draws[0].mean()) < 0.1 and abs(draws[0].std() - 1) < 0.1


def test_saving_and_loading():
    model, file = nn.Linear(3, 2).to("tensord"), io.BytesIO()
    torch.save(model.state_dict(), file)
    for where, kind in (None, "tensord"), ("cpu", "cpu"):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=where)
        assert loaded["weight"].device.type == kind
        assert_close(loaded, model.state_dict())
    for other in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_close(other.state_dict(), model.state_dict())


def test_mistakes():
    x = torch.ones(3, device="tensord")
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)
    with pytest.raises(RuntimeError, match="must match the size"):
        x + torch.ones(4, device="tensord")
    with pytest.raises(IndexError):
        x[torch.tensor([3], device="tensord")]
    with pytest.raises(RuntimeError, match="there is no tensord:1"):
        torch.ones(3, device="tensord:1")
    with pytest.raises(RuntimeError, match="RESOURCE_EXHAUSTED"):
        torch.ones(1 << 31, device="tensord").sum().item()
    refused = torch.ones(1 << 31, device="tensord")
    with pytest.raises(RuntimeError, match="RESOURCE_EXHAUSTED"):
        torch.accelerator.synchronize()
    del refused
    assert x.sum().item() == 3


def test_a_tensor_frees_its_memory():
    x = torch.ones(1 << 22, device="tensord")
    torch.tensord.synchronize()
    held = tensord.status().live_bytes
    del x
    assert tensord.status().live_bytes <= held - (4 << 22)


def test_a_forked_child_is_told_to_spawn():
    x = torch.ones(3, device="tensord")
    if not (child := os.fork()):
        try:
            x.cpu()
        except tensord.Error as error:
            os._exit(0 if "spawn" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert x.tolist() == [1, 1, 1]


def test_threads_trace_at_once():
    module_call, model = nn.Module.__call__, nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    ours = twin(model, "tensord")
    forwards = [ours, ours, compiled(ours)]

    @torch.no_grad()
    def run(thread):
        for size in range(100 + 10 * thread, 110 + 10 * thread):
            x = torch.randn(size, 4)
            assert_close(forwards[thread](x.to("tensord")).sum(0), model(x).sum(0))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(3)))
    assert nn.Module.__call__ is module_call


def test_a_passing_fault_in_tracing_is_not_remembered(monkeypatch):
    def fail(*_):
        raise MemoryError

    x = torch.ones(7, 11, 3, device="tensord")
    fallbacks = []
    monkeypatch.setattr("tensord._torch.fallback.warn", fallbacks.append)
    with monkeypatch.context() as patch:
        patch.setattr("tensord._torch.device.eager._trace", fail)
        x.tanh()
    assert_close(x.tanh(), torch.ones(7, 11, 3).tanh())
    assert len(fallbacks) == 1
