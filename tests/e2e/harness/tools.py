"""The programs that scripts/install-tools has installed, and the libraries under test."""

import ctypes
import re
import shutil
import unittest
from pathlib import Path

from . import namespace
from .process import run


def installed(name):
    """The tool's folder, with its programs in `bin`, at a path that every user can reach."""
    source, view = namespace.ROOT / "build-tools" / name, Path("/run/tools", name)
    if not (source / ".installed").exists():
        raise unittest.SkipTest(f"{name} is missing: with micromamba on PATH, run "
                                "scripts/install-deps test")
    if not view.exists():
        view.mkdir(parents=True)
        namespace.mount(source, view, flags=namespace.MS_BIND)
    return view


def library(name):
    """The copy of it that egressd runs with, such as of "libcrypto"."""
    linked = run("ldd", shutil.which("egressd")).stdout
    return ctypes.CDLL(re.search(rf"{name}\S* => (\S+)", linked)[1])
