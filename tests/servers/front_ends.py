"""Starts the real front ends that `make test-servers` installs, on loopback."""

import json
import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

from tests.servers.k3 import k3_folder

HERE = Path(__file__).parent
INSTALLED = HERE.parents[1] / ".venv-servers"
MODEL = "kimi-k3.1-pro"
ROUTERS = ("vllm-router", "sglang-router", "smg")
# SMG would otherwise look up a public STUN server.
_SMG = (
    *(INSTALLED / "tokenspeed/bin/smg", "launch", "--webrtc-stun-server", "none"),
    *("--webrtc-bind-addr", "127.0.0.1"),
)
_ROUTER_COMMANDS = {
    "vllm-router": (INSTALLED / "routers/bin/vllm-router",),
    "sglang-router": (INSTALLED / "routers/bin/sglang-router", "launch"),
    "smg": (*_SMG, "--disable-tokenizer-autoload"),
}
_LITELLM_FILES = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "LITELLM_TELEMETRY_DISABLED": "true",
    **{f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_FILES},
}
_START_SEC = 120
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(url, body=None):
    """The status and the text of one response."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    try:
        with _DIRECT.open(request, timeout=60) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


class FrontEnds:
    """Each method starts a server, waits until it is ready and gives its base URL."""

    def __init__(self, folder):
        self._folder, self._processes = folder, []

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def vllm(self, window):
        """It validates and renders at `/chat/completions/render`, and generates nothing."""
        port = _free_port()
        command = [INSTALLED / "vllm/vllm-rs", "render", k3_folder(self._folder)]
        command += ["--served-model-name", MODEL, "--max-model-len", window]
        command += ["--tool-call-parser", "kimi_k3", "--reasoning-parser", "kimi_k3"]
        return self._serve(command, port, "/health")

    def router(self, name, engine, *flags):
        command = [*_ROUTER_COMMANDS[name], "--worker-urls", engine.origin, *flags]
        return self._route(command, "/readiness")

    def tokenspeed(self, engine, window, *flags, hides_workers=False):
        """SMG renders and parses K3's format. `engine` is asked to continue each raw prompt."""
        port, model = _free_port(), k3_folder(self._folder)
        python = INSTALLED / "tokenspeed/bin/python"
        self._start([python, HERE / "scheduler.py", port, model, MODEL, window, engine.url], port)
        command = [*_SMG, "--backend", "tokenspeed", "--worker-urls", f"grpc://127.0.0.1:{port}"]
        command += ["--reasoning-parser", "kimi_k3", "--tool-call-parser", "kimi_k3", *flags]
        if hides_workers:
            command += ["--admin-host", "127.0.0.1", "--admin-port", _free_port()]
        return self._route(command, "/readiness")

    def llama_cpp(self, window, *flags):
        """With SmolLM2's real weights."""
        command = [INSTALLED / "llama/bin/llama-server", "--model", INSTALLED / "smollm2.gguf"]
        command += ["--alias", MODEL, "--ctx-size", window, "--parallel", 1, "--threads", 1]
        return self._serve([*command, "--offline", *flags], _free_port(), "/health")

    def litellm(self, models, key):
        """`models` has the `litellm_params` of each name. It asks nobody but those upstreams."""
        config = {
            "model_list": [{"model_name": n, "litellm_params": it} for n, it in models.items()],
            "litellm_settings": {"num_retries": 0},
            "router_settings": {"num_retries": 0, "disable_cooldowns": True},
            "general_settings": {"master_key": key},
        }
        (path := self._folder / "litellm.yaml").write_text(json.dumps(config))
        command = [INSTALLED / "litellm/bin/litellm", "--config", path]
        return self._serve(command, _free_port(), "/health/liveliness")

    def _route(self, command, ready):
        port, metrics = _free_ports(2)
        command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", metrics]
        return self._serve([*command, "--worker-startup-check-interval", 1], port, ready)

    def _serve(self, command, port, ready):
        process, log = self._start([*command, "--host", "127.0.0.1", "--port", port], port)
        _wait(process, log, lambda: ask(f"http://127.0.0.1:{port}{ready}")[0] == 200)
        addresses = {address for address, _ in _listening(process.pid)}
        assert addresses <= _LOOPBACK, f"{command[0]} listens beyond loopback: {addresses}"
        return f"http://127.0.0.1:{port}/v1"

    def _start(self, command, port):
        assert command[0].exists(), f"{command[0]} is absent. Run `make test-servers`."
        log = self._folder / f"server-{len(self._processes)}.log"
        variables = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        with log.open("wb") as output:
            process = subprocess.Popen(
                list(map(str, command)),
                stdout=output,
                stderr=output,
                cwd=self._folder,
                env=variables | _OFFLINE,
            )
        self._processes.append(process)
        # Another program may have taken the port since it was found free.
        _wait(process, log, lambda: port in {held for _, held in _listening(process.pid)})
        return process, log


def _wait(process, log, is_ready):
    deadline = time.monotonic() + _START_SEC
    while not is_ready():
        is_starting = process.poll() is None and time.monotonic() < deadline
        assert is_starting, f"{process.args[0]} did not start:\n{log.read_text()[-3000:]}"
        time.sleep(0.1)


def _free_port():
    return _free_ports(1)[0]


def _free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


# 127.0.0.1 as the kernel's tables write it, alone and mapped into IPv6.
_LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F"}


def _listening(pid):
    """The address and the port of each TCP socket on which a process listens."""
    owned = set()
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            owned.add(str(descriptor.readlink()))
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            columns = line.split()
            if columns[3] == "0A" and f"socket:[{columns[9]}]" in owned:
                address, port = columns[1].split(":")
                yield address, int(port, 16)
