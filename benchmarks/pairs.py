"""`nearkin.pairs` beside copydetect: how well each tells copies from honest work, and how long a whole run takes."""

import csv
import random
import re
import shutil
import tempfile
from pathlib import Path

import copydetect
import numpy as np
from common import measured, parser, row
from sklearn.metrics import roc_auc_score

import nearkin

NAME = re.compile(r"\b(?:int|long|double|boolean|String)(?:\[\])* (\w+)")


def ir_plag(data):
    """Each set gives tasks: whether the defaults were tuned on it, its files, and labelled pairs of them."""
    for task in sorted((data / "ir-plag").glob("case-*")):
        (original,), files = (task / "original").iterdir(), sorted(task.rglob("*.java"))
        yield (
            int(task.name[-1]) % 2,
            files,
            [(original, each, "plagiarized" in each.parts) for each in files if each != original],
        )


def conplag(data):
    with open(data / "conplag/pairs.csv") as file:
        pairs = [
            (data / "conplag" / each["a"], data / "conplag" / each["b"], each["same"] == "1")
            for each in csv.DictReader(file)
        ]
    for task in sorted((data / "conplag").glob("problem*")):
        yield int(task.name[-1]) % 2, sorted(task.iterdir()), [pair for pair in pairs if pair[0].parent == task]


def short_answers(data):
    with open(data / "short-answers/file_information.csv") as file:
        rows = [*csv.DictReader(file)]
    for task in "abcde":
        own = {data / "short-answers" / each["File"]: each["Category"] for each in rows if each["Task"] == task}
        (source,) = (file for file, category in own.items() if category == "orig")
        yield (
            task in "ace",
            [*own],
            [(source, file, category != "non") for file, category in own.items() if file != source],
        )


def ours(files, pairs):
    with tempfile.TemporaryDirectory() as folder:
        names = {file: f"{number}{file.suffix}" for number, file in enumerate(files)}
        for file, name in names.items():
            shutil.copy(file, Path(folder, name))
        found = {frozenset((pair.a, pair.b)): pair.similarity for pair in nearkin.pairs(folder)}
    return [found.get(frozenset((names[a], names[b])), 0) for a, b, _ in pairs]


def theirs(files, pairs):
    """At its defaults. Of its two shares, the mean serves it best here."""
    is_code = files[0].suffix != ".txt"  # its filter would leave nothing of prose
    prints = {file: copydetect.CodeFingerprint(str(file), 25, 1, filter=is_code, encoding="latin-1") for file in files}
    return [np.mean(copydetect.compare_files(prints[a], prints[b])[1]) for a, b, _ in pairs]


def quality(data):
    row("set", "tasks tuned on", "the others", "all", "copydetect, all")
    for read in (ir_plag, conplag, short_answers):
        columns = [
            [
                (tuned, same, a, b)
                for (*_, same), a, b in zip(pairs, ours(files, pairs), theirs(files, pairs), strict=True)
            ]
            for tuned, files, pairs in read(data)
        ]
        tuned, same, a, b = np.concatenate(columns).T
        parts = [(tuned == 1, a), (tuned == 0, a), (tuned >= 0, a), (tuned >= 0, b)]
        row(read.__name__, *(f"{roc_auc_score(same[some], scores[some]):.3f}" for some, scores in parts))


def write_class(data, folder, count):
    """Programs of ConPlag's size, each with its statements drawn from all of them. One in 50 is a renamed copy."""
    rng = random.Random(0)
    programs = [file.read_text(errors="replace").splitlines() for file in sorted((data / "conplag").rglob("*.java"))]

    def is_statement(line):
        return (
            line.startswith(("\t\t", " " * 8))
            and line.rstrip().endswith(";")
            and not re.search("[{}]|/[/*]|else|case", line)
        )

    statements, copies = [line for program in programs for line in program if is_statement(line)], set()
    folder.mkdir()
    for number in range(count):
        if number % 50 == 49:
            text = (folder / f"{(source := rng.randrange(number))}.java").read_text()
            for name in {*NAME.findall(text)} - {"main"}:
                text = re.sub(rf"\b{name}\b", f"{name}_x", text)
            copies.add(frozenset((f"{source}.java", f"{number}.java")))
        else:
            text = "\n".join(rng.choice(statements) if is_statement(line) else line for line in rng.choice(programs))
        (folder / f"{number}.java").write_text(text)
    return copies


def speed(data):
    row("submissions", "seconds", "MB", "planted copies above 0.95", "copydetect, seconds")
    with tempfile.TemporaryDirectory() as scratch:
        for count in (30, 1_000, 10_000):
            folder, page, table = (Path(scratch, f"{count}{suffix}") for suffix in ("", ".html", ".csv"))
            copies = write_class(data, folder, count)
            seconds, memory = measured("nearkin", "pairs", folder, "--report", page, "--csv", table)
            with open(table, encoding="utf-8-sig") as file:
                found = {frozenset((a, b)) for a, b, score, *_ in [*csv.reader(file)][1:] if float(score) > 0.95}
            # With its default threshold of 0.33 it would spend much longer on its report.
            options = ["-t", folder, "-e", "java", "-d", "0.9", "--disable-autoopen", "-O", page]
            peer = f"{measured('copydetect', *options)[0]:.1f}" if count <= 1_000 else ""
            row(f"{count:,}", f"{seconds:.1f}", f"{memory:.0f}", f"{len(copies & found)} of {len(copies)}", peer)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("part", nargs="?", choices=["quality", "speed"])
    given = options.parse_args()
    for part in (quality, speed):
        if given.part in (None, part.__name__):
            part(given.data)
