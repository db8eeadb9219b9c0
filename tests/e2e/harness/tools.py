"""The programs that scripts/install-tools has installed."""

from pathlib import Path

from . import namespace


def installed(name):
    """The tool's folder, with its programs in `bin`, at a path that every user can reach."""
    source, view = namespace.ROOT / "build-tools" / name, Path("/run/tools", name)
    assert (source / ".installed").exists(), f"{name} is missing: run scripts/install-deps test"
    if not view.exists():
        view.mkdir(parents=True)
        namespace.mount(source, view, flags=namespace.MS_BIND)
    return view
