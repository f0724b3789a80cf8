"""`python -m stack up|down FOLDER`. The folder's path must be short, since MariaDB's socket is in it."""

import argparse

from stack.cloud import Cloud
from stack.starting import start

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("action", choices=["up", "down"])
parser.add_argument("folder")
arguments = parser.parse_args()
cloud = Cloud(arguments.folder)
if arguments.action == "up":
    start(cloud)
else:
    cloud.services.stop_all()
