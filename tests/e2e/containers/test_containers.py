"""The Kubernetes pod, the Compose file and the manual's recipes, each run from its own text."""

import json
import re

import pytest
import yaml

from harness import OWN_V4, PUBLIC_V4, ROOT, run, wait_for
from harness.container import Image, project, volume
from harness.network import GATEWAY, GUEST, WORLD, Watcher, ip, network
from harness.resolver import Resolver

BASE, COMPOSE = ROOT / "contrib/kubernetes", ROOT / "contrib/compose"
IMAGE_UID = int(re.search(r"^USER (\d+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1])
CURL = ("curl", "-sS", "--max-time", "20")
CAPTURED = (*CURL, "--noproxy", "*")


def variables(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


def section(page, heading):
    return (ROOT / "docs" / page).read_text().split(f"# {heading}\n")[1]


def recipe(page, heading):
    """The lines of the first shell block under that heading."""
    block = re.search(r"```sh\n(.*?)```", section(page, heading), re.DOTALL)[1]
    return block.replace("\\\n", "").splitlines()


def allowing(*hosts):
    return {"policy.json": json.dumps({"rules": [{"action": "allow", "host": h} for h in hosts]})}


@pytest.fixture
def guest(origin):
    with network():
        yield


@pytest.fixture
def cluster_dns(guest):
    server = Resolver(GATEWAY[0])
    yield server
    server.close()


@pytest.fixture
def image(scratch, authority, cluster_dns, other_user):
    made = Image(scratch, authority)
    yield made
    made.close()


class Pod:
    """Does the kubelet's part."""

    def __init__(self, image, folder):
        spec = yaml.safe_load((BASE / "deployment.yaml").read_text())["spec"]["template"]["spec"]
        self.image, self.spec = image, spec
        self.containers = {c["name"]: c for c in spec["initContainers"] + spec["containers"]}
        run("sh", "-c", recipe("kubernetes.md", "Kubernetes")[0])
        secret = {name: (folder / name).read_text() for name in ("tls.crt", "tls.key")}
        self.volumes = {}
        for entry in spec["volumes"]:
            path = self.volumes[entry["name"]] = folder / f"volume-{entry['name']}"
            if "emptyDir" in entry:
                volume(path)
            elif "configMap" in entry:
                project(path, {"policy.json": (BASE / "policy.json").read_text()})
            elif items := entry["secret"].get("items"):
                project(path, {i["path"]: secret[i["key"]] for i in items if i["key"] in secret})
            else:
                project(path, secret)

    def settings(self, name):
        container = self.containers[name]
        security = container["securityContext"]
        assert security["capabilities"]["drop"] == ["ALL"]
        assert security["allowPrivilegeEscalation"] is False
        return {"uid": security["runAsUser"],
                "capabilities": security["capabilities"].get("add", ()),
                "mounts": [(self.volumes[m["name"]], m["mountPath"], m.get("readOnly", False))
                           for m in container.get("volumeMounts", ())]}

    def start(self):
        for container in self.spec["initContainers"]:
            words = container["command"] + container.get("args", [])
            if container.get("restartPolicy") != "Always":
                self.image.run(words, **self.settings(container["name"]))
                continue
            self.sidecar = self.image.start(words, **self.settings(container["name"]))
            wait_for(lambda: self.sidecar.poll() is not None or self.probe("startupProbe"),
                     "the startup probe")
            assert self.sidecar.poll() is None, self.sidecar.stderr.read()

    def scrape(self, path, port_name="metrics"):
        [port] = [p["containerPort"] for p in self.containers["egressd"]["ports"]
                  if p["name"] == port_name]
        return run(*CURL, "--fail", f"http://{GUEST[0]}:{port}{path}", status=None)

    def probe(self, kind):
        target = self.containers["egressd"][kind]["httpGet"]
        return self.scrape(target["path"], target["port"]).returncode == 0

    def exec(self, name, *words, status=0):
        env = variables(BASE / "workload.env") if "envFrom" in self.containers[name] else None
        return self.image.run(words, env=env, status=status, **self.settings(name)).stdout


def test_the_pod_confines_its_workload(image, scratch, origin, cluster_dns):
    pod = Pod(image, scratch)
    pod.start()
    assert pod.probe("readinessProbe") and pod.probe("livenessProbe")
    for curl in CURL, CAPTURED:
        assert "not_allowed" in pod.exec("workload", *curl, "https://a.test/")
    assert origin.saw_nothing() and cluster_dns.saw_nothing()

    project(pod.volumes["policy"], allowing("a.test"))
    wait_for(lambda: "hello" in pod.exec("workload", *CURL, "https://a.test/"), "the new policy")
    assert pod.exec("workload", *CAPTURED, "https://a.test/") == "hello from a.test\n"
    assert 'verdict="allow"' in pod.scrape("/metrics").stdout
    assert "egressd_" not in pod.exec("workload", *CAPTURED, "http://127.0.0.1:9100/metrics")
    assert json.loads(pod.exec("egressd", "egressctl", "usage", "--json"))["requests"] == 2

    watcher = Watcher()
    for name, port in ("workload", 1001), ("egressd", 1002):
        pod.exec(name, "bash", "-c", f"echo >/dev/udp/{WORLD[0]}/{port}", status=None)
    assert watcher.take() == {("udp", WORLD[0], 1002)}

    for name in pod.containers:
        keys = pod.exec(name, "grep", "-rls", "PRIVATE KEY", "/etc", "/var", status=None)
        assert bool(keys) == (name == "egressd"), name

    log = [json.loads(line) for line in image.stop(pod.sidecar).splitlines()]
    assert {r["via"] for r in log if r["event"] == "request" and r.get("status") == 200} == {
        "connect", "transparent"}
    connections = len(origin.connections)
    pod.exec("workload", *CAPTURED, f"http://{PUBLIC_V4}/", status=7)
    assert len(origin.connections) == connections


def test_the_compose_services_work_together(image, scratch, origin):
    compose = yaml.safe_load((COMPOSE / "compose.yaml").read_text())
    proxy, trust, workload = (compose["services"][name] for name in ("proxy", "trust", "workload"))
    assert all(compose["networks"][name]["internal"] for name in workload["networks"])
    volumes = {name: volume(scratch / f"volume-{name}", IMAGE_UID, 0o755)
               for name in compose["volumes"]}

    def mounts(service):
        return [(volumes[name], target, bool(flags))
                for name, target, *flags in (entry.split(":") for entry in service["volumes"])]

    def curl(url):
        return image.run([*CURL, url], uid=0, mounts=mounts(workload),
                         env=variables(COMPOSE / workload["env_file"])).stdout

    ip("route del default", "-n", "guest")
    [alias] = proxy["networks"]["inside"]["aliases"]
    (image.etc / "hosts").write_text(f"{GATEWAY[0]} proxy {alias}\n")
    outside = {"uid": IMAGE_UID, "network": None, "mounts": mounts(proxy)}
    health = proxy["healthcheck"]["test"][1:]
    image.run(health, status=1, **outside)
    daemon = image.start([*proxy["entrypoint"], proxy["command"][0].replace("$$", "$")], **outside)
    image.run(trust["entrypoint"] + trust["command"], uid=IMAGE_UID, mounts=mounts(trust))
    wait_for(lambda: image.run(health, status=None, **outside).returncode == 0, "a healthy proxy")

    assert "not_allowed" in curl("https://a.test/") and origin.saw_nothing()
    image.run(["egressctl", "allow-host", "a.test"], **outside)
    assert curl("https://a.test/") == "hello from a.test\n"
    run(*CURL, "--proxy", f"{OWN_V4}:3128", "http://a.test/", status=7)
    image.stop(daemon)


def test_the_image_serves_only_its_own_network_namespace(image, scratch):
    lines = re.findall(r"^(?:ENTRYPOINT|CMD) (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    state = volume(scratch / "volume", IMAGE_UID, 0o700)
    daemon = image.start([word for line in lines for word in json.loads(line)], uid=IMAGE_UID,
                         mounts=[(state, "/var/lib/egress", False)])
    assert "ready" in daemon.stderr.readline()
    run(*CURL, "--proxy", f"{GUEST[0]}:3128", "http://a.test/", status=7)
    assert "not_allowed" in image.run([*CURL, "--proxy", "127.0.0.1:3128", "http://a.test/"],
                                      uid=0).stdout
    image.stop(daemon)


@pytest.mark.parametrize("folder, host", [(BASE, "127.0.0.1"), (COMPOSE, "proxy")])
def test_the_workloads_have_the_variables_of_env(folder, host):
    assert (folder / "workload.env").read_text() == run(
        "egressctl", "env", "--format=docker", "--proxy-host", host, "--ca-dir=/etc/egress").stdout


@pytest.mark.parametrize("heading, interface, address, loader", [
    ("An existing Docker bridge", "docker0", "172.17.0.1",
     'while read -r line; do export "$line"; done <egress.env'),
    ("A virtual machine", "tap0", "10.200.0.1", ". ./trust/env.sh"),
], ids=["bridge", "vm"])
def test_a_recipe_confines_the_guest(proxy, guest, origin, scratch, heading, interface, address,
                                     loader):
    script = "\n".join(line for line in recipe("containers.md", heading)
                       if line.startswith("egressctl"))
    for theirs, ours in ((interface, "bridge0"), (address, GATEWAY[0]),
                         ("172.17.0.0/16", GUEST[0]), ("10.200.0.2", GUEST[0]),
                         ("/etc/egress", f"{scratch}/trust")):
        script = script.replace(theirs, ours)

    def curl(*words):
        return run("nsenter", "--net=/run/netns/guest", "sh", "-c", f'{loader}; exec "$@"', "sh",
                   *words).stdout

    try:
        run("sh", "-ec", script)
        direct = (*CAPTURED, "--connect-to", f"::{PUBLIC_V4}:")
        assert "not_allowed" in curl(*direct, "https://evil.test/") and origin.saw_nothing()
        for words in CURL, direct:
            assert curl(*words, "https://example.com/") == "hello from example.com\n"
    finally:
        proxy.ctl("firewall", "remove", "--interface", "bridge0")


def test_the_docker_daemons_own_fetches_are_covered(proxy, origin):
    heading = "What a build fetches itself"
    run("sh", "-ec", "\n".join(line for line in recipe("containers.md", heading)
                               if line.startswith("egressctl") and "ca cert" not in line))
    settings = json.loads(re.search(r"```json\n(.*?)```", section("containers.md", heading),
                                    re.DOTALL)[1])["proxies"]
    fetch = (*CURL, "--cacert", proxy.ca_path(), "--proxy", settings["https-proxy"])
    assert "not_allowed" in run(*fetch, "https://evil.test/x").stdout and origin.saw_nothing()
    assert "hello" in run(*fetch, "https://registry.example.com/v2/").stdout


def test_a_gvisor_pod_is_served_from_outside(image, scratch, origin):
    text = section("kubernetes.md", "Under gVisor")
    rules = yaml.safe_load(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])["spec"]
    [[port]] = [rule["ports"] for rule in rules["egress"]]
    assert rules["policyTypes"] == ["Egress"]
    pod = Pod(image, scratch)
    project(pod.volumes["policy"], allowing("a.test"))
    del pod.spec["initContainers"][0]
    pod.containers["egressd"]["args"][:3] = [re.search(r"`(--listen=\S+)`", text)[1]]
    pod.start()
    fetch = (*CURL, "--cacert", "tls.crt", "--proxy", f"{GUEST[0]}:{port['port']}")
    assert "not_allowed" in run(*fetch, "https://evil.test/").stdout and origin.saw_nothing()
    assert "hello" in run(*fetch, "https://a.test/").stdout
    image.stop(pod.sidecar)


def test_the_ci_recipe_reports_what_was_blocked(proxy, origin, project):
    (project / "ci-policy.json").write_text(allowing("a.test")["policy.json"])
    (project / "Makefile").write_text("test:\n\tcurl -sS https://a.test/ https://evil.test/\n")
    done = run("sh", "-ec", "\n".join(recipe("containers.md", "A CI job")))
    assert "hello from a.test" in done.stdout
    assert re.search(r"evil\.test.*not_allowed", (project / "egress.md").read_text())


def test_a_squid_domain_list_converts(egress, scratch):
    (scratch / "domains.txt").write_text("# ours\n.a.test\nb.test\n")
    run("sh", "-ec", *recipe("migrating.md", "squid"))
    for host, status in ("a.test", 0), ("x.a.test", 0), ("b.test", 0), ("x.b.test", 1):
        egress.ctl("check", host, status=status)
