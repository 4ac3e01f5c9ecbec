"""Functions of Dask arrays, computed a chunk of rows at a time, for data that outgrows a machine.

The function is traced on all the rows. `splitting` finds what each chunk computes of that graph,
`plans` compiles it as sweeps over the chunks, and `tasks` has Dask run those.
"""

from importlib.util import find_spec

if not find_spec("dask"):
    raise ImportError(
        "graphc.chunks needs graphc's extra `dask`: pip install 'dask[array,distributed]'."
    )

from graphc.chunks.functions import map_rows, sum_rows

__all__ = ["map_rows", "sum_rows"]
