"""From a bundle and its members' readings to what the service says. `predict` shares this."""

import base64
from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np

from raycxr.errors import InputError
from raycxr.evaluation.drift import FindingReference, Reference
from raycxr.inference import heat_maps
from raycxr.inference.answers import findings_of
from raycxr.inference.bundle import Bundle, Fit
from raycxr.inference.combining import Reading, combine, heat_map
from raycxr.inference.out_of_distribution import FrontalCheck
from raycxr.runtimes.precision import Precision
from raycxr.serving.schema import Answer, HeatMap, Model, Point
from raycxr.sources.layouts import layouts_in

PICTURE_SIDE = 1024
_LAYER_SIDE = 128
_POINTING_UNKNOWN = "How often this model's heat maps point at the finding is unknown."


def describe(bundle: Bundle, precision: Precision) -> Model:
    manifest, fit = bundle.manifest, bundle.manifest.fits[precision]
    return Model(
        model=bundle.id,
        precision=precision,
        architecture=manifest.model.architecture,
        sizes=bundle.sizes,
        thresholds={name: point.threshold for name, point in fit.points.items()},
        uses_demographics=any(bundle.model_of(it).demographics for it in bundle.members),
        abstains=fit.abstention is not None,
        validated=manifest.validated,
        is_synthetic=any(it.is_synthetic for it in layouts_in(manifest.validated.layout)),
        validation_auc=fit.auc.get("ensemble"),
        weights_licence=manifest.weights_licence,
        pointing=_pointing(bundle),
    )


def _pointing(bundle: Bundle) -> dict[str, str]:
    """Only the report of the bundle's run knows this, since it is measured on test images."""
    sentences = dict.fromkeys(bundle.manifest.outputs, _POINTING_UNKNOWN)
    with suppress(InputError, OSError, KeyError, TypeError):  # a bundle may stand anywhere
        metrics = (bundle.folder.parent / "metrics.json").read_json()
        for name, rates in metrics["pointing"].items() if metrics["model_id"] == bundle.id else ():
            if images := rates["true_positives"]["images"]:
                inside = round(rates["true_positives"]["peak"] * images)
                sentences[name] = (
                    f"This model's heat map pointed at the finding in {inside} of {images} true "
                    "positive test images."
                )
    return sentences


def drift_reference(bundle: Bundle, precision: Precision) -> Reference:
    validated, fit = bundle.manifest.validated, bundle.manifest.fits[precision]
    findings = {}
    for name, point in fit.points.items():
        scores = fit.scores.get(name)
        findings[name] = FindingReference(
            prevalence=validated.positives.get(name, 0) / max(1, validated.images),
            threshold=point.threshold,
            positive_rate=scores.positive_rate if scores else None,
            deciles=scores.deciles if scores else None,
        )
    appearance = fit.abstention.appearance if isinstance(fit.abstention, FrontalCheck) else None
    return Reference(
        images=validated.images,
        patients=validated.patients,
        findings=findings,
        novelty_deciles=appearance.deciles if appearance else None,
    )


def answer_of(
    model: Model,
    fit: Fit,
    readings: dict[str, Reading],
    shape: tuple[int, ...],
    explain: Sequence[int],
    picture: bytes | None,
) -> Answer:
    """Combine the members' readings of one image, whose own height and width are `shape`."""
    combined, outputs = combine(readings, fit, [min(shape)]), list(fit.points)
    return Answer(
        model=model.model,
        precision=model.precision,
        abstained=combined.abstained[0],
        findings=findings_of(combined, 0, fit),
        heat_maps={
            outputs[output]: _drawn(heat_map(readings, 0, output), shape)
            for output in (() if combined.abstained[0] else explain)
        },
        picture=_data_url("jpeg", picture) if picture else None,
        novelty=next((it.novelty[0] for it in readings.values() if it.novelty is not None), None),
    )


def preview(pixels: np.ndarray) -> bytes:
    """Return a decoded image as a JPEG that is small enough to send with an answer."""
    height, width = heat_maps.fitted_shape(pixels.shape, PICTURE_SIDE)
    reduced = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", reduced)[1].tobytes()


def _drawn(heat: np.ndarray, shape: tuple[int, ...]) -> HeatMap:
    x, y = heat_maps.peak(heat)
    layer = heat_maps.layer(heat, heat_maps.fitted_shape(shape, _LAYER_SIDE))
    peak = Point(x=int(x * shape[1]), y=int(y * shape[0]))
    return HeatMap(layer=_data_url("png", heat_maps.png(layer)), peak=peak)


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
