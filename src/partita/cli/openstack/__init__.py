"""`partita openstack`."""

from cyclopts import App

# Each command's name and its module.
_COMMANDS: tuple[tuple[str, str], ...] = (
    ("offers", "offers"),
    ("profile", "profile"),
    ("check", "check"),
    ("import", "importing"),
)

openstack = App(name="openstack", help="Serve Nova in Cyborg's place.")
for _place, (_name, _module) in enumerate(_COMMANDS):
    openstack.command(f"partita.cli.openstack.{_module}:{_module}", name=_name, sort_key=_place)
