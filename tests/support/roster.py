"""Key pairs and a roster for a masked run."""

from pathlib import Path

from support import fx


def new_roster(sites, path="roster"):
    """Each site's key is SITE.key. One that exists is kept."""
    for site in sites:
        if not Path(f"{site}.key").exists():
            fx("key", "generate", "--pair", "-o", f"{site}.key")
    Path(path).write_text("".join(Path(f"{site}.key.pub").read_text() for site in sites))
    return Path(path).resolve()
