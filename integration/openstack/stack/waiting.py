import time

PATIENCE = 120


def until(condition, what="it", seconds=PATIENCE):
    """The condition's first true value. It is asked less and less often, since OpenStack's answers are dear."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"waited {seconds} s for {what}"
        time.sleep(min(0.1 + waited / 10, 2))
    return result
