"""A weight that is a CPU tensor is uploaded once, and never used stale."""

import ctypes
import gc
import os
import threading

import numpy as np
import pytest
import tensord
import torch
from comparing import assert_close, compiled
from tensord._torch import weights
from torch import nn

SIDE = 256  # The matrix spans many pages, and the bias is part of one.


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def read_into(layer):
    with open("/dev/zero", "rb", buffering=0) as zeros:
        zeros.readinto(layer.weight.detach().numpy()[100:110])


def in_a_thread(layer):
    thread = threading.Thread(target=layer.weight.data[70].add_, args=(1,))
    thread.start()
    thread.join()


def same_address(layer):
    """The old memory is freed first, so the new is likely to be where it was."""
    layer.weight.data = torch.empty(0)
    layer.weight.data = torch.randn(SIDE, SIDE)


def storage_regrown(layer):
    layer.weight.untyped_storage().resize_(0).resize_(4 * SIDE * SIDE)
    layer.weight.data.normal_()


def optimizer_step(layer):
    layer.weight.grad = torch.randn(SIDE, SIDE)
    torch.optim.SGD([layer.weight], lr=1).step()


def one_element(index):
    return lambda layer: layer.weight.data.view(-1)[index].add_(5)


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "data": lambda layer: layer.weight.data.add_(1),
    "first element": one_element(0),
    "middle element": one_element(SIDE * SIDE // 2),
    "last element": one_element(-1),
    "bias": lambda layer: layer.bias.data[3].add_(5),
    "numpy": lambda layer: np.put(layer.weight.detach().numpy(), 30000, 9),
    "pointer": lambda layer: ctypes.memset(layer.weight.data_ptr() + 50000, 0, 4000),
    "system call": read_into,
    "thread": in_a_thread,
    "load_state_dict": lambda layer: layer.load_state_dict(nn.Linear(SIDE, SIDE).state_dict()),
    "optimizer": optimizer_step,
    "new data": lambda layer: setattr(layer.weight, "data", torch.randn(SIDE, SIDE)),
    "new data at the same address": same_address,
    "storage regrown": storage_regrown,
    "set_": lambda layer: layer.weight.set_(torch.randn(SIDE, SIDE)),
    "transposed data": lambda layer: setattr(layer.weight, "data", layer.weight.data.T),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(torch.randn(SIDE, SIDE))),
    "assign": lambda layer: layer.load_state_dict(nn.Linear(SIDE, SIDE).state_dict(), assign=True),
    "shared memory": lambda layer: layer.share_memory().weight.data.neg_(),
}


@pytest.mark.parametrize("freezing", [False, True])
def test_every_change_is_seen(freezing):
    layer, x = nn.Linear(SIDE, SIDE), torch.randn(4, SIDE)
    with torch._inductor.config.patch(freezing=freezing):
        fast = compiled(layer)
        for name, change in CHANGES.items():
            for _ in range(12):  # Memory that stays the same gets marks in place of hashes.
                before = fast(x)
            change(layer)
            assert not torch.allclose(layer(x), before), name
            assert torch.allclose(fast(x), layer(x), atol=1e-3), name


def test_a_frozen_weight_of_another_type():
    layer, x = nn.Embedding(4, 4), torch.tensor([1])
    with torch._inductor.config.patch(freezing=True):
        fast = compiled(layer)
        fast(x)
        layer.double()
        with pytest.raises(RuntimeError, match="is now torch.float64"):
            fast(x)


def test_a_write_by_another_process():
    layer, x = nn.Linear(SIDE, SIDE).share_memory(), torch.randn(4, SIDE)
    fast = compiled(layer)
    before = fast(x)
    if not (child := os.fork()):
        ctypes.memset(layer.weight.data_ptr() + 50000, 0, 40000)
        os._exit(0)
    os.waitpid(child, 0)
    assert not torch.allclose(layer(x), before)
    assert_close(fast(x), layer(x))


def test_a_write_to_a_mapped_file(tmp_path):
    layer, x, path = nn.Linear(SIDE, SIDE), torch.randn(4, SIDE), tmp_path / "weights"
    path.write_bytes(layer.weight.numpy().tobytes())
    layer.weight.data = torch.from_file(str(path), shared=True, size=SIDE * SIDE).view(SIDE, SIDE)
    fast = compiled(layer)
    before = fast(x)
    with path.open("r+b") as file:
        file.seek(50000)
        file.write(bytes(40000))
    assert not torch.allclose(layer(x), before)
    assert_close(fast(x), layer(x))


def uploads(call):
    """How many weights get a new array on the server."""

    def handles():
        return {one.address: one.handle for copies in weights._copies.values() for one in copies.values()}

    before = handles()
    call()
    return sum(handle != before.get(address) for address, handle in handles().items())


def test_only_what_has_changed_is_uploaded():
    model, x = nn.Sequential(nn.Linear(SIDE, SIDE), nn.Linear(SIDE, SIDE)), torch.randn(4, SIDE)
    fast = compiled(model)
    assert uploads(lambda: fast(x)) == 4
    assert uploads(lambda: fast(x)) == 0
    assert uploads(lambda: fast(x[:2])) == 0
    model[1].weight.mul_(2)
    assert uploads(lambda: fast(x)) == 1


def test_the_copies_end_with_the_model():
    layer = nn.Linear(2048, 2048)
    compiled(layer)(torch.randn(4, 2048))
    held = tensord.status().live_bytes
    del layer
    gc.collect()
    assert tensord.status().live_bytes <= held - 4 * 2048 * 2048


def test_a_change_on_the_device():
    layer, x = nn.Linear(SIDE, SIDE).to("tensord"), torch.randn(4, SIDE)
    fast = compiled(layer)
    on_device = {name: CHANGES[name] for name in ("in place", "data", "middle element", "bias", "load_state_dict")}
    on_device["new data"] = lambda layer: setattr(layer.weight, "data", torch.randn(SIDE, SIDE).to("tensord"))
    on_device["transposed data"] = CHANGES["transposed data"]
    on_device["transposed copy"] = lambda layer: layer.weight.copy_(layer.weight.T.clone())
    for name, change in on_device.items():
        before = fast(x.to("tensord")).cpu()
        change(layer)
        want = nn.functional.linear(x, layer.weight.cpu(), layer.bias.cpu())
        assert not torch.allclose(want, before), name
        assert torch.allclose(fast(x.to("tensord")).cpu(), want, atol=1e-3), name
