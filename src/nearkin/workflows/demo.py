"""The whole job in a minute, on synthetic signatures."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from nearkin.errors import require_extra
from nearkin.gallery import Gallery, Identification
from nearkin.model import Decision
from nearkin.model.decision import required
from nearkin.report.html import percent
from nearkin.training import train
from nearkin.workflows.evaluate import evaluate
from nearkin.workflows.signatures import sign, write_signatures

_TRAINING, _ENROLLED, _SAMPLES = range(400), range(400, 410), 6
_STRANGER, _MEASURED = 999, range(1000, 1200)


def demo(steps: int = 400) -> Iterator[str]:
    """Run it in a temporary folder, and tell what happens."""
    require_extra("train", "torch")
    with tempfile.TemporaryDirectory(prefix="nearkin-demo-") as name:
        folder = Path(name)
        yield f"Drawing synthetic signatures of {len(_TRAINING)} made-up writers, and training on them."
        model = train(
            write_signatures(folder / "training", _TRAINING, _SAMPLES),
            folder / "model",
            kind="drawing",
            steps=steps,
        )

        yield f"\nEnrolling {len(_ENROLLED)} new writers, from one signature each."
        first, second = _ENROLLED[:2]
        with Gallery(folder / "gallery", model) as gallery:
            gallery.enroll_many([f"writer{writer}" for writer in _ENROLLED], [sign(writer, 0) for writer in _ENROLLED])
            for who, writer in (("genuine ", first), ("impostor", second)):
                decision = gallery.verify(f"writer{first}", sign(writer, 1))
                verdict = "accepted" if decision else "rejected"
                yield f"  {who}  writer{writer} as writer{first}: {verdict} ({_against(decision)})"
            for who, writer in (("enrolled", second), ("stranger", _STRANGER)):
                found = gallery.identify(sign(writer, 1))
                verdict = f"identified as {found.identity}" if found else "unknown, rejected"
                yield f"  {who}  writer{writer}: {verdict} ({_against(found)})"
            named = [bool(gallery.identify(sign(writer, 0))) for writer in _MEASURED]

        result = evaluate(model, write_signatures(folder / "new", _MEASURED, _SAMPLES))
        threshold, far, _ = required(model.calibration).operating_point()
        yield f"\nError rates measured on {len(_MEASURED)} more new writers:"
        yield f"  false accepts     {percent(float(result.roc.far(threshold)))} (promised: at most {far:.0%})"
        yield f"  false rejects     {percent(float(result.roc.frr(threshold)))}"
        yield f"  strangers named   {percent(sum(named) / len(named))} (promised: at most {found.fpir:.0%}, on average)"
        yield f"  equal error rate  {percent(result.eer)}"
        yield "These signatures are synthetic; real ones are harder."


def _against(result: Decision | Identification) -> str:
    return f"distance {result.distance:.2f}, threshold {result.threshold:.2f}"
