"""egressctl's command line, its help, its manual page and Tab completion."""

import re

import pytest

from harness import run


def ctl(*words, **options):
    return run("egressctl", *words, **options)


def test_every_command_has_examples_and_is_in_the_manual(scratch):
    overview = ctl("--help").stdout
    names = re.findall(r"^  ([a-z][a-z -]*?)  +\w", overview, re.MULTILINE)
    page = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", input=ctl("help", "--man").stdout)
    assert {"run", "allow-host", "secret set", "log verify"} <= set(names) and page.stderr == ""
    for name in names:
        text = ctl(*name.split(), "--help").stdout
        assert text.startswith(f"Usage: egressctl {name}") and "\nExamples:\n" in text
        assert re.search(f"^   {name}( |$)", page.stdout, re.MULTILINE)
    assert ctl("help", "ca").stdout == ctl("ca", status=2).stderr
    assert ctl(status=2).stderr == overview
    assert re.fullmatch(r"egressctl \d+\.\d+\.\d+\n", ctl("rules", "--version").stdout)
    assert not (scratch / "state").exists()


@pytest.mark.parametrize("words, message", [
    ("alow-host a.test", "did you mean `egressctl allow-host`?"),
    ("allow a.test", "did you mean `egressctl allow-host`?"),
    ("verify", "did you mean `egressctl log verify`?"),
    ("secret list", "did you mean `egressctl secret ls`?"),
    ("help usgae", "did you mean `egressctl usage`?"),
    ("xyzzy\x1b", "`xyzzy\\x1b`; `egressctl --help` lists them"),
    ("limit --uplaod 1MB", "did you mean --upload?"), ("-state x usage", "did you mean --state?"),
    ("--upload 1MB limit", "go after its name"), ("usage -x", "`usage` has no flag -x"),
    ("limit --upload --json", "--upload needs a value"), ("usage --reset=yes", "takes no value"),
    ("limit --bytes 1 --bytes 2", "given twice"), ("-s a usage -s b", "given twice"),
    ("approve", "needs ID"), ("usage now", "too many arguments"), ("-s ../x usage", "name"),
])
def test_bad_usage_says_what_was_meant(scratch, words, message):
    done = ctl(*words.split(), status=2)
    assert message in done.stderr
    assert done.json()["error"] == "invalid_argument" if "--json" in words else done.stdout == ""
    assert not (scratch / "state").exists()


def test_global_options_stand_anywhere_and_first_use_makes_the_state(scratch):
    assert ctl("secret", "--json", "ls", "--state=here").json() == []
    assert (scratch / "here").stat().st_mode & 0o777 == 0o700 and (scratch / "here/ca").is_dir()
    ctl("sandbox", "create", "--", "box")
    ctl("limit", "-sbox", "--requests=5")
    assert ctl("--json", "-s", "box", "usage").json()["limits"] == {"requests": 5}
    assert "sandbox create nope" in ctl("usage", "-s", "nope", status=1).stderr


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_lost_output_is_a_failure(redirection):
    done = run("sh", "-c", f"egressctl export {redirection}", status=1)
    assert "cannot write to standard output" in done.stderr


def test_colour_is_for_terminals_that_want_it():
    def on_terminal(**env):
        return run("script", "-qec", "egressctl usage", "/dev/null", env={"TERM": "xterm", **env})

    assert "\x1b[" in on_terminal().stdout
    assert "\x1b" not in on_terminal(NO_COLOR="1").stdout + ctl("usage").stdout


@pytest.mark.parametrize("line, expected", [
    ("sec", ["secret"]), ("-s box secret ", ["ls", "rm", "set"]), ("limit --up", ["--upload"]),
    ("limit --per ", ["day", "hour"]), ("scan b", ["block"]), ("run curl --sta", []),
])
def test_completion(line, expected):
    words = line.split(" ")
    bash = run("bash", "-c", 'source <(egressctl completion bash); COMP_WORDS=(egressctl "$@"); '
               'COMP_CWORD=$#; _egressctl; echo "${COMPREPLY[@]}"', "bash", *words)
    fish = run("fish", "--no-config", "-c",
               f"egressctl completion fish | source; complete -C 'egressctl {line}' | cut -f1")
    assert sorted(bash.stdout.split()) == sorted(fish.stdout.split()) == expected
