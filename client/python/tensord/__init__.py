"""Runs JAX programs on a tensord server: set JAX_PLATFORMS=tensord,cpu. This module is for what JAX has no word for."""

from tensord._library import Error
from tensord._server import Status, private_server, set_client_name, status
from tensord._sharing import lookup, publish, unpublish
from tensord._stopping import cancel

__all__ = ["Error", "Status", "cancel", "lookup", "private_server", "publish", "set_client_name", "status", "unpublish"]
