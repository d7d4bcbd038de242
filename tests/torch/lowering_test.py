"""What OpInfo's samples leave out, and that their judge can tell wrong from right."""

import pytest
import torch
from opinfo_judge import Case, Wrong, judge
from torch.nn import functional


def check(function, *args, **options):
    torch._dynamo.reset()
    case = Case("", function, args, {})
    return judge(case, torch.compile(case.function, backend="tensord", fullgraph=True, **options))


def randn(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize(
    "right, wrong",
    [
        (torch.exp, lambda x: x.exp() * 1.0001),
        (torch.exp, lambda x: x.exp().double()),
        (torch.exp, lambda x: x.exp() + (x - x.detach()) * 1e-3),
        (torch.exp, lambda x: x.exp().detach()),
        (torch.log, lambda x: x.log().nan_to_num()),
        (torch.rand_like, lambda x: torch.rand_like(x) * 0.9),
        (torch.randn_like, lambda x: torch.randn_like(x) * 1.2),
        (lambda x: functional.dropout(x, 0.5), lambda x: functional.dropout(x, 0.45)),
    ],
)
def test_the_judge_finds_faults(right, wrong):
    case = Case("", right, [randn(50)], {})
    judge(case, right)
    with pytest.raises(Wrong):
        judge(case, wrong)


def put(x, mask, columns):
    y = x.clone()
    y[mask, columns] = 5.0
    return y


@pytest.mark.parametrize("dynamic", [False, True])
def test_sizes_that_depend_on_data(dynamic):
    x, rows = randn(4, 5), torch.tensor([True, False, True, True])
    one, three = torch.arange(5) == 2, torch.arange(5) > 1
    check(lambda x: x[x > 0].exp(), x, dynamic=dynamic)
    check(lambda x: x[x > 100].sum(), x, dynamic=dynamic)
    check(lambda x, mask: x[:, mask].softmax(1), x, three, dynamic=dynamic)
    check(lambda x, mask, columns: x[mask, columns] * 2, x, rows, torch.tensor([[1], [-1]]), dynamic=dynamic)
    check(lambda x, mask: x[mask.nonzero()[:, 0]] @ x.T, x, rows, dynamic=dynamic)
    check(lambda x, count: x * count.sum().item(), x, rows, dynamic=dynamic)
    check(put, x.detach(), rows, one, dynamic=dynamic)
    check(lambda x: x.unique(return_counts=True, dim=-1), (x > 0).long(), dynamic=dynamic)
    check(lambda x: x.unique_consecutive(dim=-1), (x[:2] > 0).long(), dynamic=dynamic)


def test_a_program_serves_each_count():
    pick = torch.compile(lambda x: x[x > 0] + 1, backend="tensord", fullgraph=True)
    for start in (-9, -2, 3):
        x = torch.arange(start, start + 6)
        assert pick(x).tolist() == [each + 1 for each in x.tolist() if each > 0]


@pytest.mark.parametrize("function", [torch.linalg.det, torch.linalg.slogdet])
def test_determinants_in_both_layouts(function):
    check(function, randn(2, 4, 4))
    check(function, torch.randn(2, 4, 4).mT.requires_grad_())


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
def test_the_fast_path_of_an_encoder_layer(options, device):
    layer, x = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, **options).eval(), torch.randn(2, 5, 16)
    padding, future = torch.arange(5) >= torch.tensor([[3], [5]]), torch.ones(5, 5).triu(1).bool()

    def run(x, padding, future):
        attended = layer.self_attn(x, x, x, padding)
        return layer(x), layer(x, future), layer(x, None, padding), layer(x, future, padding), attended

    with torch.no_grad():
        want = run(x, padding, future)
        layer.to(device)
        function = torch.compile(run, backend="tensord", fullgraph=True) if device == "cpu" else run
        got = function(*[each.to(device) for each in (x, padding, future)])
    torch.testing.assert_close(got, want, check_device=False)


@pytest.mark.parametrize("shapes", [([24, 16], [3, 16, 8]), ([8, 24], [24, 16]), ([3, 8, 16], [16, 24])])
def test_grouped_products(shapes):
    x, y = (torch.randn(shape).bfloat16().requires_grad_() for shape in shapes)
    check(torch._grouped_mm, x, y, torch.tensor([8, 8, 24], dtype=torch.int32))


@pytest.mark.skipif(torch.__version__ < "2.16", reason="older releases refuse them")
def test_bounds_beyond_the_type():
    x = torch.tensor([0, 1, 200], dtype=torch.uint8)
    check(lambda x: functional.hardtanh(x, -1, 100), x)


def test_strided_views_of_a_result():
    check(lambda x: x.exp().T.as_strided([3, 2], [2, 5], 1) + 1, randn(4, 5))
    with pytest.raises(NotImplementedError, match="outside its operand"):
        check(lambda x: x.as_strided([4], [1], 0) + 1, torch.randn(8)[2:5])


@pytest.mark.parametrize(
    "function, error",
    [
        (lambda x: torch.linalg.inv(x * 0), torch.linalg.LinAlgError),
        (lambda x: torch.linalg.cholesky(-x @ x.T), torch.linalg.LinAlgError),
        (lambda x: 1 // (x * 0).long(), RuntimeError),
    ],
)
def test_errors_that_depend_on_data(function, error):
    with pytest.raises(error, match="singular|positive-definite|ZeroDivision"):
        torch.compile(function, backend="tensord", fullgraph=True)(torch.randn(3, 3))


@pytest.mark.parametrize(
    "kind, options",
    [
        ("AdamW", {"foreach": True, "amsgrad": True}),
        ("AdamW", {"fused": True, "amsgrad": True, "maximize": True}),
        ("Adam", {"fused": True, "weight_decay": 0.1}),
        ("SGD", {"foreach": True, "momentum": 0.9, "nesterov": True}),
        ("SGD", {"fused": True, "momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}),
        ("Adagrad", {"fused": True, "lr_decay": 0.1}),
        ("RMSprop", {"foreach": True, "centered": True, "momentum": 0.5}),
        ("NAdam", {"foreach": True}),
    ],
)
def test_optimizers(kind, options):
    def train(device):
        torch.manual_seed(0)
        weights = [torch.randn(shape).to(device).requires_grad_() for shape in ([3, 4], [5])]
        optimizer = getattr(torch.optim, kind)(weights, lr=0.1, **options)
        for _ in range(3):
            for each in weights:
                each.grad = torch.randn(each.shape).to(device)
            torch.nn.utils.clip_grad_norm_(weights, 1, foreach=True)
            optimizer.step()
        return [each.cpu() for each in weights]

    torch.testing.assert_close(train("tensord"), train("cpu"))
