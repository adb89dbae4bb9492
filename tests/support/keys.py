"""Options that give fx a key."""


def key_if_needed(spec, key):
    """A key is refused beside a pipeline that would leave the output plain."""
    return ("--key-file", key) if "encrypted" in spec else ()
