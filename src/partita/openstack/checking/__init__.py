"""`partita openstack check`: what an operator must change for Nova to work with Partita. It changes nothing."""
