import copy

import torch


def compiled(function, **options):
    return torch.compile(function, backend="tensord", **{"fullgraph": True} | options)


def twin(model, device):
    return copy.deepcopy(model).to(device)


def assert_close(got, want, tolerance=1e-4):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, check_device=False)
