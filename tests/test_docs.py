"""The manual's examples run, and its references are whole."""

import ast
import inspect
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pandas as pd
import pytest
import torch
import typer
from PIL import Image
from programs import program, write
from toy import clusters, rescanned

import nearkin
from nearkin.cli import app
from nearkin.workflows.signatures import sign, write_signatures

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = typer.main.get_command(app).commands


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?) *```", (ROOT / page).read_text(), re.DOTALL)
    return [*map(textwrap.dedent, found)]


def commands(page):
    """Without those that only show the form."""
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("nearkin ") and "[" not in line]


def run(page, **names):
    exec("\n".join(blocks(page, "python")).replace("minutes=1", "steps=20"), names)
    return names


@pytest.fixture
def follow(tmp_path, monkeypatch, cli, model_folder):
    """Runs a page's commands, and gives what they print. A model of drawings stands in for each download."""
    monkeypatch.chdir(tmp_path)
    for preset in ("face", "photo"):
        shutil.copytree(model_folder, preset)

    def follow(page):
        for words in commands(page):
            line = re.sub(r"--minutes \d+", "--steps 20", shlex.join(words)).replace("--kind signature", "--base photo")
            done = cli(
                *(each for word in shlex.split(line) for each in (sorted(Path().glob(word)) if "*" in word else [word]))
            )
            assert done.status == 0, (line, done)
            yield done.out

    return lambda page: [*follow(page)]


def write_catalogue(folder):
    photos = sorted(write_signatures(Path(folder), range(700, 704), 1).rglob("*.png"))
    pd.DataFrame({"SKU": ["a", "b", "c", "d"], "Image": photos, "Price": [9, 12, 30, 5]}).to_csv(
        "catalogue.csv", index=False
    )
    rescanned(701).save("customer.jpg")


def test_the_readme(follow, training_folder):
    shutil.copytree(training_folder, "drawings")
    write(Path("submissions"), {"a.py": program(1), "b.py": program(2)})
    write_catalogue("catalogue")
    for name, image in (("a1", sign(900, 0)), ("a2", sign(900, 0).rotate(1, fillcolor=240)), ("probe", rescanned(900))):
        image.save(f"{name}.png")
    assert any(said.startswith("accepted") for said in follow("README.md"))
    shutil.rmtree("gallery")
    assert run("README.md")["decision"].accepted


def test_the_gate(follow):
    write_signatures(Path("one-photo-each"), range(1000, 1087), 1)
    for name in ("selfie.jpg", "camera.jpg"):
        sign(900, 0).save(name)
    assert [said.split()[0] for said in follow("docs/faces.md")][2:] == ["accepted:", "camera.jpg:", "Erased"]


def test_the_bank(follow, new_writers):
    shutil.copytree(new_writers, "samples")
    write_signatures(Path(), range(900, 901), 1).joinpath("writer900").rename("ann")
    cheque = Image.new("L", (2000, 900), 255)
    cheque.paste(sign(900, 0).resize((600, 220)), (1200, 520))
    Image.open("ann/0.png").resize((600, 220)).save("ann/0.png")
    cheque.save("cheque.jpg", quality=95)
    assert follow("docs/signatures.md")[-1].startswith("accepted")


def test_the_shop(follow, new_writers):
    write_catalogue("photos")
    shutil.copytree(new_writers, "products")
    said = follow("docs/shop.md")
    assert [line.split()[1] for line in said[1].splitlines()[1:]] in (["b", "a", "d"], ["b", "d", "a"])
    assert run("docs/shop.md")["found"].identities[0, 0] == "b"


def test_the_teacher(follow, capsys):
    write(Path("submissions"), {"a.py": program(1), "b.py": program(1, disguised=True), "c.py": program(2)})
    write(Path("starter"), {"given.py": program(3)})
    write_catalogue("photos")
    assert follow("docs/pairs.md")[0].startswith("1.000  a.py  b.py")
    run("docs/pairs.md")
    assert capsys.readouterr().out.split()[:3] == ["a.py", "2", "b.py"]


def test_the_engineer(follow):
    vectors, labels = clusters(5, 60, dim=6, noise=0.2)
    table = pd.DataFrame(vectors, columns=[*"uvwxyz"]).assign(label=labels)
    table[::2].to_csv("parts.csv", index=False)
    table[1::2].to_csv("new-parts.csv", index=False)
    assert "precision_at_1" in follow("docs/engineer.md")[1]
    assert run("docs/engineer.md")["result"].precision_at_1 > 0.9


def test_your_own_network(new_writers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(new_writers, "new-identities")
    run("docs/training.md", nearkin=nearkin, network=torch.nn.AdaptiveAvgPool2d(4))
    assert nearkin.load("model").calibration.identities == 40


def test_a_gallery(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("docs/galleries.md")["found"].identities.tolist() == [["cup"]]


def test_the_libraries(capsys):
    assert 0 < run("docs/nn.md")["loss"].active <= 1
    run("docs/linear.md")
    assert float(capsys.readouterr().out.split()[-1]) > 0.9
    vectors, labels = clusters(100, 6)
    assert run("docs/calibration.md", nearkin=nearkin, vectors=vectors, labels=labels)["result"].identities == 100


def test_the_concepts_and_a_new_loss():
    names = run("docs/concepts.md")
    assert (names["easy"], round(names["close"].item(), 2)) == (0, 0.86)
    loss = run("CONTRIBUTING.md")["NearestRivalLoss"](normalize=False)
    assert loss(torch.tensor([[0.0], [2.0], [1.0]]), torch.tensor([0, 0, 1])).item() == pytest.approx(1.1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    for name, *arguments in commands(page):
        COMMANDS[name].make_context(name, arguments)


def test_the_references_are_whole():
    text = "".join((ROOT / "docs" / page).read_text() for page in ("commands.md", "training.md"))
    options = [each.opts for command in COMMANDS.values() for each in command.params if each.opts[0].startswith("-")]
    assert [names for names in options if not any(name in text for name in names)] == []
    assert [name for name in COMMANDS if f"`{name}" not in text] == []
    text = (ROOT / "docs/python.md").read_text()
    methods = [name for name, _ in inspect.getmembers(nearkin.Gallery) if not name.startswith("_")]
    assert [name for name in (*nearkin.__all__, *methods) if name not in text] == []


PUBLIC_CALLS = [
    nearkin.Gallery,
    *(call for name, call in inspect.getmembers(nearkin.Gallery, inspect.isfunction) if not name.startswith("_")),
    *(getattr(nearkin.Model, name) for name in ("for_vectors", "embed", "compare", "calibrate", "save")),
    *(getattr(nearkin, name) for name in ("train", "load", "import_onnx", "export", "evaluate", "pairs")),
    nearkin.data.read,
]


@pytest.mark.parametrize("call", PUBLIC_CALLS, ids=lambda call: call.__qualname__)
def test_a_public_call_documents_exactly_its_arguments_and_its_example_parses(call):
    text, _, example = inspect.getdoc(call).partition("Example:\n")
    documented = re.findall(r"^    \**([a-z_]+): ", text, re.MULTILINE)
    assert sorted(documented) == sorted(inspect.signature(call).parameters.keys() - {"self"})
    ast.parse(textwrap.dedent(example))
