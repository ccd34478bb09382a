"""The embedded model: weights from the Hugging Face hub, served by llama.cpp in a child process.

Importing this package is cheap. The HTTP client loads for a download, and the libraries of the
`local` extra load only in child processes.
"""

from angelia.models.local.children import check_installed
from angelia.models.local.names import DEFAULT_MODEL
from angelia.models.local.progress import Report
from angelia.models.local.server import ensure_server, stop_servers
from angelia.models.local.server_folder import LocalServer
from angelia.models.local.weights import fetch_weights, find_weights

__all__ = [
    "DEFAULT_MODEL",
    "LocalServer",
    "Report",
    "check_installed",
    "ensure_server",
    "fetch_weights",
    "find_weights",
    "stop_servers",
]
