"""`partita openstack`."""
