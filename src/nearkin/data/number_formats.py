"""Excel's number formats, as far as they change what an identity or a code looks like.

The codes are those of ECMA-376, part 1, section 18.8.31. Formats of money, per cents, fractions, grouped thousands
and dates are left alone: they differ from country to country, and the value says the same.
"""

import re
from dataclasses import dataclass
from operator import eq, ge, gt, le, lt, ne
from typing import Self

from nearkin.data.cells import FormattedNumber

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|(?i:general)|.')
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *(-?[0-9]*\.?[0-9]+)\]")
_COMPARE = {"<": lt, "<=": le, ">": gt, ">=": ge, "=": eq, "<>": ne}
_PLACEHOLDERS = ("0", "#", "?")
# Outside quotes, each of these makes a format one of an amount, a date or a text.
_OTHER_FORMAT = re.compile(r"[,%@dDeEhHmMsSyY]")
_CURRENCY = re.compile(r'[$€£¥₹₩₽]|^" ?(CHF|USD|EUR|GBP|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|kr|zł|Kč|Ft|Rs|Rp)\.? ?"$')
_SPACED_THOUSANDS = re.compile(r"#[ '\xa0]##0$")
# Three zeros pad, or something stands between the digits, or a prefix touches them. Two zeros pad a month or an hour.
_CODE = re.compile(r"000|[0#?][^0#?]+[0#?]|^[^0#?]*[^\s.(+0#?][0#?]")


@dataclass(frozen=True)
class _Section:
    """One of a format's parts between semicolons."""

    condition: tuple[str, float] | None
    literals: list[str]
    """The text before each placeholder of the whole part, and last the text after the number."""
    placeholders: str
    decimals: str
    """The placeholders after the point."""
    is_code: bool

    @classmethod
    def parse(cls, tokens: list[str]) -> Self | None:
        """Give None for a section that shows no digits, or is of a sort that is left alone."""
        condition, literals, placeholders, decimals, has_point = None, [""], "", "", False
        for place, token in enumerate(tokens):
            following = "".join(tokens[place + 1 : place + 2])
            if found := _CONDITION.fullmatch(token):
                condition = found[1], float(found[2])
            elif _OTHER_FORMAT.fullmatch(token) or (_CURRENCY.search(token) and not token.startswith("[$-")):
                return None
            elif token in _PLACEHOLDERS and has_point:
                decimals += token
            elif token in _PLACEHOLDERS or token.lower() == "general":
                placeholders += token if token in _PLACEHOLDERS else "#"
                literals.append("")
            elif token == "." and following in _PLACEHOLDERS and tokens.count(".") == 1:
                has_point = True
            elif token == "/" and "?" in tokens:  # a fraction
                return None
            elif token[0] not in "[_*":  # a colour and padding show no text
                literals[-1] += token[1:-1] if token[0] == '"' else token[-1]
        outline = "".join(literal + each for literal, each in zip(literals, placeholders, strict=False))
        if not placeholders or _SPACED_THOUSANDS.search(outline):
            return None
        return cls(condition, literals, placeholders, decimals, not decimals and bool(_CODE.search(outline)))

    def show(self, value: float) -> str | None:
        """Give None where the format would round, since two values must never get one name."""
        rounded = f"{value:.{len(self.decimals)}f}"
        if float(rounded) != value:
            return None
        digits, _, fraction = rounded.partition(".")
        fraction = fraction.rstrip("0").ljust(self.decimals.rfind("0") + 1, "0")
        text = (f".{fraction}" if fraction else "") + self.literals[-1]
        if "0" in self.placeholders:
            digits = digits.zfill(len(self.placeholders) - self.placeholders.index("0"))
        # Digits fill the placeholders from the right, and the first one takes all that are left.
        for literal in reversed(self.literals[1:-1]):
            text, digits = literal + digits[-1:] + text, digits[:-1]
        return (self.literals[0] + digits + text).strip()


@dataclass(frozen=True)
class NumberFormat:
    """A format such as `000`, `"A-"0000`, `0.00` or `[<=9999999]###-####;(###) ###-####`."""

    sections: list[_Section | None]

    @classmethod
    def parse(cls, code: str) -> Self | None:
        """Give None for a format that changes the look of no identity or code."""
        parts: list[list[str]] = [[]]
        for token in _TOKEN.findall(code):
            if token == ";":
                parts.append([])
            else:
                parts[-1].append(token)
        sections = [_Section.parse(tokens) for tokens in parts]
        first = sections[0]
        if first is None:
            return None
        changes_the_look = "00" in first.placeholders or first.decimals or first.condition or any(first.literals)
        return cls(sections) if changes_the_look else None

    @property
    def is_code(self) -> bool:
        return any(section and section.is_code for section in self.sections)

    def apply(self, value: float) -> float:
        """Give the number with the text that Excel shows for it. A negative one is an amount, and stays plain."""
        section = self._section_for(value) if value >= 0 else None
        shown = section and section.show(value)
        return FormattedNumber.of(value, shown, is_code=section.is_code) if section and shown else value

    def _section_for(self, value: float) -> _Section | None:
        if value == 0 and len(self.sections) > 2 and self.sections[0] and not self.sections[0].condition:
            return self.sections[2]
        for section in self.sections:
            if not section or not section.condition or _COMPARE[section.condition[0]](value, section.condition[1]):
                return section
        return None
