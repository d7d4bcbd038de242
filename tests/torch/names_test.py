"""One name serves PyTorch, JAX and C."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensord
import torch
from comparing import assert_close, compiled
from torch import nn

ROOT = Path(__file__).parents[2]
TENSORCTL = ROOT / os.environ.get("TENSORD_BUILD", "build") / "client/tensorctl"


def tied():
    model = nn.Sequential(nn.Embedding(512, 512), nn.BatchNorm1d(512), nn.Linear(512, 512)).eval()
    model[2].weight = model[0].weight
    return model


@torch.no_grad()
def test_a_state_dict(device):
    model, x = tied(), torch.arange(4)
    want = model(x)
    tensord.publish("model", model.to(device).state_dict(), replace=True)
    model[2].bias.zero_()
    held = tensord.status().live_bytes
    with torch.device("meta"):
        other = tied()
    other.load_state_dict(tensord.lookup("model"), assign=True)
    assert tensord.status().live_bytes - held < 4 * 512 * 512
    assert other[0].weight.data_ptr() == other[2].weight.data_ptr()
    assert_close(compiled(other)(x.to("tensord")), want)


def test_an_update_stays_in_its_process():
    tensord.publish("ones", {"x": torch.ones(3)})
    mine = tensord.lookup("ones")["x"]
    mine.mul_(2)
    mine[0] = 5
    assert (mine.tolist(), tensord.lookup("ones")["x"].tolist()) == ([5, 2, 2], [1, 1, 1])
    tensord.unpublish("ones")
    with pytest.raises(tensord.Error, match="NOT_FOUND"):
        tensord.lookup("ones")


def test_trees_and_like():
    tree = {"step": 3, "rate": 0.1, "layers": [torch.randn(2, 3).T, None], "mask": torch.tensor([True])}
    tensord.publish("tree", tree)
    assert_close(tensord.lookup("tree"), tree, 0)
    assert_close(tensord.lookup("tree", like=tree), tree, 0)
    with pytest.raises(ValueError, match="but `like` has"):
        tensord.lookup("tree", like=tree | {"mask": torch.zeros(1)})
    with pytest.raises(TypeError, match="cannot publish text"):
        tensord.publish("bad", {"text": "word"})


def test_the_c_client(tmp_path):
    state = nn.Linear(3, 2).state_dict()
    tensord.publish("for-c", state)
    subprocess.run([TENSORCTL, "get", "for-c", tmp_path / "got.npz"], check=True)
    assert_close({name: torch.tensor(array) for name, array in np.load(tmp_path / "got.npz").items()}, dict(state))
    subprocess.run([TENSORCTL, "put", "from-c", tmp_path / "got.npz"], check=True)
    assert_close(tensord.lookup("from-c"), state)


def test_jax(python):
    tensord.publish("for-jax", {"w": torch.arange(4.0).view(2, 2).T, "b": torch.ones(2, dtype=torch.bfloat16)})
    script = """
        import sys, tensord
        found = tensord.lookup("for-jax")
        tensord.publish("from-jax", {"y": found["w"][0] + found["b"]})
        print("torch" in sys.modules)
    """
    assert python(script, ROOT / ".venv/bin/python", JAX_PLATFORMS="tensord,cpu") == "False"
    assert tensord.lookup("from-jax")["y"].tolist() == [1, 3]
    assert "jax" not in sys.modules
