"""A sensor's noise, in a cube's own units: to read, to save, and to give to `denoise`."""

import json
import os
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsirestore._core.atomic import staged
from hsirestore._core.checks import as_runs, check_absent, prefixing_errors

FORMAT, FORMAT_VERSION = "hsirestore noise model", 1
_MAX_BYTES = 2**29  # the covariance of 4,096 bands, as text


@dataclass(frozen=True, eq=False, repr=False)
class NoiseModel:
    """What `estimate_noise` finds. It prints as a short report. All arrays are NumPy's, in float64.

    `denoise` uses the covariance alone, and finds the stripes and the defects afresh in each cube.

    Attributes:
        covariance: `(bands, bands)`, of the random noise, averaged over the scene. A constant band has 0, and a band
            without data, or marked as bad, has NaN on the diagonal.
        mean: Each band's mean.
        bad_bands: True for a band that is marked as bad, has no data, is constant, or holds more noise than scene.
        wavelengths: In nanometres, if the cube states them.
        findings: What else was found, as plain numbers under their names.

    Examples:
        >>> NoiseModel(np.diag([4.0, 9.0]), mean=[100, 30]).snr.tolist()
        [50.0, 10.0]
    """

    covariance: NDArray[np.float64]
    _: KW_ONLY
    mean: NDArray[np.float64]
    bad_bands: NDArray[np.bool_] = field(default_factory=lambda: np.zeros((), bool))
    wavelengths: NDArray[np.float64] | None = None
    findings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        covariance = np.array(self.covariance, np.float64)
        if covariance.ndim != 2 or covariance.shape[0] != covariance.shape[1] or not covariance.size:
            raise ValueError(f"covariance must have shape (bands, bands), got {covariance.shape}")
        known, variance = np.nan_to_num(covariance, posinf=np.inf, neginf=-np.inf), np.nan_to_num(covariance.diagonal())
        if (variance < 0).any() or not np.isfinite(known).all():
            raise ValueError("covariance must be finite, with no negative variance")
        limit = np.outer(*[np.sqrt(variance)] * 2) * (1 + 1e-6)
        if (np.abs(known) > limit).any() or (np.abs(known - known.T) > 1e-6 * limit).any():
            raise ValueError("covariance must be symmetric, with correlations from -1 to 1")
        tidy: dict[str, Any] = {"covariance": covariance}
        for name, dtype in (("mean", np.float64), ("bad_bands", np.bool_), ("wavelengths", np.float64)):
            if (given := getattr(self, name)) is not None:
                if np.shape(given) not in ((), variance.shape):
                    raise ValueError(
                        f"{name} must have one value for each of {len(variance)} bands, got {np.shape(given)}"
                    )
                tidy[name] = np.full(len(variance), np.asarray(given, dtype))
        vars(self).update(tidy)

    @property
    def sigma(self) -> NDArray[np.float64]:
        """Each band's standard deviation."""
        return np.sqrt(self.covariance.diagonal())

    @property
    def snr(self) -> NDArray[np.float64]:
        """Each band's mean over its σ."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.mean / self.sigma

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON's own types, with `None` for a value that is not finite."""
        per_band = {name: getattr(self, name) for name in ("wavelengths", "mean", "sigma", "snr", "bad_bands")}
        lists = {name: None if values is None else _listed(values) for name, values in per_band.items()}
        return {"bands": len(self.mean), **lists, "band_correlation": self._band_correlation(), **self.findings}

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a JSON file with a format version. It appears whole or not at all."""
        check_absent(Path(path), overwrite)
        record = {
            name: _listed(value) if isinstance(value, np.ndarray) else value for name, value in vars(self).items()
        }
        with staged(Path(path), overwrite=overwrite) as temporary:
            temporary.write_text(json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION} | record), "utf-8")

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "NoiseModel":
        """Read what `save` wrote."""
        with prefixing_errors(f"cannot load {path}: "):
            if Path(path).stat().st_size > _MAX_BYTES:
                raise ValueError("it is too large to be a noise model")
            try:
                record = json.loads(Path(path).read_bytes())
            except (RecursionError, ValueError) as error:
                raise ValueError(f"it is damaged, or not JSON ({error})") from error
            if not isinstance(record, dict) or record.pop("format", None) != FORMAT:
                raise ValueError("it was not written by NoiseModel.save, or by `hsirestore noise --save`")
            if (version := record.pop("format_version", None)) != FORMAT_VERSION:
                raise ValueError(f"it has format version {version}, and this release reads {FORMAT_VERSION}; upgrade")
            try:
                return NoiseModel(**record)
            except TypeError as error:
                raise ValueError(f"its fields are not those of a noise model ({error})") from error

    def __repr__(self) -> str:
        good = ~self.bad_bands & (self.sigma > 0)
        bad = f"{self.bad_bands.sum()} are bad: {as_runs(self.bad_bands)}" if self.bad_bands.any() else "0 are bad"
        lines = {"bands": f"{len(good)}, of which {bad}"}
        for name, values in (("sigma", self.sigma[good]), ("SNR", self.snr[good])) if good.any() else ():
            lines[name] = f"{np.median(values):.3g} in the median band, from {values.min():.3g} to {values.max():.3g}"
        lines["band correlation"] = f"{self._band_correlation():.2f}"
        lines |= {name.replace("_", " "): _in_words(value) for name, value in self.findings.items()}
        return "\n".join(f"{name:<19}{text}" for name, text in lines.items())

    def _band_correlation(self) -> float:
        """Between neighbouring bands, in the median pair."""
        both = self.sigma[1:] * self.sigma[:-1]
        return float(np.median(self.covariance.diagonal(1)[both > 0] / both[both > 0])) if (both > 0).any() else 0.0


def _listed(values: NDArray[Any]) -> Any:
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_in_words(part)}" for name, part in value.items())
    if isinstance(value, list):
        return "; ".join(map(_in_words, value)) or "none"
    return f"{value:.3g}" if isinstance(value, float) else str(value)
