"""Reads and compares formulas with Math-Verify and SymPy, without evaluating any text as Python.

Math-Verify's own `parse` is not used: it hands plain text to `eval`, takes a number out of any
sentence, and drops a last variable such as `t` or `c` as a unit.
"""

import re
import resource
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

import sympy
import sympy.physics.units  # `simplify` imports it, which would fail under `_without_eval`.
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, _Latex2Sympy
from latex2sympy2_extended.math_normalization import NormalizationConfig, normalize_latex
from math_verify.grader import sympy_expr_eq
from sympy.core.evalf import PrecisionExhausted
from sympy.parsing import sympy_parser

from evalkit.core.results import NO_ANSWER, Grade
from evalkit.graders.extraction import Form, NoAnswer, Statement, first_answer, grade_answer
from evalkit.graders.formulas import formula_in, has_words
from evalkit.graders.isolation.worker import cpu_limit
from evalkit.graders.markup import strip_markup
from evalkit.graders.numbers import parse_number, read_number

_MOST_BYTES, _DIGITS, _MOST_DIGITS = 2 << 30, 50, 2000
_NORMALIZATION = NormalizationConfig(basic_latex=True, malformed_operators=True, boxed="none")
_CONVERSION = ConversionConfig(lowercase_symbols=False)
# It would drop the dots of a series, and multiply two numbers that stand side by side.
_MISREAD = re.compile(r"\\[lc]?dots|\.\.\.|…|(?<![_^])\d \d")
_BASE = re.compile(r"(?<=\d)_\{?(\d+)")
_HALF_OF_DAY = re.compile(r"(?i)\d[ ~]*+([ap])\.? ?m\b")
_PRIMES = re.compile(r"(?<=[A-Za-z])(?:_(\w)|_\{(\w++)\})?('++)")
_I = sympy.Symbol("i")
_NUMERAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,4}|/\d+)?")


class _Parser(_Latex2Sympy):  # type: ignore[misc]
    """The library's parser, without its rule for mixed numbers, by which 2(3) is 5."""

    def convert_postfix_list(self, factors: list[Any], place: int = 0) -> Any:
        if place + 1 < len(factors):
            first = self.convert_postfix(factors[place])
            if isinstance(first, sympy.Integer):
                rest = self.convert_postfix_list(factors, place + 1)
                is_matrix = getattr(rest, "is_Matrix", False)
                return (self.mat_mul_flat if is_matrix else self.mul_flat)(first, rest)
        return super().convert_postfix_list(factors, place)


@lru_cache(maxsize=256)
def parse_target(target: str) -> Any:
    """`None` if it cannot be read."""
    if "%" not in target and (number := parse_number(target)) is not None:
        return sympy.Rational(number.numerator, number.denominator)
    return _parse(formula_in(target))


def grade_statements(statements: Sequence[Statement], targets: list[str], cpu_sec: float) -> Grade:
    """Only for a worker, since it limits the whole process."""
    with suppress(ValueError):  # The limit is lower already.
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    wanted = list(map(parse_target, targets))
    with cpu_limit(cpu_sec), _without_eval():
        read = partial(_read, wanted=wanted, targets=targets)
        if (found := first_answer(statements, read)) is None:
            return NO_ANSWER
        shown, answer = found
        is_right = any(
            _are_equal(value, answer) and not _is_other_notation(value, answer, target, shown)
            for target, value in zip(targets, wanted, strict=True)
        )
    return grade_answer(shown, is_right)


def _read(statement: Statement, wanted: list[Any], targets: list[str]) -> tuple[str, Any] | None:
    """The answer as it was written, and its meaning."""
    formula = formula_in(statement.written)
    # These would be dropped as units.
    halves = [_halves_of_day(it) for it in (statement.written, " ".join(targets))]
    if all(halves) and halves[0].isdisjoint(halves[1]):
        return statement.text, sympy.Dummy()
    for target, value in zip(targets, wanted, strict=True):
        is_name = "\\text" in target and statement.text.lower() == strip_markup(target).lower()
        if is_name or formula == formula_in(target):
            return formula, value
    # Where several values are wanted, "or" lists them.
    if re.search(r"\bor\b", formula) and not any(map(_has_several_values, wanted)):
        raise NoAnswer
    # The parser drops a numeral's base.
    if not set(_BASE.findall(formula)) <= set(_BASE.findall(" ".join(targets))):
        raise NoAnswer
    is_plain = not statement.is_formula and "%" not in formula
    if has_words(formula) or (is_plain and all(map(_is_constant, wanted))):
        with suppress(NoAnswer):
            if (number := read_number(statement)) is not None:
                return statement.text, sympy.Rational(number.numerator, number.denominator)
    if statement.form is Form.BARE and "\n" in statement.text:
        return None
    answer = _parse(formula)
    if answer is None and statement.is_formula:
        raise NoAnswer
    return None if answer is None else (formula, answer)


def _halves_of_day(text: str) -> set[str]:
    return set(_HALF_OF_DAY.findall(strip_markup(text).lower()))


def _parse(formula: str) -> Any:
    if has_words(formula) or _MISREAD.search(formula):
        return None
    # The parser drops primes, so they become a part of the name.
    formula = _PRIMES.sub(lambda it: f"_{{{it[1] or it[2] or ''}{'p' * len(it[3])}}}", formula)
    try:
        with _without_eval():
            parsed = _Parser(config=_CONVERSION).parse(normalize_latex(formula, _NORMALIZATION))
    except Exception:  # The parser raises nothing narrower.
        return None
    return parsed if isinstance(parsed, sympy.Basic | sympy.MatrixBase) else None


def _is_constant(value: Any) -> bool:
    return isinstance(value, sympy.Expr) and not value.is_Matrix and not value.free_symbols


def _has_several_values(value: Any) -> bool:
    return _is_list(value) or isinstance(value, sympy.Union | sympy.Or | sympy.And)


def _is_other_notation(target: Any, answer: Any, *written: str) -> bool:
    """Whether two values that may pass for each other were written so as to rule that out."""
    values = (target, answer)
    if any(map(_is_ordered, values)) and any(map(_is_list, values)):
        return any(r"\{" in it for it in written)
    # 0.5% may be asked for as 0.5, but a proper fraction is a share and no number of per cent.
    shares = [
        value
        for value, text in zip(values, written, strict=True)
        if "%" not in text and re.search("frac|/", text) and _is_constant(value)
    ]
    if shares and any("%" in it and not re.search("frac|/", it) for it in written):
        return bool(abs(shares[0].doit()) < 1) and not _have_one_value(target.doit(), answer.doit())
    return False


def _is_ordered(value: Any) -> bool:
    """The parser takes the pair (1, 2) for an interval."""
    return isinstance(value, sympy.Tuple | sympy.Interval)


def _is_list(value: Any) -> bool:
    return isinstance(value, sympy.FiniteSet) and len(value.args) > 1


def _are_equal(target: Any, answer: Any) -> bool:
    try:
        if _I in target.free_symbols | answer.free_symbols:  # The parser takes it for a variable.
            target, answer = (it.subs(_I, sympy.I) for it in (target, answer))
        if isinstance(target, sympy.Union) and isinstance(answer, sympy.FiniteSet):
            with suppress(AttributeError):  # They are no inequalities.
                answer = sympy.Union(*(it.as_set() for it in answer.args))
        if _is_list(target) and _is_ordered(answer):
            target, answer = answer, target  # Only then does Math-Verify heed the order.
        if _is_constant(target) and _is_constant(answer):
            return any(_have_one_value(*pair) for pair in _readings(target, answer))
        return bool(sympy_expr_eq(target, answer, _DIGITS, _DIGITS, allow_set_relation_comp=True))
    except Exception:  # SymPy cannot compare them, as with a matrix and a set.
        return False


def _readings(target: Any, answer: Any) -> list[tuple[Any, Any]]:
    """If only one of them is a percentage, 5% stands for both 0.05 and 5."""
    # The parser leaves a percentage's factor unevaluated.
    scales = [100 if it.has(sympy.UnevaluatedExpr) else 1 for it in (target, answer)]
    target, answer = (it.replace(_is_odd_root, _real_root).doit() for it in (target, answer))
    return [(target, answer), (target * scales[0], answer * scales[1])]


def _is_odd_root(value: Any) -> bool:
    """Of a negative number, for which SymPy would take a complex one."""
    if not (value.is_Pow and (power := value.exp.doit()).is_Rational):
        return False
    return bool(power.q > 1 and power.q % 2 and value.base.is_negative)


def _real_root(root: Any) -> Any:
    return (-root.base) ** root.exp * sympy.Integer(-1) ** root.exp.doit().p


def _have_one_value(target: Any, answer: Any) -> bool:
    """Math-Verify misses that log 8 / log 2 is 3, and takes any two tiny values for equal."""
    if target == answer or (target.is_Rational and answer.is_Rational):
        return bool(target == answer)
    if not (target.is_finite and answer.is_finite):
        return bool(sympy.simplify(target - answer) == 0)
    try:
        # SymPy raises its precision until it has these digits of the difference, if there is one.
        return bool((target - answer).evalf(15, maxn=_MOST_DIGITS, strict=True) == 0)
    except PrecisionExhausted:
        return True


@contextmanager
def _without_eval() -> Iterator[None]:
    """Let SymPy make only numbers and names of texts, which `sympify` would give to `eval`."""
    original, sympy_parser.parse_expr = sympy_parser.parse_expr, _number_or_name
    try:
        yield
    finally:
        sympy_parser.parse_expr = original


def _number_or_name(text: str, *_arguments: object, **_options: object) -> Any:
    """A decimal is exact too, since Math-Verify would round it and find 1e-7 equal to 2e-7."""
    if _NUMERAL.fullmatch(text := text.strip()):
        return sympy.Rational(text)
    if text.isidentifier():  # SymPy names its own variables so.
        return sympy.Symbol(text)
    raise ValueError("only a number or a name is read from text")
