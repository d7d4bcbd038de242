"""torch.compile, on CPU tensors and on the tensord device."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensord
import torch
from comparing import assert_close, compiled, twin
from torch import nn


def convolutions():
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 5)), torch.randn(4, 3, 8, 8)


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(20, 16), layer, nn.Flatten(), nn.Linear(96, 5)), torch.randint(20, (4, 6))


@pytest.mark.parametrize("make", [convolutions, transformer])
def test_training_follows_eager(make, device):
    model, x = make()
    ours, labels = twin(model, device), torch.randint(5, (4,))

    def train(forward, parameters, x, labels):
        optimizer, losses = torch.optim.SGD(parameters, lr=0.02, momentum=0.9), []
        for _ in range(3):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(forward(x), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    losses = train(compiled(ours), ours.parameters(), x.to(device), labels.to(device))
    assert_close(losses, train(model, model.parameters(), x, labels))
    assert losses[-1] < losses[0]
    assert_close(ours.state_dict(), model.state_dict())


def test_inference_with_other_strides(device):
    model, x = convolutions()
    x = x.contiguous(memory_format=torch.channels_last)
    features = model[:4].eval()
    with torch.inference_mode():
        got, want = compiled(twin(features, device))(x.to(device)), features(x)
    assert_close(got, want)
    assert device != "cpu" or got.stride() == want.stride()


def test_a_whole_step_with_its_optimizer(device):
    model, x = nn.Linear(6, 3), torch.randn(5, 6)
    ours = twin(model, device)

    def train(model, x, wrap):
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
        step = wrap(optimizer.step)
        for _ in range(3):
            optimizer.zero_grad()
            model(x).square().sum().backward()
            step()

    train(model, x, lambda step: step)
    train(ours, x.to(device), lambda step: compiled(step, fullgraph=False))
    assert_close(ours.state_dict(), model.state_dict())


def test_autocast(device):
    model, x = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 4)), torch.randn(8, 16)
    ours = twin(model, device)
    with torch.autocast(device, torch.bfloat16):
        got = compiled(ours)(x.to(device))
    with torch.autocast("cpu", torch.bfloat16):
        want = model(x)
    assert got.dtype == torch.bfloat16
    assert_close(got, want, 2e-2)
    got.sum().backward()
    want.sum().backward()
    assert_close(ours[0].weight.grad, model[0].weight.grad, 5e-2)


def test_changing_shapes(device):
    model = nn.Linear(4, 4)
    ours = twin(model, device)

    def forward(model, x):
        return (model(x)[1:].softmax(0) / x.shape[0]).flatten() + torch.arange((len(x) - 1) * 4, device=x.device)

    fast = compiled(forward)
    for rows in range(3, 14):  # More than Dynamo would trace.
        x = torch.randn(rows, 4)
        got, want = fast(ours, x.to(device)), forward(model, x)
        assert_close(got, want)
    got.square().sum().backward()
    want.square().sum().backward()
    assert_close(ours.weight.grad, model.weight.grad, 1e-3)


def test_updates_in_place(device):
    def update(whole, column, alias):
        whole.mul_(2)
        column.add_(1)
        return alias + 1, whole[0]

    def run(function, x, y):
        shifted, row = function(x, y[:, 1], x.T)
        row.neg_()
        return x, y, shifted

    x, y = torch.randn(3, 4), torch.randn(3, 4)
    assert_close(run(compiled(update), x.to(device, copy=True), y.to(device, copy=True)), run(update, x, y))


def test_dropout(device):
    x = torch.ones(10000, device=device, requires_grad=True)
    fast = compiled(lambda x: nn.functional.dropout(x, 0.25))
    torch.manual_seed(1)
    first, second = fast(x), fast(x)
    assert 0.22 < (first == 0).float().mean() < 0.28
    assert not torch.equal(first, second)
    first.sum().backward()
    assert_close(x.grad, first)
    torch.manual_seed(1)
    assert torch.equal(fast(x), first)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 8)
        self.register_buffer("cache", torch.zeros(1, 6, 8))

    def static(self, x, position):
        self.cache.index_copy_(1, position, self.project(x))
        mask = torch.arange(6, device=x.device) <= position[:, None]
        return nn.functional.scaled_dot_product_attention(x, self.cache, self.cache, mask)

    def growing(self, x, cache):
        cache = torch.cat([cache, self.project(x)], 1)
        return nn.functional.scaled_dot_product_attention(x, cache, cache), cache


@torch.no_grad()
def test_caches_of_keys(device):
    model = Decoder()
    ours = twin(model, device)
    static, growing, cache = compiled(ours.static), compiled(ours.growing), torch.zeros(1, 0, 8, device=device)
    for i, x in enumerate(torch.randn(6, 1, 1, 8)):
        want = model.static(x, torch.tensor([i]))
        x, position = x.to(device), torch.tensor([i], device=device)
        compiles = tensord.status().compiles
        assert_close(static(x, position), want)
        assert i == 0 or tensord.status().compiles == compiles
        got, cache = growing(x, cache)
        assert_close(got, want)
    assert_close(ours.cache, model.cache)


def test_checkpointing_and_two_backward_passes(device):
    model, x = nn.Sequential(nn.Linear(6, 6), nn.Tanh()), torch.randn(3, 6)
    ours = twin(model, device)
    loss = compiled(lambda x: torch.utils.checkpoint.checkpoint(ours, x, use_reentrant=False).sum())(x.to(device))
    loss.backward(retain_graph=True)
    loss.backward()
    (2 * model(x).sum()).backward()
    assert_close(ours[0].weight.grad, model[0].weight.grad)


@torch.library.custom_op("tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(2 * x.cpu().numpy()).to(x.device)


doubled.register_fake(torch.empty_like)


def test_what_cannot_be_compiled():
    def function(x):
        return doubled(doubled(x.sin())).cos()

    x = torch.randn(5)
    with pytest.raises(Exception, match="tensord cannot compile tests.doubled"):
        compiled(function)(x)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for device in "cpu", "tensord":
            assert_close(compiled(function, fullgraph=False)(x.to(device)), function(x))
    assert [str(one.message) for one in caught if "tensord" in str(one.message)] == [
        "tensord cannot compile tests.doubled.default, so PyTorch runs it in this process"
    ]


def test_a_branch_on_data(device):
    def function(x):
        return x.exp() if x.sum() > 0 else x.abs()

    for x in torch.ones(3), -torch.ones(3):
        assert_close(compiled(function, fullgraph=False)(x.to(device)), function(x))


def test_a_slice_whose_bounds_are_data():
    fast, x = compiled(lambda x, bounds: x[bounds[0].item() : bounds[1].item()] + 1), torch.arange(6.0)
    for start, stop in (1, 4), (2, 9), (-2, 5):
        assert_close(fast(x, torch.tensor([start, stop])), x[start:stop] + 1)


def test_an_index_out_of_range():
    fast = compiled(nn.Embedding(4, 2))
    with pytest.raises(IndexError):
        fast(torch.tensor([1, 4]))
    assert fast(torch.tensor([1, 3])).shape == (2, 2)


def test_products_follow_the_precision_setting(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORD_SAVE_PROGRAMS", str(tmp_path))
    fast, x = compiled(lambda x: x @ x), torch.randn(8, 8)
    counts = []
    for precision in "highest", "high", "highest":
        torch.set_float32_matmul_precision(precision)
        assert_close(fast(x), x @ x, 2e-2)
        counts.append(len(list(tmp_path.glob("*.pb"))))
    assert counts == [1, 2, 2]


def test_threads_share_a_model():
    model, inputs = nn.Linear(64, 64).requires_grad_(False), torch.randn(200, 2, 64)
    fast = compiled(model)
    fast(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_close(torch.stack(list(pool.map(fast, inputs))), model(inputs))


RANDOM_FACTORS = {
    "dropout": lambda x: nn.functional.dropout(torch.ones_like(x)),
    "two ops": lambda x: torch.rand_like(x) - torch.rand(x.shape, device=x.device),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("factor", RANDOM_FACTORS)
def test_checkpointing_repeats_random_numbers(factor, dynamic, device):
    def cube(x):
        return torch.utils.checkpoint.checkpoint(
            lambda x: x * RANDOM_FACTORS[factor](x) * x * x, x, use_reentrant=False
        )

    both = compiled(lambda x, y: (cube(x), cube(y)), dynamic=dynamic)
    inputs = [torch.ones(64, device=device, requires_grad=True) for _ in range(4)]
    results = [*both(*inputs[:2]), *both(*inputs[2:])]
    sum(results).sum().backward()
    assert len({tuple(result.tolist()) for result in results}) == 4
    for x, result in zip(inputs, results):
        assert len(set(result.tolist())) > 1
        assert_close(x.grad, 3 * result.cpu())


@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_checkpointing_attention(dropout, device):
    def attend(q, v):
        return nn.functional.scaled_dot_product_attention(q, q, v, dropout_p=dropout)

    q, v = (torch.randn(1, 2, 8, 4, device=device, requires_grad=True) for _ in range(2))
    total = compiled(lambda q, v: torch.utils.checkpoint.checkpoint(attend, q, v, use_reentrant=False).sum())(q, v)
    total.backward()
    assert_close((v.grad * v).sum(), total.cpu())  # It is linear in v.


AT_STORAGE_OFFSETS = {
    "read": lambda x: x.as_strided((3,), (1,), 4) + 0,
    "of a view": lambda x: torch.as_strided(x[1:], (3,), (1,), storage_offset=4) + 0,
    "copy": lambda x: torch.as_strided_copy(x, (3,), (1,), 4),
    "of a scatter": lambda x: x.as_strided_scatter(-x[:4], (4,), (1,), 2)[1:].as_strided((3,), (1,), 4) + 0,
    "scatter": lambda x: torch.as_strided_scatter(x, -x[:3], (3,), (1,), 4),
}


@pytest.mark.parametrize("name", AT_STORAGE_OFFSETS)
@pytest.mark.parametrize("device, is_compiled", [("cpu", True), ("tensord", True), ("tensord", False)])
def test_offsets_count_from_the_storage(name, device, is_compiled):
    function = AT_STORAGE_OFFSETS[name]
    ours = compiled(function) if is_compiled else function
    for offset in 2, 1, 0, 2:
        x, want = (torch.arange(20.0, device=each)[offset : offset + 10] for each in (device, "cpu"))
        assert_close((ours(x), x), (function(want), want))


def test_offsets_follow_an_input_through_a_scatter():
    def function(x):
        return x.slice_scatter(-x[:4], 0, 0, 4).as_strided((3,), (1,), 4) + 0

    ours = compiled(function)
    for x in (torch.arange(20.0)[offset : offset + 10] for offset in (2, 1, 0)):
        assert_close(ours(x), function(x))


@pytest.mark.filterwarnings("ignore:.*PyTorch runs it")
def test_offsets_in_an_updated_input(device):
    def function(x):
        return x.add_(1).as_strided((3,), (1,), 4).neg_() + x[:3]

    ours = compiled(function, fullgraph=False)
    for offset in 0, 2, 1:
        x, want = (torch.arange(20.0, device=each)[offset : offset + 10] for each in (device, "cpu"))
        assert_close((ours(x), x), (function(want), want))
    torch._dynamo.reset()
    with pytest.raises(Exception, match="starts inside its storage"):
        compiled(function)(x)
