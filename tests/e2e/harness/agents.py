"""What the tests of `egressctl agent` share: made-up keys, a stand-in for the providers' logins,
and a search of a jail for credentials."""

import array
import base64
import contextlib
import json
import os
import time
from pathlib import Path
from urllib.parse import parse_qsl

import psutil

PAGE = os.sysconf("SC_PAGE_SIZE")
KEYS = {"claude": ("ANTHROPIC_API_KEY", "sk-ant-api03-", 95),
        "codex": ("OPENAI_API_KEY", "sk-proj-", 64), "gemini": ("GEMINI_API_KEY", "AIza", 35)}
ACCOUNT = {"https://api.openai.com/auth": {
    "chatgpt_account_id": "account-1", "chatgpt_plan_type": "plus", "chatgpt_user_id": "ann"}}
ANSWERS = {
    "/api/hello": {"message": "hello"},
    "/v1/oauth/hello": {"message": "hello"},
    "/api/claude_code/settings": {"uuid": "1", "checksum": "1", "settings": {}},
    "/api/claude_code/policy_limits": {"restrictions": {}},
    "/api/oauth/profile": {
        "account": {"uuid": "ann", "email": "ann@a.test", "display_name": "Ann"},
        "organization": {"uuid": "team", "organization_type": "claude_max"}},
    "/api/oauth/claude_cli/roles": {"organization_role": "admin"},
    "/backend-api/wham/accounts/check": {
        "accounts": [{"id": "account-1", "plan_type": "plus", "structure": "personal",
                      "workspace_backend_origin": "https://chatgpt.com",
                      "account_routing_override": "NO_CONSTRAINT"}],
        "account_ordering": ["account-1"], "default_account_id": "account-1"},
    "/backend-api/wham/": {},
    "/backend-api/codex/models": {"models": []},
    "/tokeninfo": {"scope": "openid", "expires_in": 3600},
    "/oauth2/v2/userinfo": {"email": "ann@a.test"},
    "/v1internal:loadCodeAssist": {"currentTier": {"id": "standard-tier"},
                                   "cloudaicompanionProject": "project-1"},
    "/v1internal:": {},
}


def random_text(length):
    return os.urandom(length).hex()[:length]


def made_up_key(agent):
    """The variable that has it, and a key of the usual shape."""
    variable, prefix, length = KEYS[agent]
    return variable, prefix + random_text(length)


def jwt(**claims):
    parts = [b'{"alg":"RS256"}', json.dumps(claims).encode(), os.urandom(64)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class Logins:
    """The token URLs and the account pages of all three. `issued` has what must stay outside."""

    def __init__(self, origin):
        self.issued, self.grants, self.access, self.lifetime = [], [], None, 3600
        for path in ("/v1/oauth/token", "/oauth/token", "/token"):
            origin.route(path)(self.token)
        for path, answer in ANSWERS.items():
            origin.serve(path, json.dumps(answer), headers={"Content-Type": "application/json"})

    def token(self, request, reply):
        is_json = "json" in request.headers["content-type"]
        self.grants.append(request.json() if is_json else dict(parse_qsl(request.text)))
        self.access = {"platform.claude.com": "sk-ant-oat01-" + random_text(95),
                       "auth.openai.com": jwt(sub="ann", exp=int(time.time()) + self.lifetime,
                                              **ACCOUNT)}.get(request.host,
                                                              "ya29." + random_text(90))
        answer = {"access_token": self.access, "refresh_token": "rt_" + random_text(60),
                  "id_token": jwt(sub="ann", email="ann@a.test", **ACCOUNT), "token_type": "Bearer",
                  "expires_in": self.lifetime, "scope": "user:inference user:profile"}
        self.issued += [answer[name][-40:] for name in ("access_token", "refresh_token")]
        reply.respond(json.dumps(answer), headers={"Content-Type": "application/json"})


def jailed_processes():
    """Those that this test has started in a jail, with its first."""
    own, found = os.readlink("/proc/self/ns/pid"), []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{process.pid}/ns/pid") != own:
                found.append(process.pid)
    return found


def written_memory(pid):
    """In pieces that overlap. Only pages that are in use, as runtimes reserve gigabytes."""
    folder = Path(f"/proc/{pid}")
    with open(folder / "mem", "rb", 0) as memory, open(folder / "pagemap", "rb", 0) as pages:
        for line in (folder / "maps").read_text().splitlines():
            span, mode = line.split()[:2]
            start, end = (int(address, 16) // PAGE for address in span.split("-"))
            # A sanitizer's shadow is terabytes, and holds no data.
            for first in range(start, end if "rw" in mode and end - start < 1 << 25 else 0, 4096):
                entries = os.pread(pages.fileno(), 8 * min(4097, end - first), 8 * first)
                if entries[7::8].strip(b"\0"):
                    yield b"".join(os.pread(memory.fileno(), PAGE, (first + number) * PAGE)
                                   for number, entry in enumerate(array.array("Q", entries))
                                   if entry >> 62)


def found_in_jail(texts):
    """Those that are in the memory, and so the environment, of a process that runs in a jail."""
    found, pids = set(), jailed_processes()
    assert len(pids) > 1
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for piece in written_memory(pid):
                found.update(text for text in texts
                             if text.encode() in piece or text.encode("utf-16-le") in piece)
    return found


def found_in_files(texts, *folders):
    contents = [path.read_bytes() for folder in folders for path in folder.rglob("*")
                if path.is_file() and not path.is_symlink()]
    return {text for text in texts if any(text.encode() in content for content in contents)}
