"""The graph: nodes, the primitives with all their rules, walks, the checker and the evaluator.

Later packages use the names below as `ir.name`. The modules in here import from one another.
"""

# ruff: noqa: F401, I001
# fmt: off
from graphc.ir.axes import passing_axes, row_axes
from graphc.ir.checker import CheckError, check_graph, check_pass, is_checking
from graphc.ir.digest import IMPORTED_AT, digest
from graphc.ir.evaluator import Evaluator, evaluate, evaluator_of
from graphc.ir.grids import Grid, mapped, tabulated
from graphc.ir.limits import REVERSE_GROWTH, check_nesting, check_size
from graphc.ir.node import (Kind, MIXED, MaybeNodes, Node, PRIMITIVES, Primitive, next_serial,
    recording)
from graphc.ir.ops.arithmetic import (ACCUMULATE, ADD, COMBINATION, DIVIDE, MULADD, MULTIPLY,
    NEGATIVE, SUBTRACT, WeightedSum, add_terms, combine, divide, plus, scale, split_weight,
    terms_of, times)
from graphc.ir.ops.blockwise import Routine, is_surely_true
from graphc.ir.ops.bodies import (Body, PARAMETER, WithBody, free_values, parameters_for,
    rewrite_deeply)
from graphc.ir.ops.call import CALL, inline, outlined, outlined_like
from graphc.ir.ops.cholesky import CHOLESKY
from graphc.ir.ops.closed_forms import CLOSED_FORM, Derivatives, Orders
from graphc.ir.ops.complex_arithmetic import (argument, argument_of, conjugate, from_interleaved,
    interleaved)
from graphc.ir.ops.contraction import (CONTRACTION, Factor, contract, fused_if_small, label_sizes,
    masked_sides)
from graphc.ir.ops.convergence import CONVERGENCE_CHECK, check_convergence
from graphc.ir.ops.custom import CUSTOM_RULE, STOP_GRADIENT, SURROGATE, derivatives_commute
from graphc.ir.ops.determinants import COFACTORS, DETERMINANT, determinant, determinant_sign, minor
from graphc.ir.ops.eigh import EIGH
from graphc.ir.ops.elementwise import (AND, CAST, EQUAL, Elementwise, FUNCTION_COST, LESS,
    LESS_EQUAL, NOT, NOT_EQUAL, OR, SELECT, UNLESS, XOR, cast, equals, identity_axes, keep)
from graphc.ir.ops.fourier import FFT, IRFFT, RFFT
from graphc.ir.ops.functions import (ABSOLUTE, ARCCOS, ARCSIN, ARCTANH, CBRT, CEIL, COPYSIGN, COS,
    COSH, EXP, EXP2, EXPM1, FINITE_PART, FLOOR, FLOOR_DIVIDE, FMOD, LEFT_SHIFT, LOG, LOG10, LOG1P,
    LOG2, LOG_SIGMOID, MAXIMUM, MINIMUM, NORM_ROOT, RELU, REMAINDER, RIGHT_SHIFT, RINT, SIGMOID,
    SIGN, SIN, SINH, SOFTPLUS, SQRT, TAN, TANH, TRUNC)
from graphc.ir.ops.hints import Hint, IN_ANY_INSTANCE, SYMMETRIC, WITH_MASK, WITH_TRACE
from graphc.ir.ops.indexing import (GATHER, INDEX_CHECK, Indexing, SCATTER_ADD, check_index, entry,
    fail_if, gather, reorder, scatter_add)
from graphc.ir.ops.layout import (BROADCAST, Layout, RESHAPE, TRANSPOSE, align, broadcast,
    is_repeated, move_axis, only_adds_or_drops_ones, reshape, restrict, transpose, unbroadcast,
    varying_axes)
from graphc.ir.ops.leaves import (CONSTANT, FOLD_LIMIT, IOTA, SIZE, UNSET, VARIABLE, constant, full,
    full_like, iota, is_computable, is_zero, known_data, parts, size_value, uniform_value,
    variable, variable_like, zeros_like)
from graphc.ir.ops.loop import (BUFFERED_LOOP, LOOP, LoopBody, LoopSpec, Step, loop,
    on_real_parts, steps_of, unrolled_loop)
from graphc.ir.ops.lu import SOLVE
from graphc.ir.ops.masks import mask_of, whole_mask
from graphc.ir.ops.matrices import (from_lower, identity_like, matrix_product, repeat_along,
    swap_last)
from graphc.ir.ops.pairs import COMPLEX, COMPLEX_RULES, join_pairs, split_pairs
from graphc.ir.ops.powers import (INTEGER_POWER, POWER, euclidean_norm, integer_power, multiply,
    power)
from graphc.ir.ops.printing import CONSOLE, DEBUG_PRINT, print_line
from graphc.ir.ops.pseudo_inverse import PSEUDO_SOLVE, pseudo_inverse, rank_threshold
from graphc.ir.ops.qr import QR
from graphc.ir.ops.radial import ARCCOSH, ARCSINH, ARCTAN, ARCTAN2, HYPOT, over_power
from graphc.ir.ops.random import BOX_MULLER, PHILOX
from graphc.ir.ops.recurrence import RECURRENCE, recurrence
from graphc.ir.ops.reductions import ANY, Extremum, MAX, MIN, PRODUCT, Reduction, SUM
from graphc.ir.ops.resting import AT_REST, UNKNOWN
from graphc.ir.ops.reuse import (FEW_ELEMENTS, byte_count, changed_arrays, element_count, is_long,
    lineage, read_directly, views_of)
from graphc.ir.ops.ruled import CallRule, RULED_CALL, ruled_call
from graphc.ir.ops.slicing import (AlongAxis, CONCATENATE, PAD, SLICE, Window, concatenate, offsets,
    pad, pick, slice_axis, stack)
from graphc.ir.ops.sorting import ARGSORT
from graphc.ir.ops.special import ERF, ERFC, GAMMALN, LOG_NDTR, NDTR, POLYGAMMA, clamp
from graphc.ir.ops.svd import SVD
from graphc.ir.ops.switch import SWITCH, switch
from graphc.ir.ops.triangular import Triangle, triangular
from graphc.ir.ops.tuples import PACK, RESULT, in_place_of, results
from graphc.ir.ops.updates import (FEW_PICKS, Patch, Place, SPARSE, UPDATE, Update, WRITE,
    is_undoable, patches_of, small_parts, undoable_updates, undoing)
from graphc.ir.ops.windows import OVERLAP_ADD, Sliding, WINDOWS, as_split, windows
from graphc.ir.origins import (Origins, copy_of_origins, current_origins, derived_from,
    inherit_origin, is_derivative, note_repeat, origin_of, set_origin, using_origins)
from graphc.ir.passes import as_a_pass, side_table
from graphc.ir.printer import elided, listing, printable
from graphc.ir.types import Axes, Index, Type, along, other_axes, with_size, without
from graphc.ir.walk import (Current, Rewrite, assumptions, dependents, rebuild, rewrite,
    rewrite_fully, rewrite_in_order, substitute, topological, with_bodies)
