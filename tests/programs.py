"""Seeded programs and essays, and what a copier does to them."""

import io
import random
import re
import zipfile
from functools import cache

# How each language writes a file, a function, a statement and a comment.
LANGUAGES = {
    "py": ("import os\n{}\nprint(fn0, fn1, fn2)\n", "def {}(va, vb):\n{}\n    return va\n", "    {}", "# {}"),
    "java": ("import a.*;\nclass Kl {{\n{}\n}}", "int {}(int va, int vb) {{\n{}\nreturn va; }}", "{};", "/* {} */"),
    "c": ("#include <stdio.h>\n{}", "int {}(int va, int vb) {{\n{}\nreturn va; }}", "{};", "/* {} */"),
    "cpp": ("using namespace std;\n{}", "auto {}(int& va, vector<int> vb) {{\n{}\nreturn va; }}", "{};", "// {}"),
    "cs": ("using System;\nclass Kl {{\n{}\n}}", "public int {}(int va, int vb) {{\n{}\nreturn va; }}", "{};", "// {}"),
    "js": ("{}", "function {}(va, vb) {{\n{}\nreturn {{va, vk: `a ${{vb}}`}} }}", "{};", "// {}"),
    "ts": ("{}", "function {}(va: number, vb: number) {{\n{}\nreturn va }}", "{};", "// {}"),
    "go": ('package main\nimport "fmt"\n{}\n', "func {}(va int, vb int) int {{\n{}\nreturn va }}", "{}", "// {}"),
    "rs": ("use std::io;\n{}", "fn {}(mut va: i32, vb: i32) -> i32 {{\n{}\nva }}", "{};", "/// {}"),
}  # fmt: skip


def statements(seed, count):
    rng = random.Random(seed)

    def term(depth):
        if not depth or rng.random() < 0.15:
            return rng.choice(["va", "vb", str(rng.randrange(99)), f'"s{rng.randrange(99)}"'])
        a, b, sign = term(depth - 1), term(depth - 1), rng.choice([*"+-*/%^|&", "<<", ">>", "==", "!="])
        return rng.choice([f"({a} {sign} {b})", f"({a} {sign} {b})", f"vg({a}, {b})", f"vt[{a}]"])

    return [f"{rng.choice(['va', 'vb', 'vt[va]'])} {rng.choice(['=', '+=', '-='])} {term(2)}" for _ in range(count)]


def program(seed, suffix="py", functions=5, disguised=False):
    """Disguised, it has other names, comments, layout and order of functions."""
    whole, function, statement, comment = LANGUAGES[suffix]
    parts = []
    for number in range(functions):
        lines = [statement.format(each) for each in statements(f"{seed}-{number}", 6)]
        if disguised:
            lines = [f"{line.replace(', ', '  ,  ')}  {comment.format('voilà, a remark')}\n" for line in lines]
        parts.append(function.format(f"fn{number}", "\n".join(lines)))
    text = whole.format("\n".join(parts[::-1] if disguised else parts))
    return re.sub(r"\b(v[a-z]|fn\d|Kl)\b", r"größe_\1" if suffix != "c" else r"my_\1", text) if disguised else text


@cache
def _vocabulary():
    letters = random.Random(0)
    return ["".join(letters.choices("abcdefghilmnoprstu", k=2 + min(rank // 8, 6))) for rank in range(1_500)]


def paragraph(seed, words=70):
    """From a vocabulary whose words are as unequally frequent as a language's."""
    return (
        " ".join(random.Random(seed).choices(_vocabulary(), [1 / (3 + rank) for rank in range(1_500)], k=words)) + "."
    )


def essay(seed, paragraphs=12):
    return [paragraph(f"{seed}-{number}") for number in range(paragraphs)]


def reworded(text):
    """Its clauses are swapped, every fourth word is another, and endings change."""
    words = [
        f"other{place}x"[::-1] if place % 4 == 0 else word + "s" * (len(word) > 5)
        for place, word in enumerate(text.split())
    ]
    clauses = [words[start : start + 5] for start in range(0, len(words), 5)]
    return " ".join(word for number in range(len(clauses)) for word in clauses[min(number ^ 1, len(clauses) - 1)])


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()
