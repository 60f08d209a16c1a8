"""The whole job in a minute, on synthetic signatures."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from nearkin.errors import require_extra
from nearkin.gallery import Gallery
from nearkin.report.page import percent
from nearkin.training import train
from nearkin.workflows.evaluate import evaluate
from nearkin.workflows.signatures import sign, write_signatures

_TRAINING, _ENROLLED, _SAMPLES = range(400), range(400, 440), 6
_STRANGER = 999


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
            gallery.enroll_many(
                [f"writer{writer}" for writer in _ENROLLED], [sign(writer, 0) for writer in _ENROLLED]
            )
            for who, writer in (("genuine", first), ("impostor", second)):
                decision = gallery.verify(f"writer{first}", sign(writer, 1))
                verdict = "accepted" if decision else "rejected"
                yield f"  {who:8}  writer{writer} as writer{first}: {verdict} ({_against(decision.distance, decision.threshold)})"
            for who, writer in (("enrolled", second), ("stranger", _STRANGER)):
                found = gallery.identify(sign(writer, 1))
                verdict = f"identified as {found.identity}" if found else "unknown, rejected"
                yield f"  {who:8}  writer{writer}: {verdict} ({_against(found.distance, found.threshold)})"

        result = evaluate(model, write_signatures(folder / "new", range(1000, 1200), _SAMPLES))
        assert result.far is not None and result.measured_far is not None and result.measured_frr is not None
        yield f"\nError rates measured on {result.identities} more new writers:"
        yield f"  false accepts     {percent(result.measured_far)} (promised: at most {percent(result.far)})"
        yield f"  false rejects     {percent(result.measured_frr)}"
        yield f"  equal error rate  {percent(result.eer)}"
        yield "These signatures are synthetic; real ones are harder."


def _against(distance: float | None, threshold: float | None) -> str:
    return f"distance {distance:.2f}, threshold {threshold:.2f}"
