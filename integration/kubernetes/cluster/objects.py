"""Pods and claims, as a user would write them."""

IMAGE = "localhost/busybox:test"
ANY_DEVICE = {"kind": "DeviceClass", "metadata": {"name": "any"}, "spec": {}}


def request(device_class="any", count=1, **attributes):
    tests = [f'device.attributes["partita.dev"].{key} == "{value}"' for key, value in attributes.items()]
    return {"deviceClassName": device_class, "count": count, "selectors": [{"cel": {"expression": t}} for t in tests]}


def shipped(**options):
    """A request of the widest DeviceClass that deploy/kubernetes has."""
    return request("partita.dev", **options)


def claim(name, *requests):
    named = [{"name": f"r{n}", "exactly": one} for n, one in enumerate(requests)]
    return {"kind": "ResourceClaim", "metadata": {"name": name}, "spec": {"devices": {"requests": named}}}


def pod(name, *claims, node=None):
    """It prints its environment, and stays."""
    container = {
        "name": "main",
        "image": IMAGE,
        "command": ["sh", "-c", "trap exit TERM; env; echo started; sleep 86400 & wait"],
        "resources": {"claims": [{"name": one} for one in claims]},
    }
    spec = {
        "hostNetwork": True,
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
        "resourceClaims": [{"name": one, "resourceClaimName": one} for one in claims],
        "nodeSelector": {"kubernetes.io/hostname": node} if node else {},
    }
    return {"kind": "Pod", "metadata": {"name": name}, "spec": spec}


def allocated(its_claim):
    """The pool and the name of each device that a ResourceClaim has."""
    results = its_claim["status"].get("allocation", {}).get("devices", {}).get("results", [])
    return [(one["pool"], one["device"]) for one in results]
