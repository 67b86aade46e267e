"""The programs that evalkit brings into a pod, for what Docker's engine would do from outside.

An exec cannot name a user, and nothing but a `tar` inside can copy files. So the helper's image
lends a few programs with their libraries, in a folder that the task's containers cannot change.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evalkit.core.environment import HealthCheck
from evalkit.core.errors import UnknownUser

FOLDER = "/.evalkit"
_PROGRAMS = "chown dash env find setpriv sleep tar timeout"
FILL = f"""\
for it in {_PROGRAMS}; do cp /usr/bin/$it {FOLDER} 2>&- || cp /bin/$it {FOLDER}; done
for it in $(ldd {FOLDER}/* | grep -o '^\\s.*/\\S*' | grep -o '/\\S*' | sort -u); do
  case $it in */ld-*) cp $it {FOLDER}/ld.so ;; *) cp $it {FOLDER} ;; esac
done
chmod 755 {FOLDER}"""
"""A script for the helper's image."""


def tool(name: str, *arguments: str) -> list[str]:
    return [f"{FOLDER}/ld.so", "--library-path", FOLDER, f"{FOLDER}/{name}", *arguments]


def with_tools(script: str, *arguments: str) -> list[str]:
    """The command line of a script whose `tar` and `find` are the toolbox's."""
    functions = (f'{name}() {{ {shlex.join(tool(name))} "$@"; }}' for name in ("tar", "find"))
    return tool("dash", "-c", "\n".join([*functions, script]), "sh", *arguments)


def until_healthy(check: HealthCheck) -> list[str]:
    """The command line that ends well once the check does, within the time that Docker gives it."""
    attempt = shlex.join(tool("timeout", f"{check.timeout_sec:g}"))
    script = (
        f"shell=/bin/sh; [ -x $shell ] || shell={shlex.quote(shlex.join(tool('dash')))}\n"
        f'until {attempt} $shell -c "$1"; do {shlex.join(tool("sleep", "0.5"))}; done'
    )
    seconds = check.start_period_sec + check.retries * check.interval_sec + check.timeout_sec
    return tool("timeout", f"{seconds:.0f}", *tool("dash", "-c", script, "sh", check.command))


@dataclass(frozen=True)
class Identity:
    uid: str = "0"
    gid: str = "0"
    groups: tuple[str, ...] = ()
    home: str = "/root"

    @property
    def is_root(self) -> bool:
        return self.uid == self.gid == "0"


def identity_of(user: str, passwd: str, group: str) -> Identity:
    """By Docker's rules, for `NAME` or `NAME:GROUP`, either of which may be a number."""
    name, _, group_name = user.partition(":")
    users = [it for line in passwd.splitlines() if len(it := line.split(":")) >= 6]
    groups = [it for line in group.splitlines() if len(it := line.split(":")) >= 4]
    found = next((it for it in users if name in (it[0], it[2])), None)
    if not (found or name.isdecimal()):
        raise UnknownUser(f"unable to find user {name}: no matching entries in passwd file")
    login, _, uid, gid, _, home, *_ = found or ("", "", name, "0", "", "/")
    if not group_name:
        others = tuple(it[2] for it in groups if login and login in it[3].split(","))
        return Identity(uid, gid, others, home)
    gid = next((it[2] for it in groups if it[0] == group_name), group_name)
    if not gid.isdecimal():
        raise UnknownUser(f"unable to find group {group_name}: no matching entries in group file")
    return Identity(uid, gid, (), home)


def launch_script(
    argv: Sequence[str], identity: Identity, variables: Mapping[str, str], folder: str
) -> str:
    """What a launcher that runs as root must run, to start that program."""
    line = tool("env", "--", *(f"{name}={value}" for name, value in variables.items()), *argv)
    steps = [f"cd {shlex.quote(folder)} || exit 126", "unset OLDPWD"]
    if not identity.is_root:
        ids = [f"--reuid={identity.uid}", f"--regid={identity.gid}"]
        line = tool(
            "setpriv", *ids, f"--groups={','.join((identity.gid, *identity.groups))}", *line
        )
        # Or /dev/stdout could not be opened.
        steps.append(
            shlex.join(tool("chown", identity.uid, *(f"/proc/self/fd/{n}" for n in "012")))
        )
        # Unless the image has set another for all its users.
        steps.append(f"case $HOME in /root | /) HOME={shlex.quote(identity.home)} ;; esac")
    return "\n".join([*steps, f"exec {shlex.join(line)}"])
