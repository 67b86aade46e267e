"""Rendering may change how a text looks, but not what it says."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import html

from evalkit.viewer.colours import terminal
from evalkit.viewer.markup import markdown


def _tree(text):
    return html.fragment_fromstring(markdown(f"**So** {text}"), create_parent=True)


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4 and a**2 + b**2 and (1+2)*(3+4)*5",
        "__init__ and _private_",
        "It costs $5 and then $6, or US$7 to US$8.",
        "cp $SRC/$NAME ${A}${B} $(pwd)$(id)",
        "[a link](http://localhost/a) ![a picture](http://localhost/b.png) <http://localhost/c>",
        "<b>bold</b> &amp; <!-- unseen -->",
        r"$\unknown{x}$",
        r"a\.b in C:\dir\_x and \\host, or \boxed{\{1, 2\}}",
        "n!*k!*2 and π*ρ*σ and |a|*|b|*|c| and a/*/b/*/c and *.py or *.js*",
        "def f(x):\n    if x:\n        return 1",
        "\n> 5\n>>> 1 + 1",
        "a table\n| f | value |\n|--|--|\n| |x| | 42 |",
        pytest.param("\\( \\[ " * 10_000 + "\\(", id="formulas that never end"),
    ],
)
def test_these_stay_as_they_were_written(text):
    assert _tree(text).text_content().strip() == f"So {text}".replace(" \n", "\n")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\n\n3. x\n7. y\n\n42.", "3.x7.y42."),
        ("12\n+ 34\n- 5", "12+34-5"),
        ("\n```Answer: 42\n```", "Answer:42"),
        (r"\(50% + 3\) and $5\%$", "50%+3and5%"),
        ("*a*, (**b**) and **c:** 是**重点**内容", "a,(b)andc:是重点内容"),
        ("\n| a | b |\n|--|--|\n| 1 | 2 |", "ab12"),
    ],
)
def test_only_the_markup_goes(text, shown):
    assert "".join(_tree(text).text_content().split()) == f"So{shown}"


@pytest.mark.parametrize(
    ("text", "formulas", "displayed"),
    [
        (r"$a_1$ and \(b_2\)", 2, 0),
        (r"so $$a_1$$ and \[b_2\]", 2, 2),
        ("so\n$$\na_1\n+ b\n- c\n=\n$$\nthere", 1, 1),
        ("a list\n1. one\n   \\[\n   a_1\n   \\]\n2. two", 1, 1),
        ("so\n$$a_1$$ and $$b_2$$", 2, 2),
        ("`$a_1$` and\n```\n$$a_1$$\n```", 0, 0),
    ],
)
def test_formulas_are_found_in_each_usual_form(text, formulas, displayed):
    found = _tree(text).findall(".//math")
    assert (len(found), sum(it.get("display") == "block" for it in found)) == (formulas, displayed)
    assert all(it.find(".//msub") is not None for it in found)


def test_a_reply_that_loops_on_a_marker_is_left_plain():
    assert markdown("1. " * 60 + "x\n\nAnswer: 42") is None


def test_a_terminals_colours_become_classes():
    shown = terminal("a \x1b[1;31m<b>\x1b[0m c\x1b[2J\r\n\x1b[32mok")
    assert shown == 'a <span class="ansi1 bold">&lt;b&gt;</span> c\n<span class="ansi2">ok</span>'


PIECES = [
    *("$", "$$", "\\(", "\\)", "\\[", "\\]", "\\text{", "\\href{x}{", "\\color{red}", "}", "\n"),
    *("```", "`", "*", "> ", "- ", "|", "[x](", ")", "![", "]", '"', "<", "<img src=x>", "x"),
    *("<script>", "</math>", " onload=", "\x1b[31m", "\x1b]8;;x\x07", "\x1b[38;5;", "m", "\r"),
]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_no_text_becomes_an_element_that_loads_or_runs(text):
    for markup in filter(None, (markdown(text), terminal(text))):
        for element in html.fromstring(f"<div>{markup}</div>").iter():
            assert element.tag not in ("a", "img", "script")
            assert not [it for it in element.attrib if it in ("href", "src") or it[:2] == "on"]
