"""Moves this process into a network and a mount namespace from which nothing leads out."""

import atexit
import ctypes
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]

RESOLVER = "127.0.0.53"
# The whole /24 and /64 are routed to loopback but are on no interface, so they pass for public.
PUBLIC_V4, PUBLIC_V6 = "203.0.113.10", "2001:db8:113::10"
# These are on an interface.
OWN_V4, OWN_V6 = "192.0.2.1", "2001:db8:2::1"
# Packets for this /24 and /64 vanish without an answer.
SILENT_V4, SILENT_V6 = "198.51.100.10", "2001:db8:100::10"

NETWORK = f"""
link set lo up
address add {OWN_V4}/32 dev lo
address add {OWN_V6}/128 dev lo nodad
route add local 203.0.113.0/24 dev lo src {OWN_V4}
route add local 2001:db8:113::/64 dev lo
link add silent type veth peer name silent-peer
link set silent arp off addrgenmode none
link set silent-peer addrgenmode none
link set silent up
link set silent-peer up
route add 198.51.100.0/24 dev silent
route add 2001:db8:100::/64 dev silent
"""

# The kernel gives these to no other socket, so that a test can count on binding them.
RESERVED_PORTS = "40053,50051"

SYSTEM_FILES = {
    "resolv.conf": f"nameserver {RESOLVER}\n",
    "hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n"
                     "services: files\nprotocols: files\n",
}

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/bin"
KEPT_VARIABLES = ("PYTEST_", "PYTHONDONTWRITEBYTECODE", "GCOV_", "COLUMNS", "EGRESSCTL_BUILD")
LATEST_LIBRARIES = ("libssl.", "libcrypto.", "libcares.", "libnghttp2.", "libz.")
SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "exitcode=99",
    "UBSAN_OPTIONS": "exitcode=99:print_stacktrace=1",
}

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
MS_BIND, MS_REC, MS_PRIVATE, MNT_DETACH = 0x1000, 0x4000, 0x40000, 2

libc = ctypes.CDLL(None, use_errno=True)


def check(result, what):
    if result != 0:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")


def mount(source, target, kind="", flags=0, options=""):
    check(libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(),
                     ctypes.c_ulong(flags), options.encode()), f"mount {target}")


def has_many_users():
    """False in a user namespace that maps only one."""
    return Path("/proc/self/uid_map").read_text().split()[2] != "1"


def unshare():
    # A process with threads cannot make a user namespace. xdist's workers have threads, but they
    # are root by then: they inherit the namespace of their controller.
    uid, gid = os.geteuid(), os.getegid()
    if uid != 0:
        check(libc.unshare(CLONE_NEWUSER), "the tests need root or user namespaces")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
        Path("/proc/self/gid_map").write_text(f"0 {gid} 1")
    check(libc.unshare(CLONE_NEWNET | CLONE_NEWNS), "the tests need namespaces of their own")
    mount("none", "/", flags=MS_REC | MS_PRIVATE)


def make_work_folder():
    work = Path(tempfile.mkdtemp(prefix="egress-", dir="/tmp"))
    mount("tmpfs", work, "tmpfs", options="mode=755")
    atexit.register(work.rmdir)
    atexit.register(libc.umount2, bytes(work), MNT_DETACH)
    return work


def replace_system_files(work):
    # The sockets of nscd and systemd-resolved would carry lookups out of the namespace.
    mount("tmpfs", "/run", "tmpfs", options="mode=755")
    for name, text in SYSTEM_FILES.items():
        target = Path("/etc", name).resolve()
        if target.is_relative_to("/run"):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.touch()
        if target.exists():
            (work / name).write_text(text)
            mount(work / name, target, flags=MS_BIND)


def share_coverage_counts(build, folder):
    """gcov complains on standard error unless every user can reach and write its counts, and a
    confined process can write only below its program's folder."""
    mount(build, folder, flags=MS_BIND)
    for notes in folder.rglob("*.gcno"):
        notes.with_suffix(".gcda").touch()
        notes.with_suffix(".gcda").chmod(0o666)
    os.environ.update(GCOV_PREFIX=str(folder), GCOV_PREFIX_STRIP=str(len(build.parts) - 1),
                      GCOV_ERROR_FILE="/dev/null")


def install_programs(build, work):
    """Copies them to where any user can run them, and no rebuild changes them."""
    data = build / "egressd-data"  # another commit's programs need that commit's data
    shutil.copytree(data if data.exists() else ROOT / "data", work / "data")
    (work / "bin").mkdir()
    if any(build.glob("*/*.gcno")):
        share_coverage_counts(build, work / "bin")
        return
    (work / "bin/egressd-data").symlink_to("../data")
    ctl_build = Path(os.environ.get("EGRESSCTL_BUILD", build))
    for program in (build / "egressd", build / "egressd-helper", ctl_build / "egressctl",
                    ctl_build / "egressctl-archive"):
        if program.exists():
            shutil.copyfile(program, work / "bin" / program.name)
            (work / "bin" / program.name).chmod(0o755)
    # Those of the flavour `latest`, each by the name that programs ask for.
    for library in build.glob("libraries/lib/*.so.*"):
        if library.stem.endswith(".so") and library.name.startswith(LATEST_LIBRARIES):
            (work / "bin/libraries/lib").mkdir(parents=True, exist_ok=True)
            shutil.copy(library, work / "bin/libraries/lib")


def reset_signals():
    """A background job or nohup ignores some, and every program under test would inherit that."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Python's own
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def enter():
    """Returns a folder in memory that all users can read, and that goes with this process."""
    build = Path(os.environ.get("EGRESS_BUILD", ROOT / "build")).resolve()
    kept = {name: value for name, value in os.environ.items() if name.startswith(KEPT_VARIABLES)}
    os.umask(0o022)
    reset_signals()
    unshare()
    work = make_work_folder()
    os.environ.clear()
    os.environ.update(kept, **SANITIZER_OPTIONS, PATH=f"{work}/bin:{SYSTEM_PATH}", HOME=str(work),
                      LANG="C.UTF-8", EGRESS_BUILD=str(build))
    shutil.copy(ROOT / "tests/e2e/tsan.supp", work)  # where any user can read it
    os.environ["TSAN_OPTIONS"] = f"exitcode=99:suppressions={work}/tsan.supp"
    # pytest would name its folder after root, and find that of the real one.
    os.environ["PYTEST_DEBUG_TEMPROOT"] = str(work)
    subprocess.run(["ip", "-batch", "-"], input=NETWORK, text=True, check=True)
    Path("/proc/sys/net/ipv4/ip_local_reserved_ports").write_text(RESERVED_PORTS)
    replace_system_files(work)
    install_programs(build, work)
    return work


def is_sanitized():
    makefile = Path(os.environ["EGRESS_BUILD"], "Makefile").read_text()
    return any(line.startswith("CFLAGS =") and "-fsanitize" in line
               for line in makefile.splitlines())
