"""The workmem server. Run it with `workmem serve`, or inside your own process with `embedded()`."""

from workmem_server.clock import ManualClock
from workmem_server.inprocess import EmbeddedServer, embedded

__all__ = ["EmbeddedServer", "ManualClock", "embedded"]
__version__ = "0.1.0"
