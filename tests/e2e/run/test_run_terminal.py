"""`egressctl run` on a terminal."""

import shlex
import signal
import termios

import pytest

from harness import wait_for
from harness.jail import PYTHON, Terminal

FULL_SCREEN = """
import curses
def main(screen):
    screen.timeout(50)  # or it would miss a resize that comes just before it starts to wait
    key = "none"
    while key != "q":
        screen.clear()
        screen.addstr("size %dx%d key %s." % (*screen.getmaxyx(), key))
        while (code := screen.getch()) < 0:
            pass
        key = curses.keyname(code).decode()
curses.wrapper(main)
"""


@pytest.fixture
def terminal(jail):
    opened = []

    def start(*command):
        opened.append(Terminal(jail.daemon, *command))
        return opened[-1]

    yield start
    for each in opened:
        each.close()


@pytest.fixture
def shell(jail, terminal):
    """An interactive shell outside the jail."""
    bash = terminal(*jail.become, "bash", "--norc", "--noediting")
    bash.expect("prompt> ")
    return bash


def jailed(*command):
    return shlex.join(["egressctl", "run", "-q", "--", *command])


def test_a_full_screen_program_gets_keys_and_resizes(jail, terminal):
    tty = terminal(*jail.command(*PYTHON, FULL_SCREEN))
    tty.expect("size 24x80 key none.")
    tty.type("\x1bOA")
    tty.expect("size 24x80 key KEY_UP.")
    tty.resize(40, 100)
    tty.expect("size 40x100 key KEY_RESIZE.")
    tty.type("q")
    tty.expect("0 requests\r\n")
    assert tty.wait() == 0 and tty.modes() == tty.first_modes


@pytest.mark.parametrize("redirection", ["", "> /dev/null", "< /dev/null"])
def test_ctrl_c_interrupts_the_command_and_its_children(jail, terminal, redirection):
    script = "trap 'echo trapped >&2' INT; sh -c 'echo ready >&2; exec sleep 600'; exit $?"
    tty = terminal("sh", "-c", f'exec "$@" {redirection}', "-", *jail.command("sh", "-c", script))
    tty.expect("ready\r\n")
    tty.type("\x03")
    tty.expect("trapped")
    assert tty.wait() == 128 + signal.SIGINT and tty.modes() == tty.first_modes


def test_all_output_arrives(jail, terminal):
    tty = terminal(*jail.command("seq", "30000", flags=["-q"]))
    tty.expect("30000\r\n")
    assert tty.screen == b"".join(b"%d\r\n" % number for number in range(1, 30001))


def test_the_callers_terminal_is_out_of_reach(jail, terminal):
    probe = """
import fcntl, os, termios
print(sorted(os.listdir("/dev/pts")), os.ttyname(0), os.isatty(os.openpty()[1]))
fcntl.ioctl(0, termios.TIOCSTI, b"x")
"""
    tty = terminal(*jail.command(*PYTHON, probe))
    tty.expect("['0', 'ptmx'] /dev/pts/0 True")
    tty.expect("PermissionError")


def test_typed_lines_and_ctrl_d_reach_a_command_whose_output_is_a_file(shell, scratch):
    shell.type(jailed("sh", "-c", "echo re''ady >&2; head -1; echo then; cat") + " > out\n")
    shell.expect("ready\r\n")
    shell.type("one\ntwx\x7fo\n\x04")
    shell.expect("prompt> ")
    assert (scratch / "out").read_text() == "one\nthen\ntwo\n"
    assert shell.screen.count(b"one") == 1


def test_a_password_is_asked_for_unseen_while_the_streams_are_pipes(shell):
    ask = "import getpass; print(input(), getpass.getpass('Pass' + 'word: '))"
    shell.type(f"echo piped | {jailed(*PYTHON, ask)} | tr a-z A-Z\n")
    shell.expect("Password: ")
    shell.type("hush\n")
    shell.expect("PIPED HUSH")
    shell.expect("prompt> ")
    assert b"hush" not in shell.screen and shell.modes() == shell.first_modes


def test_a_pager_after_it_keeps_the_keyboard(shell):
    pager = ("import os, tty; keys = os.open('/dev/tty', 0); tty.setcbreak(keys); input(); "
             "print('pag' + 'ing', flush=True); open('go').read(); print(os.read(keys, 1))")
    shell.type(f"mkfifo go; {jailed('sh', '-c', 'echo; sleep 600')} | "
               f"{shlex.join([*PYTHON, pager])}\n")
    shell.expect("paging")
    shell.type("q")
    open("go", "w").close()
    shell.expect("b'q'")


def test_ctrl_z_suspends_it_and_fg_resumes_it(shell):
    shell.type(jailed("sh", "-c", "echo re''ady; read line; echo got $line") + "\n")
    shell.expect("ready")
    shell.type("\x1a")
    shell.expect("Stopped")
    shell.expect("prompt> ")
    assert shell.modes() == shell.first_modes
    shell.type("fg\n")
    wait_for(lambda: not shell.modes()[3] & termios.ICANON, "the terminal to be taken again")
    shell.type("more\r")
    shell.expect("got more")


def test_in_the_background_it_leaves_the_terminal_alone(shell):
    shell.type(jailed("sh", "-c", "echo re''ady; read line; echo got $line") + " &\n")
    shell.expect("ready")
    assert shell.modes() == shell.first_modes
    shell.type("echo $((6 * 7)); fg\n")
    shell.expect("42\r\n")
    wait_for(lambda: not shell.modes()[3] & termios.ICANON, "the terminal to be taken")
    shell.type("more\r")
    shell.expect("got more")


def test_closing_the_terminal_hangs_up_on_the_command(jail, terminal):
    tty = terminal(*jail.command("sh", "-c", "echo ready; exec sleep 600"))
    tty.expect("ready")
    tty.close()
    assert tty.wait() == 128 + signal.SIGHUP


@pytest.mark.parametrize("flags", [(), ("--clipboard",)])
def test_the_clipboard_is_out_of_reach_unless_it_is_given(jail, terminal, flags):
    script = (r"printf 'one\033]52;c;aGk=\007two\033]5'; read go; "
              r"printf '2;c;aGk=\033\\\033]0;title\007three\033]52'")
    screen = terminal(*jail.command("sh", "-c", f"stty -echo; {script}", flags=flags))
    screen.expect("two")
    screen.type("\n")
    screen.expect("\negressctl: 0 B up")
    assert screen.screen.count(b"\x1b]52;c;aGk=") == (2 if flags else 0)
    assert flags or b"onetwo\x1b]0;title\x07three\r\n" in screen.screen
