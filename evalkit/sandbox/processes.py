"""Finds and kills the processes of one command, with nothing but a shell's built-ins.

Each command runs with its own value, its tag, as the soft limit on resident memory. Linux does not
enforce that limit, hands it down through every fork, `setsid` and `env -i`, and shows it to all in
/proc/PID/stat. The scripts start no process, so they work in a sandbox that has run out of them.
"""

import resource
from collections.abc import Iterable

_HARD_LIMIT = resource.getrlimit(resource.RLIMIT_RSS)[1]
IDLE_TAG = 1 << 40 if _HARD_LIMIT == resource.RLIM_INFINITY else _HARD_LIMIT >> 10
"""Of evalkit's own shells between commands. Commands count down from it."""

# `inspect PID` sets a variable for each field. A process's name may hold any character.
_INSPECT = """\
inspect() {
  fields=
  while read -r line; do fields=$line; done < "/proc/$1/stat"
  [ -n "$fields" ] || return
  set -- ${fields##*) }
  state=$1 parent=$2 group=$3 session=$4 started=${20} tag=${23} ignored=${31}
  [ "$state" != Z ]
} 2>/dev/null
"""

# Whether the shell waits for a process. `setsid` changes the session, a daemon loses its parent,
# and `nohup` and `&` ignore signals 1 and 2.
_IN_FOREGROUND = """\
in_foreground() {{
  until [ $1 = {shell} ]; do
    inspect $1 && [ $session = "$shells_session" ] || return
    [ $((ignored & ~shell_ignores & 3)) = 0 ] || return
    set -- $parent
  done
}}
inspect {shell} && shells_session=$session shell_ignores=$ignored
"""

# All are stopped before any is killed, or a fork loop would refill each place that is freed.
# The shell's whole group is stopped first, so that busy processes do not starve this script.
_KILL = """\
frozen=
if inspect {shell}; then frozen=-$group; kill -s STOP -- $frozen; fi
for round in 1 2 3 4 5 6 7 8; do
  doomed= moving=
  for path in /proc/[0-9]*; do
    pid=${{path#/proc/}}
    if {is_chosen} $pid && inspect $pid && [ $tag = {tag} ]; then
      doomed="$doomed $pid"
      [ $state = T ] || {{ kill -s STOP $pid; moving=yes; }}
    fi
  done
  [ -n "$moving" ] || break
done
kill -s KILL {shell} $doomed
[ -z "$frozen" ] || kill -s CONT -- $frozen
tries=0
for pid in $doomed; do
  while [ $tries -lt 20000 ] && inspect $pid; do tries=$((tries + 1)); done
done"""

LIST_PROCESSES = f"""{_INSPECT}\
for path in /proc/[0-9]*; do
  pid=${{path#/proc/}}
  if [ $pid != $$ ] && inspect $pid && [ $tag != {IDLE_TAG << 10} ]; then echo $pid:$started; fi
done"""
"""Prints a word for each process that is not one of evalkit's idle shells."""

LIST_FAMILIES = f"""{_INSPECT}\
for path in /proc/[0-9]*; do
  pid=${{path#/proc/}}
  if inspect $pid && [ $tag != {IDLE_TAG << 10} ]; then
    line=; read -r line 2>/dev/null < $path/cmdline
    case $line in *sleep86400) kind=sleep ;; *'do sleep 86400; done') kind=loop ;; *) kind=- ;; esac
    echo $pid $started $parent $kind
  fi
done"""
"""For `split_keep_alive`. The shell drops the zero bytes between a command line's words."""

# In rounds, as a process may fork before the signal reaches it.
_FREEZE = """\
for round in 1 2 3 4 5 6 7 8; do
  moving=
  for path in /proc/[0-9]*; do
    pid=${{path#/proc/}}
    if inspect $pid && [ $tag != {idle} ] && [ $state != T ] && [ $state != t ]; then
      case ' {spared} ' in *" $pid:$started "*) ;; *) kill -s STOP $pid; moving=yes ;; esac
    fi
  done
  [ -n "$moving" ] || break
done"""


# A thread that computes has the state R, and one that waits for the disk has D.
_FIND_BUSY = """\
for pid in {pids}; do
  for path in /proc/$pid/task/*; do
    inspect ${{path#/proc/}} && [ $tag != {idle} ] &&
      case $state in [RD]) echo "$pid"; break ;; esac
  done
done"""


def split_keep_alive(families: str) -> tuple[set[str], set[str]]:
    """The processes that only keep a sandbox alive, and the others, as `LIST_PROCESSES` names them.

    The first are the loop, its `sleep`, and whatever started the loop and waits for it.
    """
    rows = [words for line in families.splitlines() if len(words := line.split()) == 4]
    names = {pid: f"{pid}:{started}" for pid, started, _, _ in rows}
    parents = {pid: parent for pid, _, parent, _ in rows}
    loops = {pid for pid, _, _, kind in rows if kind == "loop"}
    keeping = set()
    for pid in [pid for pid, _, parent, kind in rows if kind == "sleep" and parent in loops]:
        while pid in names:
            keeping.add(names.pop(pid))
            pid = parents[pid]
    return keeping, set(names.values())


def freeze_command(spared: Iterable[str]) -> str:
    """A script that stops all processes but those, and evalkit's idle shells."""
    return _INSPECT + _FREEZE.format(idle=IDLE_TAG << 10, spared=" ".join(spared))


def find_busy_command(processes: Iterable[str] = ("'[0-9]*'",)) -> str:
    """A script that prints something if one of those, or any, computes or waits for the disk."""
    pids = " ".join(it.partition(":")[0] for it in processes)
    return _INSPECT + _FIND_BUSY.format(pids=pids, idle=IDLE_TAG << 10)


def set_tag(tag: int) -> str:
    return f"command ulimit -S -m {tag}"


def kill_command(shell_pid: int, tag: int, *, spare_background: bool = False) -> str:
    """A script that kills a shell, and what its command of this tag has started."""
    is_chosen = "in_foreground" if spare_background else "true"
    script = _IN_FOREGROUND + _KILL
    return _INSPECT + script.format(shell=shell_pid, tag=tag << 10, is_chosen=is_chosen)
