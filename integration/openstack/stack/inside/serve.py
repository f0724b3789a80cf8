"""A service's WSGI application for gunicorn, whose own arguments oslo.config must not see."""

import importlib
import sys


def application(module, *arguments):
    sys.argv = [module, *arguments]
    return importlib.import_module(module).application
