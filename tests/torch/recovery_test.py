"""Tensors on the device keep their values through failed runs, cancellations and other threads."""

import copy
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import tensord
import torch

DEVICE = "tensord"
TOO_MANY = 1 << 31


@pytest.fixture(autouse=True)
def no_error_is_left():
    yield
    torch.tensord.synchronize()


def refused():
    """Four numbers from a run that gets no memory."""
    return torch.ones(TOO_MANY, device=DEVICE)[:4].clone()


@pytest.mark.parametrize("failing_step", [0, 1])
@pytest.mark.parametrize(
    "make",
    [torch.optim.AdamW, partial(torch.optim.AdamW, fused=True), partial(torch.optim.SGD, momentum=0.9)],
    ids=["adamw", "fused", "sgd"],
)
def test_training_goes_on_as_if_a_refused_batch_had_never_come(make, failing_step):
    def step(model, optimizer, size):
        optimizer.zero_grad()
        model(torch.ones(size, 4, device=model.weight.device)).square().mean().backward()
        optimizer.step()

    local = torch.nn.Linear(4, 4)
    remote = copy.deepcopy(local).to(DEVICE)
    ours, theirs = make(remote.parameters(), lr=0.1), make(local.parameters(), lr=0.1)
    for number in range(3):
        if number == failing_step:
            with pytest.raises(torch.OutOfMemoryError):
                step(remote, ours, TOO_MANY)
        step(remote, ours, 2)
        step(local, theirs, 2)
    torch.testing.assert_close(remote.state_dict(), local.state_dict(), check_device=False)
    torch.testing.assert_close(ours.state_dict()["state"], theirs.state_dict()["state"], check_device=False)


@pytest.mark.parametrize("notice", ["output", "state", "synchronize", "update"])
def test_a_refused_run_leaves_what_it_would_have_updated(notice):
    norm = torch.nn.BatchNorm1d(4).to(DEVICE)
    output = torch.compile(norm, backend="tensord")(torch.ones(1, 4, device=DEVICE).expand(TOO_MANY, 4))
    ways = {
        "output": lambda: output[0].tolist(),
        "state": norm.running_var.tolist,
        "synchronize": torch.tensord.synchronize,
        "update": lambda: norm.running_var.add_(1),
    }
    with pytest.raises(torch.OutOfMemoryError):
        ways[notice]()
    torch.testing.assert_close(norm.state_dict(), torch.nn.BatchNorm1d(4).state_dict(), check_device=False)


@pytest.mark.parametrize("is_reported", [False, True])
@pytest.mark.parametrize("write", [torch.Tensor.add_, torch.Tensor.copy_, lambda x, y: x[:2].copy_(y[:2])])
def test_a_failed_input_is_never_written(write, is_reported):
    x, failed = torch.ones(4, device=DEVICE), refused()
    if is_reported:
        with pytest.raises(torch.OutOfMemoryError):
            torch.tensord.synchronize()
    with pytest.raises(torch.OutOfMemoryError):
        write(x, failed)
        x.tolist()
    assert x.add_(1).tolist() == [2, 2, 2, 2]


def test_a_failed_update_of_a_freed_tensor_touches_no_other():
    failed = refused()
    with pytest.raises(torch.OutOfMemoryError):
        failed.tolist()
    torch.ones(4, device=DEVICE).add_(failed)
    others = [torch.full((4,), 7).to(DEVICE) for _ in range(20)]
    with pytest.raises(torch.OutOfMemoryError):
        torch.tensord.synchronize()
    assert all(other.tolist() == [7, 7, 7, 7] for other in others)


def test_updates_need_no_copy_and_a_refused_upload_leaves_the_old_value(python):
    script = """
        import os, tensord, tensord.torch, torch
        with tensord.private_server("--memory-limit", "100M", "--drain-timeout", "0") as address:
            os.environ["TENSORD_SERVER"] = address
            x = torch.ones(16 << 20, device="tensord")
            for _ in range(3):
                x.add_(1)
            try:
                x.copy_(torch.zeros(16 << 20))
            except torch.OutOfMemoryError:
                print(x[-1].item())
    """
    assert python(script) == "4.0"


def slow_product():
    product = torch.eye(2048).to(DEVICE)
    for _ in range(100):
        product = product @ product
    return product[0, :4]


def test_cancelling_the_runs_before_an_update_leaves_its_tensor():
    x = torch.ones(4, device=DEVICE)
    with ThreadPoolExecutor(1) as pool:
        product = slow_product()
        update = pool.submit(lambda: x.add_(product).tolist())
        tensord.cancel()
        with pytest.raises(tensord.Error, match="CANCELLED"):
            update.result()
    assert x.tolist() == [1, 1, 1, 1]


def test_cancelling_lets_a_short_update_end():
    x = torch.ones(1 << 22, device=DEVICE)
    for count in range(2, 12):
        x.add_(1)
        tensord.cancel()
        assert x[-1].item() == count


def test_an_update_that_is_cancelled_half_way_says_that_its_tensor_is_lost():
    @torch.compile(backend="tensord")
    def power(x):
        product = x
        for _ in range(100):
            product = product @ x
        x.copy_(product)

    x = torch.eye(4096).to(DEVICE)
    power(x)
    tensord.cancel()
    with pytest.raises(tensord.Error, match="is lost"):
        x.cpu()
    assert x.copy_(torch.ones(4096, 4096))[0, 0].item() == 1


def test_a_reader_never_disturbs_a_writer():
    x = torch.ones(2, device=DEVICE)
    written, read = x[:1].add_(1), x[1:]
    assert (read * 2).item() == 2
    end, interval = time.monotonic() + 2, sys.getswitchinterval()

    def write():
        count = 0
        while time.monotonic() < end:
            written.add_(1)
            count += 1
        return count

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(write)
            while not writer.done():
                assert ((read * 2).item(), read.item()) == (2, 1)
    finally:
        sys.setswitchinterval(interval)
    assert x.tolist() == [2 + writer.result(), 1]
