"""The address on which a PLC transport listens."""

import ipaddress
from urllib.parse import urlsplit

from blemish.errors import BlemishError


def parse_listen_address(address: str, argument_name: str, default_port: int) -> tuple[str, int]:
    """Return the IP address and port of `address`, which is `HOST[:PORT]`."""
    try:
        url = urlsplit(f"//{address}")
        return str(ipaddress.ip_address(url.hostname or "")), url.port or default_port
    except ValueError:
        raise BlemishError(
            f"`{argument_name}` must be an address such as 192.168.0.5:{default_port}, not {address!r}."
        ) from None
