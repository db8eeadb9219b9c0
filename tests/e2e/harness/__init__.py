"""What the end-to-end tests are written with. CONTRIBUTING.md has the tour."""

from .client import Client, Refused, client_hello
from .message import Headers, payload
from .namespace import OWN_V4, OWN_V6, PUBLIC_V4, PUBLIC_V6, RESOLVER, ROOT, SILENT_V4, SILENT_V6
from .process import run
from .waiting import BRIEF, PATIENCE, in_parallel, keep_clear_of_midnight, wait_for
from .wire import Aborted, Wire

__all__ = [
    "Aborted", "BRIEF", "Client", "Headers", "OWN_V4", "OWN_V6", "PATIENCE", "PUBLIC_V4",
    "PUBLIC_V6", "RESOLVER", "ROOT", "Refused", "SILENT_V4", "SILENT_V6", "Wire", "client_hello",
    "in_parallel", "keep_clear_of_midnight", "payload", "run", "wait_for",
]
