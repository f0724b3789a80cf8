"""oslo.utils finds "my IP" by routing to an outside address, as it is imported. This keeps it on loopback."""

from oslo_utils import netutils

netutils.get_my_ipv4 = lambda: "127.0.0.1"
netutils.get_my_ipv6 = lambda: "::1"
