import pytest

from evalkit.catalog.benchmark import Choices
from evalkit.catalog.suites import find_suite
from evalkit.core.errors import UnmetNeed, UsageError
from evalkit.core.messages import Image
from evalkit.data.sources import locate
from evalkit.data.tasks import load_tasks

HEADER = "id,question,answer\n"


@pytest.fixture
def load(tmp_path):
    def load(csv, data="path: quiz.csv, id: id", more=""):
        (tmp_path / "quiz.csv").write_text(csv)
        (tmp_path / "quiz.yaml").write_text(
            f"name: Quiz\ndata: {{{data}}}\ngrader: numeric\n"
            'prompt: "Q: {{ question }}"\ntarget: "{{ answer }}"\n' + more
        )
        row = find_suite(str(tmp_path / "quiz.yaml"))[0].load(Choices())
        return load_tasks(row, locate(row.file.data, row.data_folder, None), ())

    return load


def test_a_row_becomes_a_task_and_its_text_is_never_a_template(load):
    [task] = load(HEADER + "007,{{ answer }}?,1.10", more="system: Be brief.")
    assert (task.id, task.target) == ("007", "1.10")
    assert [(m.role, m.text) for m in task.messages()] == [
        ("system", "Be brief."),
        ("user", "Q: {{ answer }}?"),
    ]


@pytest.mark.parametrize(
    ("csv", "message"),
    [
        (HEADER + "a,x,1\na,y,2", r"line 3: the id 'a' is also at .*line 2"),
        (HEADER + "a,x,1\nb,y, ", "line 3: the target is empty"),
        (HEADER + "a, ,1", "line 2: the prompt is empty"),
        (HEADER + ",x,1", "line 2: the field 'id' is empty"),
        (HEADER + "a,x,many", "line 2: the target 'many' is not a number"),
        ("id,questions,answer\na,x,1", "no field 'question'. Did you mean 'questions'"),
        (HEADER, "holds no tasks"),
        ("", "holds no tasks"),
    ],
)
def test_faulty_data_is_refused_with_its_line(load, csv, message):
    with pytest.raises(UsageError, match=message):
        load(csv)


def test_unpublished_data_is_an_unmet_need(load):
    with pytest.raises(UnmetNeed, match=r"not published.*--data"):
        load("", "unpublished: true")


def test_a_picture_is_part_of_its_task(load, tmp_path):
    digests = set()
    for content in (b"\x89PNG\r\n\x1a\none", b"\x89PNG\r\n\x1a\ntwo"):
        (tmp_path / "a.jpg").write_bytes(content)
        [task] = load("id,question,answer,picture\na,x,1,a.jpg", more='images: "{{ picture }}"')
        assert task.messages()[0].parts == (Image("image/png", content), "Q: x")
        digests.add(task.digest)
    assert len(digests) == 2
