"""Publishing trees of arrays, and looking them up."""

import json
import unicodedata
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import tensord
from commands import tensorctl
from numpy.testing import assert_array_equal


class Layer(NamedTuple):
    weights: Any
    bias: Any


def assert_same_tree(got: Any, want: Any) -> None:
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for got_leaf, want_leaf in zip(jax.tree.leaves(got), jax.tree.leaves(want)):
        assert_array_equal(got_leaf, want_leaf, strict=True)


def test_a_tree_comes_back_as_it_was() -> None:
    tree: dict[str, Any] = {
        "z": [np.arange(6, dtype=np.float32).reshape(2, 3).T, (jnp.int32(7), None, ())],
        "a.b": {2: np.array([True]), 1: np.zeros((0, 3), np.uint8)},
        "narrow": [np.array([1, -2], kind) for kind in (ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.float8_e5m2)],
        "complex": jax.device_put(np.complex64(1j), jax.devices("cpu")[0]),
    }
    tensord.publish("tree", tree)
    jax.tree.map(lambda got, want: assert_array_equal(got, np.asarray(want), strict=True), tensord.lookup("tree"), tree)


def test_keys_and_devices_are_kept() -> None:
    key = jax.device_put(jax.random.key(5, impl="rbg"), jax.devices()[1])
    tensord.publish("key", key)
    found = tensord.lookup("key")
    assert found.dtype == key.dtype and found.devices() == key.devices() and found == key


def test_other_nodes_need_a_tree_like_them() -> None:
    tensord.publish("layer", [Layer(np.ones(2), 3.0)])
    with pytest.raises(ValueError, match="holds a Layer"):
        tensord.lookup("layer")
    with pytest.raises(ValueError, match="has '0.weights' where `like` has 'a'"):
        tensord.lookup("layer", like={"a": 0, "b": 0})
    assert tensord.lookup("layer", like=[Layer(0, 0)])[0].bias == 3


def test_like_is_matched_by_name_and_checked() -> None:
    tensord.publish("dict", {"bias": np.zeros(2), "weights": jax.random.key(1)})
    layer = tensord.lookup("dict", like=Layer(jax.eval_shape(jax.random.key, 0), np.ones(2)))
    assert layer.weights == jax.random.key(1) and layer.bias.tolist() == [0, 0]
    for bias, text in [(np.ones(3, np.float32), r"float32\[3\]"), (np.ones(2, np.int32), r"int32\[2\]")]:
        with pytest.raises(ValueError, match=rf"has float64\[2\] as 'bias', but `like` has {text}"):
            tensord.lookup("dict", like=Layer(0, bias))

    alike = {"a": {"b": 1}, "a.b": 2}
    tensord.publish("alike", alike)
    assert tensord.lookup("alike", like=alike) == alike


@pytest.mark.parametrize("form", ["saved.safetensors", "saved.npz", "folder", "pattern"])
def test_a_tree_comes_back_from_files(form: str, tmp_path: Path) -> None:
    numbers = (np.array([n], np.float32) for n in range(100))
    tree = {
        "layers": [next(numbers) for _ in range(12)],
        "by_text": {str(n): next(numbers) for n in range(12)},
        "ordered": OrderedDict(z=next(numbers), a=(next(numbers), None, [], {})),
        "odd": [{0.5: next(numbers)}, {(1, "a"): next(numbers)}, {None: next(numbers)}],
        "a": {"b": next(numbers)},
        **{key: next(numbers) for key in ("a.b", "", "__metadata__", "../up", "模\n")},
        "types": [np.array([1.5], ml_dtypes.bfloat16), np.array(2**40), np.zeros((0, 2), ml_dtypes.float8_e4m3fn)],
    }
    tensord.publish("saved", {"tree": None, **tree, "key": jax.random.key(3)}, replace=True)
    place = tmp_path / form
    tensorctl("get", "saved", *([place] if place.suffix else ["--out", place]))
    tensorctl("put", "restored", "--replace", *(sorted(place.glob("*.npy")) if form == "pattern" else [place]))
    assert tensorctl("get", "restored") == tensorctl("get", "saved")
    restored = tensord.lookup("restored")
    assert restored.pop("key") == jax.random.key(3) and restored.pop("tree") is None
    assert_same_tree(restored, tree)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_jax_flattens_a_flat_file_as_tensorctl_does(save: Any, tmp_path: Path) -> None:
    save(tmp_path / "in.npz", **{f"layers.{n}.w": np.asfortranarray(np.eye(2, 3) * n) for n in (10, 2, 1)})
    tensorctl("put", "flat", tmp_path / "in.npz", "--replace")
    found = tensord.lookup("flat")
    assert list(found) == [row["name"] for row in json.loads(tensorctl("ls", "flat", "--json"))]
    assert_same_tree(jax.tree.leaves(found), [np.eye(2, 3) * n for n in (1, 2, 10)])
    tensorctl("get", "flat", tmp_path / "out.npz")
    assert_same_tree(dict(np.load(tmp_path / "out.npz")), dict(np.load(tmp_path / "in.npz")))


def test_files_of_one_name_are_all_looked_up(tmp_path: Path) -> None:
    np.save(tmp_path / "w.npy", np.ones(2, np.float32))
    tensorctl("put", "twice", tmp_path / "w.npy", tmp_path / "w.npy")
    assert_same_tree(tensord.lookup("twice"), (np.ones(2, np.float32),) * 2)


def test_64_bits_are_kept() -> None:
    wide = [np.array([2**40 + 5]), np.array([2**64 - 1], np.uint64), np.float64(0.1), np.array([1e300j])]
    tensord.publish("wide", wide)
    assert_same_tree(tensord.lookup("wide"), wide)
    tensord.publish("numbers", [7, 0.5, 2j, 2**40, 2**63, 0.1, 1e300, 0.1j])
    kept = [np.int64(2**40), np.uint64(2**63), np.float64(0.1), np.float64(1e300), np.complex128(0.1j)]
    assert_same_tree(tensord.lookup("numbers"), [np.int32(7), np.float32(0.5), np.complex64(2j), *kept])
    with pytest.raises(OverflowError):
        tensord.publish("huge", 2**64)


def test_no_control_character_of_unicode_is_shown() -> None:
    hidden = [c for c in map(chr, range(1, 0x110000)) if unicodedata.category(c) in ("Cc", "Cf", "Zl", "Zp")]
    tensord.publish("hidden", {"".join(hidden) + "é模😀": 1})
    for words in (["ls", "hidden"], ["get", "hidden"]):
        assert "?" * len(hidden) + "é模😀" in tensorctl(*words)
    with pytest.raises(tensord.Error, match="format characters"):
        tensord.publish("a:\u202e", 1)
    with pytest.raises(tensord.Error, match=r"published as a\?b$"):
        tensord.lookup("a\u202eb")


def test_a_name_is_taken_until_it_is_replaced_or_removed() -> None:
    tensord.publish("name", 1)
    with pytest.raises(tensord.Error, match="ALREADY_EXISTS"):
        tensord.publish("name", 2)
    first = tensord.lookup("name")
    tensord.publish("name", 2, replace=True)
    second = tensord.lookup("name")
    tensord.unpublish("name")
    assert (first, second) == (1, 2)
    with pytest.raises(tensord.Error, match="NOT_FOUND"):
        tensord.lookup("name")


def test_one_copy_outlives_its_publisher_and_cannot_be_changed(python: Callable[..., str]) -> None:
    python("import tensord; tensord.publish('large', {'w': jnp.ones(40 << 20)})")
    copies = [tensord.lookup("large")["w"] for _ in range(4)]  # The server has room for only one.
    assert [copy[-1] for copy in copies] == [1] * 4
    tensord.unpublish("large")

    tensord.publish("small", np.ones(1000, np.float32))
    assert jax.jit(lambda x: x + 1, donate_argnums=0)(tensord.lookup("small"))[0] == 2
    assert tensord.lookup("small")[0] == 1


def test_a_tree_outlasts_its_server_unless_it_is_in_memory_only(python: Callable[..., str], tmp_path: Path) -> None:
    publishing = """
        import tensord
        tensord.publish("kept", {"z": [np.arange(3), None], "a": (jnp.ones(2, jnp.int4),)})
        tensord.publish("passing", 1, memory_only=True)
    """
    finding = """
        import pytest, tensord
        pytest.raises(tensord.Error, tensord.lookup, "passing")
        print(jax.tree.map(lambda leaf: f"{leaf.dtype}{leaf.tolist()}", tensord.lookup("kept")))
    """
    for script, printed in (publishing, ""), (finding, "{'a': ('int4[1, 1]',), 'z': ['int64[0, 1, 2]', None]}"):
        with tensord.private_server("--data-dir", str(tmp_path / "data")) as address:
            assert python(script, TENSORD_SERVER=address) == printed


def test_an_array_of_an_earlier_connection_is_published_as_itself(python: Callable[..., str]) -> None:
    script = """
        import jax.extend, tensord
        old = jax.device_put(np.int32(1))
        jax.extend.backend.clear_backends()
        others = [jax.device_put(np.int32(2)) for _ in range(9)]
        tensord.publish("earlier", old)
        print(tensord.lookup("earlier"))
    """
    assert python(script) == "1"
