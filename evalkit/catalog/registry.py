"""Every reader, harness, tool, grader and metric that a definition can name."""

from evalkit.core.plugins import Grader, Harness, Metric, PluginTable, Reader, Tool

_READERS = {
    "apex": "evalkit.benchmarks.apex:Worlds",
    "benchcad": "evalkit.benchmarks.benchcad.references:Views",
    "biomystery": "evalkit.benchmarks.biomystery:Problems",
    "browsecomp": "evalkit.benchmarks.browsecomp:Decrypted",
    "gdp-pdf": "evalkit.benchmarks.gdp_pdf:Documents",
    "handbook": "evalkit.benchmarks.handbook:Offices",
    "harvey": "evalkit.benchmarks.harvey:Matters",
    "mmmu-pro": "evalkit.benchmarks.mmmu_pro:Questions",
    "officeqa": "evalkit.benchmarks.officeqa:Corpus",
    "posttrain": "evalkit.benchmarks.posttrain:Cells",
    "programbench": "evalkit.benchmarks.programbench:Instances",
}
_HARNESSES = {
    "single-turn": "evalkit.harness.single_turn:SingleTurn",
    "tool-loop": "evalkit.harness.tool_loop:ToolLoop",
    "program": "evalkit.harness.program:Program",
    "runner": "evalkit.harness.external.harness:Runner",
    "oracle": "evalkit.harness.baselines:Oracle",
    "nop": "evalkit.harness.baselines:Nop",
}
_TOOLS = {
    "bash": "evalkit.harness.tools.bash:Bash",
    "python": "evalkit.harness.tools.python:Python",
    "view_image": "evalkit.harness.tools.view_image:ViewImage",
    "web_search": "evalkit.harness.tools.web:WebSearch",
    "web_fetch": "evalkit.harness.tools.web:WebFetch",
}
_GRADERS = {
    "exact": "evalkit.graders.answers:Exact",
    "numeric": "evalkit.graders.answers:Numeric",
    "choice": "evalkit.graders.answers:Choice",
    "math": "evalkit.graders.math:Math",
    "judge": "evalkit.graders.judge:Judge",
    "rubric": "evalkit.graders.rubric:Rubric",
    "code": "evalkit.graders.code:Code",
    "python": "evalkit.graders.python:PythonFile",
    "verifier": "evalkit.graders.verifier.grader:VerifierGrader",
    "reported": "evalkit.graders.reported:Reported",
    "deliverables": "evalkit.graders.deliverables:Delivered",
    "apex": "evalkit.benchmarks.apex:CompletedGrading",
    "claims": "evalkit.benchmarks.hallucination:FalseClaims",
    "handbook": "evalkit.benchmarks.handbook:AllRubrics",
    "harvey": "evalkit.benchmarks.harvey:DeliverableRubric",
    "benchcad": "evalkit.benchmarks.benchcad.grader:VoxelIou",
    "mmmu-pro": "evalkit.benchmarks.mmmu_pro:OfficialChoice",
    "officeqa": "evalkit.benchmarks.officeqa:OfficialMatch",
    "perceptionbench": "evalkit.benchmarks.perceptionbench:Teacher",
    "zerobench": "evalkit.benchmarks.zerobench:LastBraces",
    "posttrain": "evalkit.benchmarks.posttrain:JudgedAccuracy",
    "programbench": "evalkit.benchmarks.programbench:OfficialEvaluator",
}
_METRICS = {
    "mean": "evalkit.scoring.metrics:Mean",
    "avg@k": "evalkit.scoring.metrics:AverageAtK",
    "pass@k": "evalkit.scoring.metrics:PassAtK",
    "best@k": "evalkit.scoring.metrics:BestAtK",
    "elo": "evalkit.scoring.metrics:Elo",
    "all-pass": "evalkit.scoring.metrics:AllPass",
    "threshold": "evalkit.scoring.metrics:Threshold",
    "calibration": "evalkit.benchmarks.hle:CalibrationError",
    "claim-rate": "evalkit.benchmarks.hallucination:ClaimRate",
    "claim-count": "evalkit.benchmarks.hallucination:ClaimCount",
}

READERS = PluginTable[Reader](Reader, "evalkit.readers", _READERS)
HARNESSES = PluginTable[Harness](Harness, "evalkit.harnesses", _HARNESSES)
TOOLS = PluginTable[Tool](Tool, "evalkit.tools", _TOOLS)
GRADERS = PluginTable[Grader](Grader, "evalkit.graders", _GRADERS)
METRICS = PluginTable[Metric](Metric, "evalkit.metrics", _METRICS)
