"""The tensord device: PyTorch's spare device type, with kernels that are written in Python."""
