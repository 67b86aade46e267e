"""What the cluster is asked for: a trial's pod, from its services and their images."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evalkit.core.digest import digest_value
from evalkit.core.environment import MAIN_SERVICE, Environment, Resources
from evalkit.sandbox import limits
from evalkit.sandbox.kubernetes import helper, toolbox
from evalkit.sandbox.kubernetes.client import Object
from evalkit.sandbox.kubernetes.images import Image
from evalkit.sandbox.kubernetes.nodes import GPU
from evalkit.sandbox.kubernetes.services import Service, Volume, capabilities
from evalkit.sandbox.kubernetes.status import LEASE_VOLUME
from evalkit.sandbox.names import unique_name

NETWORK_LABEL = "evalkit.network"
CONTENT = "content"
"""The file in the folder of a volume that is one file's content."""
# The helper asks for no CPU, so that a pod asks for just what its task declares.
_OF_HELPER = {"requests": {"cpu": "0", "memory": "32Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}
# A node's disk may be memory, which is then held against whoever fills it.
_OF_RECEIVER = _OF_HELPER | {"limits": {"cpu": "1", "memory": "2Gi"}}
# Without requests of its own, a container would be given its limits as requests.
_LEAST_CPUS, _LEAST_MB = 0.05, 64
_NO_NEW_PRIVILEGES = re.compile("no-new-privileges([:=]true)?")
_ROOT = {"runAsUser": 0, "runAsGroup": 0}
# Docker and containerd give these, and CRI-O does not. sshd needs the first two. NET_RAW is the
# fifth, but the level `baseline` lets no pod ask for it.
_USUAL_POWERS = {"AUDIT_WRITE", "SYS_CHROOT", "MKNOD", "SETFCAP"}
_TOOLS: Object = {"name": "tools", "mountPath": toolbox.FOLDER}


@dataclass(frozen=True)
class Frame:
    """What is the same for all of a run's pods."""

    helper_image: str
    lease_sec: float
    cache: Object
    """The source of the volume that holds agent programs and data."""
    takes_links: bool
    """Whether the helper may take a pod's interface away."""
    default_cpus: str = ""
    """The limit that the cluster gives a container which states none, if it does."""


def container_name(service: str) -> str:
    is_fit = re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", service)
    return service if is_fit else f"service-{digest_value(service)}"


def bare_pod(environment: Environment, frame: Frame) -> Object:
    """With the helper's two containers alone."""
    modes = limits.network_modes(environment)
    is_closed = modes != {"public"}
    mounts = [
        {"name": LEASE_VOLUME, "mountPath": helper.STATE},
        {"name": "cache", "mountPath": helper.CACHE},
        {"name": "files", "mountPath": helper.FILES},
        _TOOLS,
    ]

    def container(name: str, command: list[str], mounted: list[Any], *, cuts: bool) -> Object:
        powers = {"capabilities": {"add": ["NET_ADMIN"]}} if cuts and frame.takes_links else {}
        return {
            "name": name,
            "image": frame.helper_image,
            "imagePullPolicy": "IfNotPresent",
            "command": _literal(command),
            "workingDir": "/",
            "resources": _OF_RECEIVER if name == helper.FIRST else _OF_HELPER,
            "securityContext": _ROOT | powers,
            "volumeMounts": mounted,
        }

    first = container(helper.FIRST, helper.first_command(frame.lease_sec), mounts, cuts=is_closed)
    switches = is_closed and "public" in modes
    waiting = helper.beside_command(frame.lease_sec)
    beside = container(helper.BESIDE, waiting, mounts[:1], cuts=switches)
    labels = {name: _label_value(value) for name, value in environment.labels.items()}
    return {
        "metadata": {
            "name": pod_name(environment),
            "labels": labels | {NETWORK_LABEL: "public" if "public" in modes else "closed"},
            "annotations": dict(environment.labels),
        },
        "spec": {
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "initContainers": [first],
            "containers": [beside],
            "volumes": [
                {"name": LEASE_VOLUME, "emptyDir": {"sizeLimit": helper.STATE_LIMIT}},
                {"name": "cache", **frame.cache},
                {"name": "files", "emptyDir": {}},
                {"name": "tools", "emptyDir": {}},
            ],
        },
    }


def pod_name(environment: Environment) -> str:
    return unique_name(environment).replace("_", "-")


def resources_of(service: Service, environment: Environment) -> Resources:
    """What the compose file itself states outranks what the task declares."""
    declared = environment.resources if service.name == MAIN_SERVICE else Resources()
    return Resources(
        cpus=service.limit("cpus", "cpus") or declared.cpus,
        memory_mb=int(service.limit("memory", "mem_limit")) >> 20 or declared.memory_mb,
        gpus=declared.gpus,
    )


class TrialPod:
    """Builds the manifest of one trial's pod."""

    def __init__(
        self,
        environment: Environment,
        frame: Frame,
        variables: Mapping[str, str],
        folders: Mapping[Volume, str],
    ) -> None:
        """`folders` has the name of each volume's folder, in the cache or among the pod's files."""
        self.manifest = bare_pod(environment, frame)
        self._environment, self._variables, self._folders = environment, variables, folders
        self._spec: Object = self.manifest["spec"]

    def add(self, service: Service, image: Image, memory_mb: int) -> None:
        """A node starts containers in this order, each once the last one's hook has ended."""
        stated, name = service.stated, container_name(service.name)
        container = {
            "name": name,
            **image.reference,
            **_command(stated),
            "workingDir": stated.get("working_dir"),
            "env": self._env(service),
            "stdin": stated.get("stdin_open", False),
            "tty": stated.get("tty", False),
            "resources": _resources(resources_of(service, self._environment), memory_mb),
            "securityContext": self._security(service),
            "volumeMounts": [
                _TOOLS | {"readOnly": True},
                *map(self._mount, service.volumes),
                *self._in_memory(service),
            ],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        if hook := self._hook(service, image):
            container["lifecycle"] = {"postStart": {"exec": {"command": hook}}}
        self._spec["containers"].append(container)
        self._fill_from_image(service, image)

    def share_with_helper(self, volume: Volume) -> None:
        self._spec["containers"][0]["volumeMounts"].append(self._mount(volume))

    def _env(self, service: Service) -> list[Object]:
        """An image for CUDA asks for all of a node's GPUs, which may be serving the model."""
        is_main, stated = service.name == MAIN_SERVICE, service.stated.get("environment", {})
        variables = {**self._variables, **{k: v for k, v in stated.items() if v is not None}}
        variables |= self._environment.variables if is_main else {}
        if not (is_main and self._environment.resources.gpus):
            variables["NVIDIA_VISIBLE_DEVICES"] = "void"
        return [{"name": name, "value": _literal([it])[0]} for name, it in variables.items()]

    def _security(self, service: Service) -> Object:
        """`main` runs as root, since an exec can only have its container's user."""
        stated, is_main = service.stated, service.name == MAIN_SERVICE
        ids = stated.get("user", "").replace("root", "0").split(":")
        security: Object = dict(_ROOT) if is_main else {}
        if ids[0] and not is_main:
            security = dict(zip(("runAsUser", "runAsGroup"), map(int, ids), strict=False))
        security["privileged"] = stated.get("privileged", False)
        security["readOnlyRootFilesystem"] = stated.get("read_only", False)
        added, dropped = (capabilities(stated, key) for key in ("cap_add", "cap_drop"))
        added |= set() if "ALL" in dropped else _USUAL_POWERS - dropped
        security["capabilities"] = {"add": sorted(added), "drop": sorted(dropped - added)}
        if any(_NO_NEW_PRIVILEGES.fullmatch(it) for it in stated.get("security_opt", ())):
            # Kubernetes refuses it together with these, and they make it pointless.
            is_mighty = security["privileged"] or "SYS_ADMIN" in added
            security["allowPrivilegeEscalation"] = is_mighty
        lifted = " ".join(stated.get("security_opt", ()))
        for profile, key in (("seccomp", "seccompProfile"), ("apparmor", "appArmorProfile")):
            if profile in lifted or (is_main and self._environment.user_namespaces):
                security[key] = {"type": "Unconfined"}
        return security

    def _mount(self, volume: Volume) -> Object:
        place, source = self._folders[volume], volume.source
        if isinstance(source, bytes):
            place += f"/{CONTENT}"
        elif source and source.is_file():
            place += f"/{source.resolve().name}"
        return {
            "name": "cache" if volume.is_cached else "files",
            "subPath": place,
            "mountPath": volume.target,
            "readOnly": volume.is_read_only,
        }

    def _in_memory(self, service: Service) -> list[Object]:
        stated = service.stated
        sizes = {it.partition(":")[0]: None for it in stated.get("tmpfs", ())}
        sizes |= {it["target"]: None for it in stated.get("volumes", ()) if it["type"] == "tmpfs"}
        sizes |= {"/dev/shm": stated["shm_size"]} if stated.get("shm_size") else {}
        mounts = []
        for target, size in sizes.items():
            name = f"memory-{len(self._spec['volumes'])}"
            in_memory = {"medium": "Memory", "sizeLimit": size}
            self._spec["volumes"].append({"name": name, "emptyDir": in_memory})
            mounts.append({"name": name, "mountPath": target})
        return mounts

    def _hook(self, service: Service, image: Image) -> list[str] | None:
        if service.runs_once:  # It is killed when its container ends.
            return toolbox.tool("sleep", f"{self._environment.build_timeout_sec:.0f}")
        check = service.health_check(image.health_check)
        return toolbox.until_healthy(check) if check and service.holds_up_others else None

    def _fill_from_image(self, service: Service, image: Image) -> None:
        """As in Docker, an empty volume gets what the image has in its place."""
        steps: list[str] = []
        mounts: list[Object] = [_TOOLS | {"readOnly": True}]
        for volume in service.volumes:
            if volume.takes_image_files:
                source, copy = shlex.quote(volume.target), f"{toolbox.FOLDER}.{len(steps)}"
                steps.append(
                    f'[ ! -d {source} ] || [ -n "$(find {copy} -mindepth 1)" ] ||\n'
                    f"tar -cf - --numeric-owner -C {source} . | tar -xpf - -C {copy} || exit"
                )
                mounts.append({"name": "files", "subPath": volume.name, "mountPath": copy})
        if steps:
            self._spec["initContainers"].append(
                {
                    "name": f"evalkit-volumes-{len(self._spec['initContainers'])}",
                    **image.reference,
                    "command": _literal(toolbox.with_tools("\n".join(steps))),
                    "resources": _OF_HELPER,
                    "securityContext": _ROOT,
                    "volumeMounts": mounts,
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                }
            )


def _command(stated: Mapping[str, Any]) -> Object:
    """An empty entrypoint takes the image's away, which Kubernetes can only do with another."""
    entrypoint, command = stated.get("entrypoint"), stated.get("command") or []
    if entrypoint == []:
        return {"command": _literal(command)}
    return {"command": _literal(entrypoint or []), "args": _literal(command)}


def _resources(wanted: Resources, memory_mb: int) -> Object:
    requests = {
        "cpu": f"{round(1000 * (wanted.cpus or _LEAST_CPUS))}m",
        "memory": f"{wanted.memory_mb or _LEAST_MB}Mi",
    }
    most = {"memory": f"{memory_mb}Mi"}
    most |= {"cpu": requests["cpu"]} if wanted.cpus else {}
    most |= {GPU: str(wanted.gpus)} if wanted.gpus else {}
    return {"requests": requests, "limits": most}


def _literal(words: Sequence[str]) -> list[str]:
    """Or the node would fill in `$(NAME)`, and halve `$$`."""
    return [word.replace("$", "$$") for word in words]


def _label_value(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text, flags=re.ASCII)[:63].strip("-._")
