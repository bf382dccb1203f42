"""The one runner behind every whole-cube function.

    cube → `Source` → the `Method`'s passes, once → its `apply`, window by window → the caller's kind, or `out`

`_core.method` says what a method is. `running` does the work in this process, and `graph` on Dask.
"""

from hsirestore.runner.output import Output
from hsirestore.runner.running import fit, gather, run

__all__ = ["Output", "fit", "gather", "run"]
