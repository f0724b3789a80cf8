"""How many values JSON's text holds, at far less cost than building them: two bytes of text can take 100."""

# One of these comes before every value but the outermost.
_SEPARATORS = b",[{"
_OTHERS = bytes(set(range(256)) - {*_SEPARATORS, ord('"')})


def has_more_values(text: bytes, most: int) -> bool:
    """Each list, mapping and scalar is a value, and a key is none."""
    if len(text) <= most or sum(map(text.count, _SEPARATORS)) < most:
        return False
    # Those in quotes do not count, and nor do those of empty lists and mappings.
    text = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, b" \t\r\n")
    marks = text.replace(b"[]", b"").replace(b"{}", b"").translate(None, _OTHERS).replace(b'""', b"")
    return sum(map(len, marks.split(b'"')[::2])) >= most
