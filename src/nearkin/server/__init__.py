"""An HTTP service and a web page over one gallery."""

from nearkin.server.app import create_app
from nearkin.server.guard import Keys
from nearkin.server.running import serve

__all__ = ["Keys", "create_app", "serve"]
