"""`partita token` and `partita project`."""

import re
import sys
import time
from typing import Annotated

from cyclopts import App, Parameter

from partita.cli.failure import Usage
from partita.cli.options import COMMON, Common, Flag, Name, connected, show_page, valid_name
from partita.cli.terminal import show, show_json, table
from partita.cli.wording import counted, moment
from partita.client import Project, Token
from partita.core.access import Role, TokenSpec, agent_token_name
from partita.core.errors import Invalid
from partita.core.tokens import name_for
from partita.formats.typed import quoted

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

token = App(name="token", help="Make, list and revoke tokens.")
project = App(name="project", help="Keep the projects that tokens can be members of.")


@token.command(name="create", sort_key=0)
def create_token(
    name: str | None = None,
    /,
    *,
    role: Role,
    project: Name = None,
    node: Name = None,
    expires: Annotated[str | None, Parameter(metavar="TIME")] = None,
    uses: int | None = None,
    options: Common = COMMON,
) -> None:
    """Make a token and print it. It cannot be shown again.

    Parameters
    ----------
    name
        What the history calls its holder. An agent's token takes none: it is named after its node.
    role
        What it may do. With a join token, an agent gets a token of its own.
    project
        A member's project.
    node
        An agent's node, or the only node that a join token is for.
    expires
        Its life, such as 90m, 12h or 30d. By default it has no end, but a join token lasts a day.
    uses
        How many agents can enrol with a join token. By default 1.
    """
    seconds = None if expires is None else _seconds(expires)
    try:
        name_for(TokenSpec(role, name, project, node, seconds, uses))
    except Invalid as error:
        what = "a name" if error.path == ("name",) else f"--{error.path[0]}"
        raise Usage(re.sub(r" this$", f" {what}", error.problem)) from None
    with connected(options) as client:
        made = client.create_token(name, role, project=project, node=node, seconds=seconds, uses=uses)
    if options.json:
        show_json(made)
        return
    # Alone on the output, so that it can be sent to a file.
    print(made.secret)
    print(f"Made {made.name}: {described(made)}. The token cannot be shown again.", file=sys.stderr)


def _seconds(text: str) -> float:
    if not (match := re.fullmatch(r"([0-9]{1,10}(?:\.[0-9]+)?)([smhd])", text)):
        raise Usage(f"--expires {quoted(text)} is not a number with s, m, h or d after it, such as 30d")
    return float(match[1]) * _UNITS[match[2]]


@token.command(name="list", sort_key=1)
def list_tokens(*, role: Role | None = None, project: Name = None, options: Common = COMMON) -> None:
    """List tokens.

    Parameters
    ----------
    role
        Only those of this role.
    project
        Only this project's members.
    """
    with connected(options) as client:
        found = list(client.tokens(role=role, project=project))
    if options.json:
        show_page(found)
    elif found:
        rows = [(one.name, one.role, one.project or one.node or "-", moment(one.created), _life(one)) for one in found]
        show(table(("NAME", "ROLE", "FOR", "CREATED", "STATE"), rows))
    else:
        show("No tokens match." if role or project else "No tokens. `partita token create` makes one.")


def _life(one: Token) -> str:
    if one.revoked or one.uses == 0:
        return "revoked" if one.revoked else "used up"
    if one.expires is None:
        return "valid"
    if one.expires <= time.time():
        return "expired"
    return f"valid until {moment(one.expires)}" + (f", for {counted(one.uses, 'use')}" if one.uses else "")


def described(one: Token) -> str:
    scope = f" in the project {one.project}" if one.project else f" for the node {one.node}" if one.node else ""
    return f"role {one.role}{scope}" + ("" if one.expires is None else f", {_life(one)}")


@token.command(name="revoke", sort_key=2)
def revoke_token(name: str | None = None, /, *, node: Name = None, options: Common = COMMON) -> None:
    """Revoke a token at once. Its claims, and a node's partitions, stay.

    Parameters
    ----------
    name
        The token's name.
    node
        In place of a name: the token of this node's agent.
    """
    if (name is None) == (node is None):
        raise Usage("give a token's name, or --node")
    name = name or agent_token_name(node or "")
    with connected(options) as client:
        client.revoke_token(name)
    if not options.json:
        show(f"Revoked {name}.")


@project.command(name="create", sort_key=0)
def create_project(name: str, /, *, raw: Flag = False, options: Common = COMMON) -> None:
    """Make a project.

    Parameters
    ----------
    raw
        Its members may have raw regions and whole FPGAs, to program for themselves.
    """
    with connected(options) as client:
        _show_project(client.create_project(valid_name(name), raw=raw), options)


@project.command(name="list", sort_key=1)
def list_projects(*, options: Common = COMMON) -> None:
    """List projects."""
    with connected(options) as client:
        found = list(client.projects())
    if options.json:
        show_page(found)
    elif found:
        show(table(("NAME", "RAW"), [(one.name, "yes" if one.raw else "no") for one in found]))
    else:
        show("No projects. `partita project create NAME` makes one.")


@project.command(name="set", sort_key=2)
def set_project(
    name: str, /, *, raw: Annotated[bool, Parameter(negative="--no-raw")], options: Common = COMMON
) -> None:
    """Change what a project's members may claim from now on.

    Parameters
    ----------
    raw
        Whether they may have raw regions and whole FPGAs.
    """
    with connected(options) as client:
        _show_project(client.set_project(name, raw=raw), options)


@project.command(name="delete", sort_key=3)
def delete_project(name: str, /, *, options: Common = COMMON) -> None:
    """Delete a project that has no claims and no tokens."""
    with connected(options) as client:
        client.delete_project(name)
    if not options.json:
        show(f"Deleted {name}.")


def _show_project(one: Project, options: Common) -> None:
    if options.json:
        show_json(one)
    else:
        show(f"The members of {one.name} {'may' if one.raw else 'may not'} have raw regions and whole FPGAs.")
