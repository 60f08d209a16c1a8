"""The manual's programs run."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from programs import program, write
from toy import rescanned

import nearkin
from nearkin.workflows.signatures import sign

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run(page, **names):
    programs = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    exec("\n".join(programs).replace("minutes=1", "steps=20"), names)
    return names


def test_the_readme(training_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(training_folder, "drawings")
    for name, image in (("a1", sign(900, 0)), ("a2", sign(900, 0).rotate(1, fillcolor=240)), ("probe", rescanned(900))):
        image.save(f"{name}.png")
    assert run("README.md")["decision"].accepted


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_pairs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "submissions", {"a.py": program(1), "b.py": program(1, disguised=True), "c.py": program(2)})
    run("docs/pairs.md")
    assert capsys.readouterr().out.split()[:3] == ["a.py", "2", "b.py"]
