"""Importing this gives PyTorch the device "tensord", which then takes the place of CUDA in `torch.accelerator`."""

from tensord._torch.device.registration import register as _register

_register()
