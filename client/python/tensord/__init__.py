"""Runs JAX and PyTorch programs on a tensord server. This module is for what they have no word for.

For JAX, set JAX_PLATFORMS=tensord,cpu. For PyTorch, use torch.compile(backend="tensord"), or import tensord.torch.
"""

from tensord._library import Error
from tensord._server import Status, private_server, set_client_name, status
from tensord._sharing import lookup, publish, unpublish
from tensord._stopping import cancel

__all__ = ["Error", "Status", "cancel", "lookup", "private_server", "publish", "set_client_name", "status", "unpublish"]
