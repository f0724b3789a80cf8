"""The agent as the kubelet's DRA plugin. Only `serving` needs the extra `kubernetes`."""

import os

# Before grpc is imported. `serve --agent` forks for long searches, whose processes never call it.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
