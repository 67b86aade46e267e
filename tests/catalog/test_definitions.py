import pytest

from evalkit.catalog.benchmark import Choices
from evalkit.catalog.config import read_config
from evalkit.catalog.document import read_document
from evalkit.catalog.suites import find_suite, select_rows
from evalkit.core.errors import UsageError

ROW = """\
name: Sums
data: {path: sums.jsonl}
prompt: "{{ question }}"
target: "{{ answer }}"
grader: {type: numeric}
"""
COMMIT = "a" * 40


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **choices):
        (tmp_path / "sums.yaml").write_bytes(text.encode(encoding))
        return find_suite(str(tmp_path / "sums.yaml"))[0].load(Choices(**choices))

    return load


def with_data(data):
    return ROW.replace("{path: sums.jsonl}", f"{{{data}}}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_row_loads_with_its_defaults_however_it_was_saved(load, encoding):
    row = load(ROW.replace("\n", "\r\n"), encoding)
    assert (row.id, row.file.name, row.harness.name) == ("sums", "Sums", "single-turn")
    assert [metric.name for metric in row.metrics] == ["mean"]


@pytest.mark.parametrize("text", ["007", "1.10", "NA", "None", "no", "12:30", "2024-01-02"])
def test_text_stays_text(load, text):
    assert load(ROW.replace('"{{ answer }}"', text)).file.target == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROW + "repeets: 2", r"sums.yaml, line 6: unknown key 'repeets'. Did you mean 'repeats'"),
        (ROW + "name: Again", "line 6: the key 'name' is already on line 1"),
        (ROW + "repeats: 0", "line 6: 'repeats'"),
        (ROW + "metric: pass@5", "repeats: 5"),
        (ROW + "harness: tool-lop", "Did you mean 'tool-loop'"),
        (ROW + "tools: [bash]", "offers no tools"),
        (ROW + "harness: tool-loop\ntools: [bsh]", "line 7: there is no tool 'bsh'"),
        (ROW + "extends: sums.yaml", "circle"),
        (ROW + "system: {{ x }}", "line 6: .*needs quotes"),
        (ROW + "system: " + "[" * 100 + "]" * 100, "nested more than"),
        (ROW.replace("numeric", "numerc"), "Did you mean 'numeric'"),
        (ROW.replace("numeric", "numeric, tolerence: 1"), "line 5: .*Did you mean 'tolerance'"),
        (ROW.replace("question }}", "question"), "line 3: .*not a valid template"),
        (ROW.replace("prompt", "system"), "'prompt' is required"),
        (with_data("path: t, format: harbor"), "line 3: task folders bring their own 'prompt'"),
        (with_data("id: id"), "say where the data is"),
        (with_data("hub: a/b, split: test"), "line 2: .*`hub` must be pinned"),
        (with_data(f"hub: a/b, revision: {COMMIT}"), "needs a `split`"),
        (with_data("git: /repo, revision: main"), "`git` must be pinned"),
        (with_data(f"git: /repo, revision: {COMMIT}, path: ../x"), "stay inside"),
        (with_data("url: 'http://127.0.0.1/a.csv'"), "set `sha256`"),
        (with_data("hub: a/b, git: /repo"), "only one"),
        (with_data("path: a.csv, split: test"), "`split` goes with `hub`"),
        (with_data("path: a.csv, encoding: ansi9"), "no encoding 'ansi9'"),
    ],
)
def test_a_faulty_row_is_refused_with_the_cause(load, text, message):
    with pytest.raises(UsageError, match=message):
        load(text)


def test_aliases_cannot_expand_without_bound(tmp_path):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    (tmp_path / "a.yaml").write_text("\n".join(["a0: &a0 x", *levels]))
    with pytest.raises(UsageError, match="expands to more than"):
        read_document(tmp_path / "a.yaml")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a: &a {k: a, j: a}\nz: {k: z, <<: *a}", {"k": "z", "j": "a"}),
        # The first mapping of a merge wins, even with a key that it has inherited.
        ("a: &a {k: a}\nb: &b {<<: *a}\nc: &c {<<: *a, k: c}\nz: {<<: [*b, *c]}", {"k": "a"}),
        ("a: &a one\nb: &a two\nz: *a", "two"),
        ("z: {extra_body: {'<<': 5}}", {"extra_body": {"<<": 5}}),
        ("---\nz: one\n---\n", "one"),
    ],
)
def test_anchors_merge_keys_and_empty_documents(cli, text, value):
    assert read_document(cli.write("a.yaml", text)).values["z"] == value


def test_a_source_is_described_without_its_credentials(load):
    data = load(
        with_data(f"url: 'http://me:pw@127.0.0.1/a.csv?sig=k', sha256: {'B' * 64}")
    ).file.data
    assert data.describe() == f"http://127.0.0.1/a.csv (sha256 {'b' * 64})"


def test_a_rows_harness_options_do_not_pass_to_another_harness(load):
    text = ROW + "harness: {name: tool-loop, max_steps: 3}\ntools: [{type: bash, timeout: 5}]"
    loop = load(text).harness.plugin
    assert (loop.max_steps, loop.tools[0].timeout) == (3, 5)
    other = load(text, harness="oracle")
    assert (other.harness.name, other.own_harness) == ("oracle", "tool-loop")


def test_a_row_outranks_its_parent_which_outranks_the_suite(tmp_path):
    (tmp_path / "common").mkdir()
    (tmp_path / "common/base.yaml").write_text(ROW + "repeats: 3\ntimeout: 7")
    (tmp_path / "a.yaml").write_text("extends: common/base.yaml\ntimeout: 9")
    (tmp_path / "b.yaml").write_text(ROW)
    (tmp_path / "suite.yaml").write_text("title: Mine\nrows: [b, a]\ndefaults: {repeats: 2}")
    b, a = (row.load(Choices()) for row in find_suite(str(tmp_path)))
    assert (b.file.repeats, a.file.repeats, a.file.timeout, a.section) == (2, 3, 9, "Mine")
    assert a.data_folder == tmp_path / "common"


def test_rows_are_selected_by_id():
    assert [row.id for row in select_rows([], ["gsm8k"], [])] == ["gsm8k"]
    assert "code" not in [row.id for row in select_rows(["smoke"], [], ["code"])]
    with pytest.raises(UsageError, match="Did you mean 'gsm8k'"):
        select_rows([], ["gsm8"], [])
    with pytest.raises(UsageError, match="Did you mean 'smoke'"):
        select_rows(["smok"], [], [])


def test_a_config_keeps_json_types_only_in_extra_body(tmp_path):
    path = tmp_path / "evalkit.yaml"
    endpoint = "endpoints:\n  a: {model: 1.10, extra_body: {top_k: 5, tag: '5', fast: true}}\n"
    path.write_text(endpoint + "judges: {default: a}\ndata: {sums: sums.csv}")
    config = read_config(path)
    assert config.endpoints["a"].model == "1.10"
    assert config.endpoints["a"].extra_body == {"top_k": 5, "tag": "5", "fast": True}
    assert (config.judges, config.data) == ({"default": ["a"]}, {"sums": tmp_path / "sums.csv"})
    path.write_text(endpoint + "judges: {default: b}")
    with pytest.raises(UsageError, match="line 3: there is no endpoint 'b'"):
        read_config(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```yaml\ndata: {}\n```", "line 1: .*Remove the ``` lines"),
        ("data:\u00a0a\nweb: {}", "no-break space"),
        ("data:\n  sums:", "line 2: 'data.sums': it is empty"),
    ],
)
def test_a_slip_in_pasted_yaml_is_named(cli, text, message):
    with pytest.raises(UsageError, match=message):
        read_config(cli.write("evalkit.yaml", text))
