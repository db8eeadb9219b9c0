"""Running a program."""

import contextlib
import json
import os
import re
import shlex
import subprocess

from .waiting import PATIENCE, in_background

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer|: runtime error: ")


class Result(subprocess.CompletedProcess):
    def json(self):
        return json.loads(self.stdout)

    def json_lines(self):
        return [json.loads(line) for line in self.stdout.splitlines()]


class Process(subprocess.Popen):
    def communicate(self, input=None, timeout=2 * PATIENCE):
        """Popen's own would lose what an earlier readline() has read ahead."""
        outputs = {}
        readers = [in_background(lambda pipe: outputs.update({pipe: pipe.read()}), pipe)
                   for pipe in (self.stdout, self.stderr) if pipe]
        if self.stdin:
            with contextlib.suppress(BrokenPipeError), self.stdin:
                if input:
                    self.stdin.write(input)
        self.wait(timeout)
        for reader in readers:
            reader.join(timeout)
        return tuple(pipe and outputs[pipe] for pipe in (self.stdout, self.stderr))


def as_user(user):
    """The arguments with which subprocess runs a program under that uid."""
    return {} if user is None else {"user": user, "group": user, "extra_groups": []}


def run(*command, status=0, input=None, env=None, user=None, text=True, timeout=2 * PATIENCE,
        **options):
    """Fails unless it exits with `status`; None takes any. `env` adds to the environment."""
    command = [word if isinstance(word, bytes) else str(word) for word in command]
    if text and isinstance(input, bytes):
        input = input.decode(errors="surrogateescape")
    if input is None:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(command, input=input, env={**os.environ, **(env or {})},
                          capture_output=True, timeout=timeout,
                          errors="surrogateescape" if text else None, **as_user(user), **options)
    errors = done.stderr if text else done.stderr.decode(errors="replace")
    shown = shlex.join(map(os.fsdecode, command))
    assert not SANITIZER_REPORT.search(errors), f"{shown}:\n{errors}"
    assert status in (None, done.returncode), (
        f"{shown} exited with {done.returncode}, not {status}:\n{done.stdout[-2000:]}\n{errors}")
    return Result(command, done.returncode, done.stdout, done.stderr)
