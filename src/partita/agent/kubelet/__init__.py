"""The agent as the kubelet's DRA plugin. Only `serving` needs the extra `kubernetes`."""
