"""The pattern of a sparse result, as constants that an exported header declares."""

from typing import NamedTuple

from graphc.codegen.source import comment
from graphc.export.text import in_rows
from graphc_runtime.dtypes import Data
from graphc_runtime.patterns import Pattern


class SparseResult(NamedTuple):
    function: str
    parameter: str
    pattern: Pattern

    def declarations(self) -> str:
        prefix, (rows, columns) = f"{self.function}_{self.parameter}", self.pattern.shape
        note = [
            f"{self.parameter} has the entries of a sparse matrix, in compressed rows. Entry k",
            "is in row i if indptr[i] <= k < indptr[i + 1], and in column indices[k].",
        ]
        counts = {"ROWS": rows, "COLUMNS": columns, "ENTRIES": len(self.pattern.indices)}
        macros = [f"#define {prefix.upper()}_{key} {count}" for key, count in counts.items()]
        return "\n".join([comment(note), *macros, *(f"extern {x};" for x in self._arrays())])

    def definitions(self) -> str:
        rows = {x: list(map(str, data.tolist() or [0])) for x, data in self._arrays().items()}
        return "\n\n".join(f"{x} = {{\n{in_rows(numbers)}\n}};" for x, numbers in rows.items())

    def _arrays(self) -> dict[str, Data]:
        """By their declarations. C has no empty arrays."""
        arrays = {"indptr": self.pattern.indptr, "indices": self.pattern.indices}
        return {
            f"const {x.dtype}_t {self.function}_{self.parameter}_{key}[{max(1, len(x))}]": x
            for key, x in arrays.items()
        }
