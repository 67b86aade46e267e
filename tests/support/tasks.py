"""Task folders in Harbor's format."""

import subprocess

import yaml


def write_task(cli, name, test="test -e /tmp/done", toml="", folder="tasks", **files):
    """Gives a benchmark file for all the tasks in the folder."""
    verdict = f"#!/bin/sh\nif {test}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"
    files = {
        "instruction.md": f"Do {name}.",
        "task.toml": toml,
        "tests/test.sh": verdict,
        "solution/solve.sh": "#!/bin/sh\ntouch /tmp/done\n",
        **files,
    }
    for path, content in files.items():
        cli.write(f"{folder}/{name}/{path}", content)
    return terminal_benchmark(cli, path=folder)


def terminal_benchmark(cli, **source):
    definition = {
        "data": {**source, "format": "harbor"},
        "harness": "tool-loop",
        "grader": "verifier",
    }
    return cli.write("terminal.yaml", {"name": "Terminal", **definition})


def write_compose(folder, image, services, **sections):
    """With a page to serve beside it. Gives the fields of its environment."""
    file = folder / "environment/docker-compose.yaml"
    (file.parent / "www").mkdir(parents=True, exist_ok=True)
    (file.parent / "www/page").write_text("served\n")
    file.write_text(yaml.safe_dump({"services": services, **sections}))
    return {"compose": file, "image": image}


def commit_all(folder):
    """Makes the folder a git repository, and gives the commit."""
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the files"]):
        subprocess.run([*git, *command], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
