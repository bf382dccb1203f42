"""Pictures of cubes, on matplotlib (the `plot` extra).

Each function takes any kind of cube that holds one image; a bare array needs `band_axis`. Those that draw return a
`Figure` for `figure.savefig`, and leave pyplot's state alone; pass `ax` to draw into a figure of your own.
"""

from hsirestore._core.checks import needs_extra

with needs_extra("plot"):
    from hsirestore.plot.charts import error_map, psnr_per_band, report, sam_map, snr, spectra
    from hsirestore.plot.pictures import compare, false_colour

__all__ = ["compare", "error_map", "false_colour", "psnr_per_band", "report", "sam_map", "snr", "spectra"]
