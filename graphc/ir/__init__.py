"""The graph: nodes, the primitives with all their rules, walks, and the NumPy evaluator.

The rules of one primitive use others, so modules here reach one another through this namespace.
"""

from graphc.ir.axes import *
from graphc.ir.blockwise import *
from graphc.ir.closed_forms import *
from graphc.ir.collector import collector_paused as collector_paused
from graphc.ir.contraction import *
from graphc.ir.custom import *
from graphc.ir.determinants import *
from graphc.ir.eigenpairs import *
from graphc.ir.elementwise import *
from graphc.ir.evaluator import *
from graphc.ir.factorisations import *
from graphc.ir.functions import *
from graphc.ir.hints import *
from graphc.ir.indexing import *
from graphc.ir.layout import *
from graphc.ir.leaves import *
from graphc.ir.liveness import *
from graphc.ir.loop_merging import *
from graphc.ir.loop_pruning import *
from graphc.ir.loops import *
from graphc.ir.masked_products import *
from graphc.ir.matrices import *
from graphc.ir.node import *
from graphc.ir.printer import *
from graphc.ir.reductions import *
from graphc.ir.resting import *
from graphc.ir.solves import *
from graphc.ir.special import *
from graphc.ir.squares import *
from graphc.ir.walk import *
