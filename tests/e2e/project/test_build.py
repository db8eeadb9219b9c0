"""The programs as built and as installed."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness import ROOT, run

BUILD = Path(os.environ["EGRESS_BUILD"])


@pytest.mark.parametrize("program", ["egressd", "egressctl"])
def test_the_programs_are_hardened(program):
    elf = run("readelf", "--wide", "--segments", "--dynamic", "--dyn-syms",
              shutil.which(program)).stdout
    assert re.search(r"FLAGS_1.* NOW PIE", elf)
    assert "GNU_RELRO" in elf
    assert re.search(r"GNU_STACK.* RW +0x", elf)
    assert "__stack_chk_fail" in elf

    flags = re.search(r"^CFLAGS = (.*)", (BUILD / "Makefile").read_text(), re.MULTILINE)[1]
    can_fortify = re.search("-O[^0]", flags) and "-fsanitize" not in flags
    assert bool(re.search(r"__v?snprintf_chk", elf)) == bool(can_fortify)


def test_an_installed_copy_finds_its_data(scratch):
    prefix = scratch / "usr"
    run("make", "-C", BUILD, "-o", "Makefile", "install-data-local", f"prefix={prefix}")
    (prefix / "bin").mkdir()
    installed = shutil.copy(shutil.which("egressctl"), prefix / "bin")
    assert "pypi.org" in run(installed, "preset", "show", "pypi").stdout
    for path in filter(Path.is_file, (ROOT / "data").rglob("*")):
        copy = prefix / "share/egressd" / path.relative_to(ROOT / "data")
        assert copy.read_bytes() == path.read_bytes()

    run("make", "-C", BUILD, "-o", "Makefile", "uninstall-local", f"prefix={prefix}")
    assert not any(path.is_file() for path in (prefix / "share").rglob("*"))
