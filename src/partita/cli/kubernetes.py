"""`partita kubernetes`."""

from collections.abc import Iterator

from cyclopts import App
from rich.text import Text

from partita.api.kubernetes import Cluster, Forgotten, NodeSlices
from partita.api.replies import Page
from partita.cli.options import COMMON, Common, Name, connected, valid_name
from partita.cli.terminal import line, show, show_json, table
from partita.cli.wording import counted
from partita.client.errors import decoded

kubernetes = App(name="kubernetes", help="Serve Kubernetes as its DRA driver.")


@kubernetes.command(sort_key=0)
def status(*, node: Name = None, options: Common = COMMON) -> None:
    """Say what the cluster can do, which slices each node has, and what was left out and why.

    Parameters
    ----------
    node
        Only this node.
    """
    with connected(options) as client:
        cluster = decoded(client._send("GET", "/v1/kubernetes", {}), Cluster)
        pages = client._pages("/v1/kubernetes/nodes", {"node": node}, Page[NodeSlices])
        nodes = list(pages) if cluster.abilities else []
    if options.json:
        show_json({"cluster": cluster, "nodes": nodes})
        return
    show(*_overview(cluster), *(block for one in nodes for block in _blocks(one)))
    if cluster.abilities and not nodes:
        where = f" of {node}" if node else ""
        show(f"No device{where} is in a pool of Kubernetes'. `partita pool move` puts some there.")


def _overview(cluster: Cluster) -> Iterator[Text]:
    if not cluster.configured:
        yield line("The server serves no cluster. Start it with --kubeconfig FILE or --in-cluster.")
    elif (can := cluster.abilities) is None:
        yield line("The server has yet to learn what the cluster can do.")
    else:
        yield line(f"Kubernetes {cluster.version}, cluster {cluster.id}", "bold")
        rows = [
            ("slice layout", can.layout),
            ("counters", "yes" if can.counters else "no: only shapes that do not overlap are published"),
            ("taints", "yes" if can.taints else "no: a closed card's free devices are withdrawn"),
            ("binding conditions", "yes" if can.binding_conditions else "no: a refusal evicts the pod"),
        ]
        yield from (line(f"  {name:<18}  {value}") for name, value in rows)
    yield from (line(f"Trouble with {one}", "yellow") for one in cluster.troubles)
    for other, n in cluster.claims.items():
        if other != cluster.id and (cluster.id or not cluster.configured):
            advice = f"Once its pods have stopped: partita kubernetes forget {other}"
            yield line(f"A cluster that is not served has {counted(n, 'claim')}. {advice}", "yellow")


def _blocks(its: NodeSlices) -> Iterator[Text]:
    alias = f" (the Node {its.host})" if its.host not in (None, its.node) else ""
    yield line(f"{its.node}{alias}: {counted(its.claims, 'claim')}", "bold")
    if its.trouble:
        yield line(f"  Its slices are not published as they should be: {its.trouble}", "yellow")
    if rows := [(one.name, one.devices, one.generation or "missing") for one in its.slices]:
        yield table(("SLICE", "DEVICES", "GENERATION"), rows, right=(1, 2), indent=2)
    else:
        yield line("  It has nothing to publish.")
    cards: dict[tuple[str, str], list[str]] = {}
    for one in its.left_out:
        cards.setdefault((one.what, one.why), []).append(one.card)
    yield from (line(f"  Left out of {', '.join(names)}: {what}: {why}.") for (what, why), names in cards.items())


@kubernetes.command(sort_key=1)
def forget(cluster: str, /, *, options: Common = COMMON) -> None:
    """Release the claims of a cluster that is no longer served. Its pods must have stopped.

    Parameters
    ----------
    cluster
        Its id, as `partita kubernetes status` gives it.
    """
    with connected(options) as client:
        forgotten = decoded(client._send("DELETE", f"/v1/clusters/{valid_name(cluster)}", {}), Forgotten)
    if options.json:
        show_json(forgotten)
    else:
        show(f"Releasing {counted(forgotten.claims, 'claim')}.")
