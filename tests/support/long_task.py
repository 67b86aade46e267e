"""A task of many steps whose files show each command that ran twice, or not at all."""

import re

from evalkit.store.folder import RunFolder
from tests.support.agents import finish, shell
from tests.support.tasks import write_task

OFFLINE = '[environment]\nnetwork_mode = "no-network"\nworkdir = "/app"\n'
# Each step counts itself, replaces the last step's file, and so deletes one that was saved.
_STEP = "find /app -name 'at-*' -delete; echo {n} >> /app/log; touch /app/at-{n}; echo step-{n}-ran"
_CHECK = (
    '[ "$(cat /app/log)" = "$(seq {steps})" ] && [ "$(echo /app/at-*)" = /app/at-{steps} ] '
    "&& [ ! -e /etc/group ]"
)


def write_long_task(cli, steps, name="count", toml=OFFLINE):
    return write_task(cli, name, _CHECK.format(steps=steps), toml)


def steps_done(asked):
    return len(re.findall(r"step-\d+-ran", "\n".join(asked.results)))


def counting(asked, steps, also=""):
    """The next step's reply. The first also deletes a file of the image."""
    done = steps_done(asked)
    if not asked.tools or done >= steps:
        return finish(asked)
    command = ("" if done else "rm /etc/group; ") + also + _STEP.format(n=done + 1)
    return shell(asked, command, reasoning=f"Thought {done + 1}.")


def only_trial(cli, run="run"):
    [trial] = RunFolder(cli.folder / run).trials.values()
    return trial


def containers_of(engine, task):
    return engine.containers(all=True, filters={"label": f"evalkit.task={task}"})
