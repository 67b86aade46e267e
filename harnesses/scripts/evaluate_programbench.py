"""Grades one submission with the official evaluator, in the Python that holds `programbench`."""

import json
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from programbench import constants
from programbench.eval.eval import Evaluator
from programbench.submission import test_results_map
from programbench.utils import load_data


def main(job: dict[str, Any]) -> None:
    instance = load_data._load_single_instance(Path(job["task"]), include_tests=True)
    branches = load_data.get_active_branches(instance)
    constants.DOCKER_RUN_ARGS.extend(job["flags"])
    cpus = int(subprocess.check_output(["docker", "info", "--format", "{{.NCPU}}"]))
    image_name, image_tag = job["image"].split(":")
    result = Evaluator(
        image_name=image_name,
        image_tag=image_tag,
        solution_branch="submission",
        submission_archive=Path(job["submission"]),
        blob_dir=Path(job["blobs"]),
        tests_branches=branches,
        tests_by_branch={name: instance["branches"][name]["tests"] for name in branches},
        ignored_tests=load_data.get_ignored_tests(instance),
        ignored_branches=load_data.get_ignored_branches(instance),
        remove_hashes=instance.get("eval_clean_hashes"),
        instance_id=instance["instance_id"],
        docker_cpus=min(job["cpus"], cpus),
    ).run()
    report = Path(job["report"])
    report.write_text(result.model_dump_json())
    passes = test_results_map(report, instance)
    failed = [it for it in result.test_results if passes.get(it.full_name) is False]
    words = {it.name: str(it.extra.get("text") or it.extra.get("message") or "") for it in failed}
    Path(job["failures"]).write_text(json.dumps(words))
    print(json.dumps({"passed": sum(passes.values()), "tests": len(passes)}))


# As an exception, so that the evaluator removes its containers and its image.
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
main(json.loads(sys.argv[1]))
