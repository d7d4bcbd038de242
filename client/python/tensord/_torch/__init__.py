"""Runs PyTorch programs on a tensord server."""
