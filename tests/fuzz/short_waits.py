"""A hook that schemathesis loads."""

from contextlib import suppress

import schemathesis

LONGEST = 0.02


@schemathesis.hook
def before_call(context, case, kwargs):
    """Only a valid `wait` is changed, so that the others must still be refused."""
    with suppress(KeyError, TypeError, ValueError):
        given = case.query["wait"]
        [wait] = given if isinstance(given, list) else [given]
        if not isinstance(wait, bool) and float(wait) > LONGEST:
            case.query["wait"] = LONGEST
