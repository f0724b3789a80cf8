"""YAML's nodes as plain data, changing nothing that was written, and the line of any field."""

import re
import warnings
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import ReusedAnchorWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from partita.core.errors import Path
from partita.formats.typed import quoted, tidy

MAX_DEPTH = 64
MAX_VALUES = 2_000_000
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
TOO_MANY = f"the file has more than the limit of {MAX_VALUES:,} values"

_TAG = "tag:yaml.org,2002:"
_WHOLE = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,19}|[1-9][0-9]{0,2}(?:_[0-9]{3}){1,6})")
DECIMAL = re.compile(r"[+-]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][+-]?[0-9]+)?")


class TreeError(Exception):
    def __init__(self, problem: str, node: Node, path: Path = ()) -> None:
        super().__init__(problem)
        self.problem = problem
        self.line: int = node.start_mark.line + 1
        self.path = path


class _Composer(Composer):
    """Stops at the limits, since a node takes a kilobyte."""

    values = levels = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_key = isinstance(parent, MappingNode) and index is None
        self.values += not is_key
        if self.values > MAX_VALUES or self.levels > MAX_DEPTH:
            raise TreeError(TOO_DEEP if self.levels > MAX_DEPTH else TOO_MANY, parent)
        self.levels += 1
        node = super().compose_node(parent, index)
        self.levels -= 1
        return node

    def compose_scalar_node(self, anchor: Any) -> Any:
        node = super().compose_scalar_node(anchor)
        if not node.value.isascii():
            # As in JSON, two escapes may make one character. ruamel leaves them apart.
            node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return node


def compose(text: str, *, several: bool = False) -> Node | None:
    """With `several`, a list of the documents, so that the limits hold for all together."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _Composer
    with warnings.catch_warnings(action="ignore", category=ReusedAnchorWarning):
        if several:
            documents = list(yaml.compose_all(text))
            return SequenceNode(_TAG + "seq", documents, documents[0].start_mark) if documents else None
        root: Node | None = yaml.compose(text)
    return root


def number(text: str) -> int | float | str:
    """A number, unless that would lose the spelling: `12.10`, `0042`, `20e1` and `0x10de` are versions and ids."""
    if _WHOLE.fullmatch(text):
        return int(text)
    return float(text) if DECIMAL.fullmatch(text) and repr(float(text)) == text else text


def plain(root: Node, most: int) -> object:
    """The data in a tree, if it has at most `most` characters once its aliases are written out."""
    return _Builder(most).build(root, ())[0]


class _Builder:
    def __init__(self, most: int) -> None:
        self.most = most
        # An alias shares its anchor's data, so a bomb is weighed without being expanded.
        self.anchored: dict[int, tuple[object, int]] = {}

    def build(self, node: Node, path: Path) -> tuple[object, int]:
        if id(node) in self.anchored:
            return self.anchored[id(node)]
        if len(path) > MAX_DEPTH:
            raise TreeError(f"{TOO_DEEP}, or an alias contains itself", node)
        built: tuple[object, int]
        if isinstance(node, MappingNode) and node.tag == _TAG + "map":
            built = self._mapping(node, path)
        elif isinstance(node, SequenceNode) and node.tag == _TAG + "seq":
            items = [self.build(item, (*path, index)) for index, item in enumerate(node.value)]
            built = [item for item, _ in items], 1 + sum(size for _, size in items)
        else:
            built = _scalar(node, path), 1 + len(node.value)
        if built[1] > self.most:
            raise TreeError(f"aliases expand this to more than {self.most:,} characters", node, path)
        if node.anchor:
            self.anchored[id(node)] = built
        return built

    def _mapping(self, node: MappingNode, path: Path) -> tuple[dict[str, object], int]:
        data: dict[str, object] = {}
        lines: dict[str, int] = {}
        total = 1
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                raise TreeError("a key must be text; quote a value that starts with '{' or '['", key_node, path)
            key = key_node.value
            if key in lines:
                raise TreeError(f"duplicate key {quoted(key)}, first on line {lines[key]}", key_node, (*path, key))
            lines[key] = key_node.start_mark.line + 1
            value, size = self.build(value_node, (*path, key))
            total += len(key) + size
            if total > self.most:
                break
            if key_node.tag != _TAG + "merge":
                data[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise TreeError("`<<` takes a mapping or a list of mappings", key_node, path)
                data.update({name: item for name, item in source.items() if name not in data})
        return data, total


def _scalar(node: Node, path: Path) -> object:
    tag = str(node.tag).removeprefix(_TAG) if isinstance(node, ScalarNode) else None
    if tag in ("str", "timestamp", "value", "merge"):
        return node.value
    if tag in ("int", "float"):
        return number(node.value)
    if tag == "bool":
        return node.value.lower() in ("true", "yes", "y", "on")
    if tag == "null":
        return None
    raise TreeError(f"the tag {quoted(str(node.tag).replace(_TAG, '!!'))} is not supported", node, path)


def line_of(root: Node, path: Path) -> int:
    """Where the field is written or, if it is not, the nearest thing that would hold it."""
    node = mark = root
    for step in path:
        if isinstance(node, SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = mark = node.value[step]
        elif entry := _entry(node, str(step)):
            mark, node = entry
        else:
            break
    return int(mark.start_mark.line) + 1


def _entry(node: Node, key: str) -> tuple[Node, Node] | None:
    """In the mapping or, depth first, in those that it merges."""
    waiting, seen = [node], set()
    while waiting:
        if isinstance(source := waiting.pop(), MappingNode) and id(source) not in seen:
            seen.add(id(source))
            for key_node, value in source.value:
                if key_node.tag == _TAG + "merge":
                    waiting += reversed(value.value) if isinstance(value, SequenceNode) else [value]
                elif key in (key_node.value, tidy(key_node.value)):
                    return key_node, value
    return None
