"""Values in data that would reach a prompt, a run folder or a terminal as something else."""

import pytest

from evalkit.core.errors import UsageError
from evalkit.core.templates import render, render_text
from evalkit.report.escaping import spreadsheet


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["a", None], "option B is empty"),
        (["a", "b", " "], "option C is empty"),
        ([float("nan"), "b"], "option A is empty"),
        ('["a", "b"]', "from_json"),
        ({"A": "a", "B": "b"}, "values"),
        (None, "must be a list"),
        ([], "1 to 26"),
        (list(range(27)), "1 to 26"),
    ],
)
def test_options_that_cannot_be_lettered_are_refused(options, said):
    with pytest.raises(UsageError, match=said):
        render_text("{{ options | lettered }}", {"options": options})


@pytest.mark.parametrize("empty", [None, "", float("nan")])
def test_the_advice_on_an_empty_option_moves_no_letter(empty):
    fields = {"options": [0, empty, False, empty]}
    with pytest.raises(UsageError, match=r"`lettered\(skip_empty=true\)`"):
        render_text("{{ options | lettered }}", fields)
    assert render_text("{{ options | lettered(skip_empty=true) }}", fields) == "A. 0\nC. False"


@pytest.mark.parametrize(
    "template",
    [
        "{{ [answer, nope] }}",
        "{{ (answer, {'a': [nope]}) }}",
        "Pick {{ [answer, nope] }}",
        "{{ 'Pick ' ~ [answer, nope] }}",
        "{{ [answer, nope] | string }}",
        "{{ [answer, nope] | lettered }}",
        "{{ items | map(attribute='nope') }}",
        "{{ items | map(attribute='nope') | list }}",
    ],
)
def test_a_missing_field_is_refused_within_a_list_too(template):
    with pytest.raises(UsageError, match="'nope'"):
        render(template, {"answer": "1", "items": [{"text": "a"}]})


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ hint if hint is defined }}", ""),
        ("{{ [answer, hint if hint is defined] }}", ["1", ""]),
        ("Of {{ [answer, hint if hint is defined] }}", "Of ['1', '']"),
    ],
)
def test_a_false_if_without_an_else_is_blank(template, expected):
    assert render(template, {"answer": "1"}) == expected


def test_a_filter_that_is_lazy_gives_its_values():
    fields = {"items": [{"text": "a"}, {"text": "b"}]}
    assert render("{{ items | map(attribute='text') }}", fields) == ["a", "b"]
    assert render("Of {{ [items[0].text, nope] | select('defined') }}", fields) == "Of ['a']"


def test_half_a_character_in_a_prompt_is_replaced():
    assert render_text("Q: {{ q }}", {"q": "cut \ud83d"}) == "Q: cut \ufffd"


@pytest.mark.parametrize("field", ["id", "group"])
def test_half_a_character_in_a_name_is_refused(cli, field):
    suite = cli.sums(data={"path": "sums.jsonl", "id": "id", "group": "group"})
    row = {"id": "t", "group": "g", "question": "1 + 1", "answer": "2"}
    cli.write("sums.jsonl", [row | {field: "cut \ud83d"}])
    said = cli.run(suite, None, "-a", "oracle", status=2).err
    assert f"'{field}' holds half of a character" in said


def test_escape_codes_are_spelt_out_in_a_spreadsheet():
    assert (
        spreadsheet("\x1b[2J\x9b\0a\rb\ud83d\tc\r\nd") == "\\x1b[2J\\x9b\\x00a\\rb\\ud83d\tc\r\nd"
    )
