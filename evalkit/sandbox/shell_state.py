"""What commands have changed in a shell, from its listings of variables and functions."""

import re

_WORDS = rb"""(?:[^'"\\$\n]++|\\.|\$'(?:[^'\\]++|\\.)*+'|\$|'[^']*+'|"(?:[^"\\]++|\\.)*+")*+"""
_VARIABLE = re.compile(rb"(?:declare -\S+ |export )?([^\s=]+)(?:=%s)?\n" % _WORDS, re.DOTALL)
_FUNCTION = re.compile(rb"^(?=\S+ \(\) \n)", re.MULTILINE)
_OWN_FUNCTION = b"_evalkit_report "
_SET_BY_THE_SHELL = re.compile(
    rb"_|BASH(PID|OPTS|_(ARG.*|COMMAND|LINENO|SOURCE|SUBSHELL|REMATCH|CMDS|MONOSECONDS))|S?RANDOM|"
    rb"EPOCH(REALTIME|SECONDS)|SECONDS|LINENO|PIPESTATUS|FUNCNAME|PPID|SHLVL|SHELLOPTS|HISTCMD|"
    rb"DIRSTACK|GROUPS|COMP_WORDBREAKS|.*\W.*"
)


def difference(start: bytes, now: bytes) -> bytes:
    """A script that makes the same changes in a new shell.

    It has nothing that the shell was given: that may be secret, and a new one is given its own.
    """
    old_variables, old_functions = _parse(start)
    variables, functions = _parse(now)
    changed = {name: it for name, it in variables.items() if it != old_variables.get(name)}
    script = [changed.pop(b"PWD") + b'cd "$PWD"\n'] if b"PWD" in changed else []
    script += [b"unset %s\n" % name for name in old_variables if name not in variables]
    script += changed.values()
    script += [it for it in functions if it not in old_functions]
    return b"".join(script)


def _parse(listing: bytes) -> tuple[dict[bytes, bytes], list[bytes]]:
    """The lines that set each variable, and the functions, which follow them."""
    variables: dict[bytes, bytes] = {}
    end = 0
    while found := _VARIABLE.match(listing, end):
        end = found.end()
        if not _SET_BY_THE_SHELL.fullmatch(found[1]):
            variables[found[1]] = variables.get(found[1], b"") + found[0]
    functions = _FUNCTION.split(listing[end:])[1:]
    return variables, [it for it in functions if not it.startswith(_OWN_FUNCTION)]
