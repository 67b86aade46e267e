"""Every reader, harness, tool, grader and metric that a definition can name."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from evalkit.core.errors import UsageError
from evalkit.core.plugins import Grader, Harness, Plugin, Reader, Registry, Tool
from evalkit.scoring.metrics import METRICS

_Plugin = TypeVar("_Plugin", bound=Plugin)

_READERS = {
    "benchcad": "evalkit.benchmarks.benchcad.views:Views",
    "biomystery": "evalkit.benchmarks.biomystery:Problems",
    "browsecomp": "evalkit.benchmarks.browsecomp:Decrypted",
    "gdp-pdf": "evalkit.benchmarks.gdp_pdf:Documents",
    "handbook": "evalkit.benchmarks.handbook:Offices",
    "harvey": "evalkit.benchmarks.harvey:Matters",
    "mmmu-pro": "evalkit.benchmarks.mmmu_pro:Questions",
    "officeqa": "evalkit.benchmarks.officeqa.corpus:Corpus",
    "posttrain": "evalkit.benchmarks.posttrain:Cells",
    "programbench": "evalkit.benchmarks.programbench.reader:Instances",
}
_HARNESSES = {
    "single-turn": "evalkit.harness.single_turn:SingleTurn",
    "tool-loop": "evalkit.harness.tool_loop:ToolLoop",
    "program": "evalkit.harness.program:Program",
    "runner": "evalkit.harness.external:Runner",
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
    "judge": "evalkit.graders.judge:Judge",
    "rubric": "evalkit.graders.rubric:Rubric",
    "code": "evalkit.graders.code:Code",
    "python": "evalkit.graders.python:PythonFile",
    "verifier": "evalkit.graders.verifier:VerifierGrader",
    "reported": "evalkit.graders.reported:Reported",
    "deliverables": "evalkit.graders.deliverables:Delivered",
    "claims": "evalkit.benchmarks.hallucination:FalseClaims",
    "handbook": "evalkit.benchmarks.handbook:AllRubrics",
    "harvey": "evalkit.benchmarks.harvey:DeliverableRubric",
    "benchcad": "evalkit.benchmarks.benchcad.grader:VoxelIou",
    "mmmu-pro": "evalkit.benchmarks.mmmu_pro:OfficialChoice",
    "officeqa": "evalkit.benchmarks.officeqa.grader:OfficialMatch",
    "zerobench": "evalkit.benchmarks.zerobench:LastBraces",
    "posttrain": "evalkit.benchmarks.posttrain:JudgedAccuracy",
    "programbench": "evalkit.benchmarks.programbench.grader:OfficialEvaluator",
}


class _Plugins(Mapping[str, type[_Plugin]]):
    """The built-in ones, then those of installed packages. Each is imported when it is named."""

    def __init__(self, base: type[_Plugin], group: str, built_in: dict[str, str]) -> None:
        self._base, self._group = base, group
        self._built_in = {name: EntryPoint(name, place, group) for name, place in built_in.items()}

    @cached_property
    def _all(self) -> dict[str, EntryPoint]:
        return {point.name: point for point in entry_points(group=self._group)} | self._built_in

    def __getitem__(self, name: str) -> type[_Plugin]:
        point = self._built_in.get(name) or self._all[name]
        try:
            loaded = point.load()
        except Exception as error:
            raise UsageError(f"Cannot load '{name}' from {point.value}: {error!r}") from None
        if not (isinstance(loaded, type) and issubclass(loaded, self._base)):
            raise UsageError(f"{point.value} must be a subclass of evalkit.{self._base.__name__}.")
        return loaded

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)


@cache
def registry() -> Registry:
    return Registry(
        readers=_Plugins(Reader, "evalkit.readers", _READERS),
        harnesses=_Plugins(Harness, "evalkit.harnesses", _HARNESSES),  # type: ignore[type-abstract]
        tools=_Plugins(Tool, "evalkit.tools", _TOOLS),  # type: ignore[type-abstract]
        graders=_Plugins(Grader, "evalkit.graders", _GRADERS),  # type: ignore[type-abstract]
        metrics=METRICS,
    )
