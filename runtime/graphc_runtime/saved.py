"""What a saved function holds, to and from JSON and attachments.

Every release must read version 1, so each key is spelled out here, whatever the classes come to
call it. A key that is added later needs a default; any other change needs a new version.
"""

import itertools
import json
import os
from typing import Any, BinaryIO

import numpy as np

from graphc_runtime import container, openblas, sizes
from graphc_runtime.container import Attachments
from graphc_runtime.cuda.plan import (
    Choose,
    Clear,
    Delegate,
    Invoke,
    Item,
    JoinLaunch,
    Launch,
    LibraryCall,
    Plan,
    Pointer,
    Repeat,
)
from graphc_runtime.descriptions import describe, structure_from
from graphc_runtime.dtypes import CARRIERS, DTYPES, Data
from graphc_runtime.errors import FormatError, Origin
from graphc_runtime.executable import Needs
from graphc_runtime.programs import CProgram, CudaProgram, Program
from graphc_runtime.signature import Assumption, CheckSite, History, Signature, Slot
from graphc_runtime.sizes import Polynomial, Size
from graphc_runtime.toolchain.code import Binary, Code

_DTYPES = {dtype.name: dtype for dtype in DTYPES}


def encode(
    signature: Signature, program: Program, nodes: int, written: tuple[int, ...], quote_source: bool
) -> list[bytes | memoryview]:
    """The parts of the file. Only with `quote_source` do they hold any of the user's text."""
    attachments = Attachments()
    own = (
        _c_data(program, attachments)
        if isinstance(program, CProgram)
        else _cuda_data(program, attachments)
    )
    sites = [site or CheckSite(None) for site in program.check_sites]
    histories = (program.needs if isinstance(program, CProgram) else program.plan).histories
    description = {
        **_signature_data(signature, quote_source),
        "nodes": nodes,
        "written": written,
        "checks": [[_origin_data(x.origin, quote_source), x.label_of] for x in sites],
        "problems": [x.problem for x in sites],
        "batches": [x.batch for x in sites],
        "histories": [[_size_data(x), _origin_data(at, quote_source)] for x, at in histories],
        "constants": [_constant_data(x, attachments) for x in program.constants],
        **own,
    }
    arrays: list[Any] = [*signature.arguments, *signature.results, *program.constants]
    is_narrow = any(x.dtype in CARRIERS for x in arrays)  # which readers of version 1 do not know
    is_third = openblas.needs_longer_table(program.source)
    trees = [signature.result_tree, *(tree for _, tree in signature.trees)]
    is_sparse = any(any(tree.patterns()) for tree in trees)
    is_fifth = any(tree.statics() for tree in trees) or any(x.dtype.kind == "c" for x in arrays)
    version = 5 if is_fifth else 4 if is_sparse else 3 if is_third else 2 if is_narrow else 1
    return container.pack(description, attachments, 6 if own["target"] == "cuda" else version)


def decode(file: BinaryIO, name: str) -> tuple[Signature, Program, int, tuple[int, ...]]:
    """What `encode` was given. No code is loaded yet."""
    text, attached = container.unpack(file, name)
    try:
        data = json.loads(text)
        signature = _signature(data)
        constants = [_constant(x, attached) for x in data["constants"]]
        make = {"c": _c_program, "cuda": _cuda_program}[data["target"]]
        program = make((signature, constants, _sites(data)), data, attached)
        return signature, program, data["nodes"], tuple(data.get("written", ()))
    except (LookupError, TypeError, ValueError) as error:
        raise FormatError(f"{name} does not describe a function: {error!r}.") from None


def _piece(place: list[int], attached: memoryview) -> memoryview:
    start, length = place
    return attached[start : start + length]


def _sites(data: Any) -> list[CheckSite]:
    problems = data.get("problems", itertools.repeat(""))
    batches = data.get("batches", itertools.repeat(None))
    return [
        CheckSite(_origin(origin), label_of, problem, batch if batch is None else tuple(batch))
        for (origin, label_of), problem, batch in zip(
            data["checks"], problems, batches, strict=False
        )
    ]


def _histories(data: Any) -> tuple[History, ...]:
    return tuple(History(_size(size), _origin(line)) for size, line in data.get("histories", ()))


def _size_data(size: Size | None) -> Any:
    """A number, or terms [coefficient, factor, ...], where a factor is a name or a division."""
    if not isinstance(size, Polynomial):
        return size if size is None else int(size)
    return [
        [int(c), *(x if isinstance(x, str) else list(map(_size_data, x)) for x in monomial)]
        for monomial, c in size.terms.items()
    ]


def _size(data: Any) -> Any:
    if not isinstance(data, list):
        return data
    return sum(c * sizes.product(map(_factor, factors)) for c, *factors in data)


def _factor(data: Any) -> Any:
    return sizes.named(data) if isinstance(data, str) else _size(data[0]) // _size(data[1])


def _origin_data(origin: Origin | None, quote_source: bool) -> Any:
    """Without the folder of the user's file."""
    if origin is None:
        return None
    text = origin.text if quote_source else ""
    return [os.path.basename(origin.file), origin.line, origin.function, text]


def _origin(data: Any) -> Origin | None:
    return Origin(data[0], data[1], data[2], saved_text=data[3]) if data else None


def _signature_data(signature: Signature, quote_source: bool) -> dict[str, Any]:
    def slots(each: tuple[Slot, ...]) -> Any:
        return [[x.name, x.dtype.name, list(map(_size_data, x.shape))] for x in each]

    return {
        "argument_trees": [[name, describe(tree)] for name, tree in signature.trees],
        "arguments": slots(signature.arguments),
        "result_tree": describe(signature.result_tree),
        "results": slots(signature.results),
        "assumptions": [
            [_size_data(x.size), x.need, _origin_data(x.origin, quote_source), x.is_index]
            for x in signature.assumptions
        ],
    }


def _signature(data: Any) -> Signature:
    def slots(each: Any) -> tuple[Slot, ...]:
        return tuple(Slot(x, _DTYPES[dtype], tuple(map(_size, shape))) for x, dtype, shape in each)

    return Signature(
        trees=tuple((name, structure_from(tree)) for name, tree in data["argument_trees"]),
        arguments=slots(data["arguments"]),
        result_tree=structure_from(data["result_tree"]),
        results=slots(data["results"]),
        assumptions=tuple(
            Assumption(_size(size), need, _origin(origin), is_index)
            for size, need, origin, is_index in data["assumptions"]
        ),
    )


def _constant_data(array: Data, attachments: Attachments) -> Any:
    flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
    return [array.dtype.name, array.shape, attachments.add(flat.view(np.uint8))]


def _constant(data: Any, attached: memoryview) -> Data:
    name, shape, place = data
    dtype = _DTYPES[name]
    stored = np.frombuffer(_piece(place, attached), dtype.newbyteorder("<"))
    return stored.reshape(shape).astype(dtype)  # a copy, which is aligned


def _c_data(program: CProgram, attachments: Attachments) -> dict[str, Any]:
    def code(each: Code) -> Any:
        source, binary = attachments.add(each.source.encode()), each.binary()
        built = (
            [{"file": attachments.add(binary.contents), "needs": binary.needs}] if binary else []
        )
        return {"source": source, "binaries": built}

    needs = program.needs
    return {
        "target": "c",
        "kernels": program.kernels,
        "shared_bytes": _size_data(needs.shared),
        "thread_bytes": list(map(_size_data, needs.per_thread)),
        "uses_blas": needs.uses_blas,
        "has_loops": needs.has_loops,
        "program": code(program.code),
        "bridge": code(program.bridge),
    }


def _c_program(common: tuple[Any, Any, Any], data: Any, attached: memoryview) -> Program:
    def code(each: Any, is_bridge: bool) -> Code:
        built = (
            Binary(bytes(_piece(x["file"], attached)), tuple(x["needs"])) for x in each["binaries"]
        )
        return Code(str(_piece(each["source"], attached), "utf-8"), next(built, None), is_bridge)

    memory = _size(data["shared_bytes"]), tuple(map(_size, data["thread_bytes"]))
    needs = Needs(*memory, data["uses_blas"], data["has_loops"], _histories(data))
    codes = code(data["program"], False), code(data["bridge"], True)
    return CProgram(*common, needs, data["kernels"], *codes)


def _cuda_data(program: CudaProgram, attachments: Attachments) -> dict[str, Any]:
    plan = program.plan
    return {
        "target": "cuda",
        "device": program.device,
        "source": attachments.add(program.source.encode()),
        "cubins": {name: attachments.add(image) for name, image in dict(program.cubins).items()},
        "launches": list(map(_launch_data, plan.launches)),
        "order": list(map(_step_data, plan.order)),
        "depth": plan.depth,
        "temporary_bytes": _size_data(plan.temporary_bytes),
        "streamable": sorted(plan.streamable),
        "functions": [list(map(_step_data, body)) for body in plan.functions],
        "pointers": plan.pointers,
        "scalars": sorted(plan.scalars),
        "helpers": sorted(plan.helpers),
    }


def _cuda_program(common: tuple[Any, Any, Any], data: Any, attached: memoryview) -> Program:
    signature, constants, _ = common
    arrays = len(signature.arguments) + len(signature.results) + len(constants)
    every = range(arrays + data.get("pointers", 0))  # which every kernel took before version 6
    plan = Plan(
        launches=tuple(_launch(each, every) for each in data["launches"]),
        order=tuple(map(_step, data["order"])),
        depth=data["depth"],
        temporary_bytes=_size(data["temporary_bytes"]),
        streamable=frozenset(data["streamable"]),
        histories=_histories(data),
        functions=tuple(tuple(map(_step, body)) for body in data.get("functions", ())),
        pointers=data.get("pointers", 0),
        scalars=frozenset(data.get("scalars", ())),
        helpers=frozenset(data.get("helpers", ())),
    )
    source = str(_piece(data["source"], attached), "utf-8")
    cubins = {name: bytes(_piece(place, attached)) for name, place in data["cubins"].items()}
    return CudaProgram(*common, plan, source, data["device"], cubins)


def _launch_data(launch: Launch) -> dict[str, Any]:
    join = launch.join
    return {
        "name": launch.name,
        "description": launch.description,
        "threads": launch.threads,
        "shared_bytes": launch.shared_bytes,
        "blocks": _size_data(launch.blocks),
        "rows": _size_data(launch.rows),
        "bytes_per_block": _size_data(launch.bytes_per_block),
        "clears": [[x.array, _size_data(x.offset), _size_data(x.size)] for x in launch.clears],
        "join": join and [join.name, join.threads, _size_data(join.blocks), sorted(join.arrays)],
        "arrays": sorted(launch.arrays),
        "parameters": launch.parameters,
        "lesser": launch.lesser,
        "join_parameters": join and join.parameters,
    }


def _launch(data: Any, every_array: range) -> Launch:
    if join := data["join"]:
        parameters = tuple(data.get("join_parameters", every_array))
        join = JoinLaunch(join[0], join[1], _size(join[2]), frozenset(join[3]), parameters)
    return Launch(
        name=data["name"],
        description=data["description"],
        threads=data["threads"],
        shared_bytes=data["shared_bytes"],
        blocks=_size(data["blocks"]),
        rows=_size(data["rows"]),
        bytes_per_block=_size(data["bytes_per_block"]),
        clears=tuple(Clear(x, _size(offset), _size(size)) for x, offset, size in data["clears"]),
        join=join,
        arrays=frozenset(data["arrays"]),
        parameters=tuple(data.get("parameters", every_array)),
        lesser=tuple(map(tuple, data.get("lesser", ()))),
    )


def _pointer_data(pointer: Pointer) -> Any:
    return [pointer.array, *map(_size_data, pointer[1:])]


def _pointer(data: Any) -> Pointer:
    return Pointer(data[0], *map(_size, data[1:]))


def _step_data(step: Item) -> Any:
    if isinstance(step, int):
        return step
    if isinstance(step, Invoke):
        pointers = list(map(_pointer_data, step.pointers))
        return {"function": step.function, "first": step.first, "pointers": pointers}
    if isinstance(step, Choose):
        cases = [list(map(_step_data, case)) for case in step.cases]
        return {"number": _pointer_data(step.number), "cases": cases}
    if isinstance(step, LibraryCall):
        return {
            "routine": step.routine,
            "dtype": step.dtype,
            "numbers": list(map(_size_data, step.numbers)),
            "pointers": list(map(_pointer_data, step.pointers)),
        }
    if isinstance(step, Delegate):
        return {
            "library": step.library,
            "commands": list(map(_step_data, step.commands)),
            "otherwise": list(map(_step_data, step.otherwise)),
        }
    counts = step.length, step.flags, step.flag_count
    return [*map(_size_data, counts), list(map(_step_data, step.body))]


def _step(data: Any) -> Item:
    if isinstance(data, int):
        return data
    if "cases" in data:
        return Choose(_pointer(data["number"]), tuple(tuple(map(_step, x)) for x in data["cases"]))
    if "routine" in data:
        numbers, pointers = map(_size, data["numbers"]), map(_pointer, data["pointers"])
        return LibraryCall(data["routine"], data["dtype"], tuple(numbers), tuple(pointers))
    if "library" in data:
        ways = (tuple(map(_step, data[way])) for way in ("commands", "otherwise"))
        return Delegate(data["library"], *ways)
    if isinstance(data, dict):
        return Invoke(data["function"], data["first"], tuple(map(_pointer, data["pointers"])))
    length, flags, flag_count, body = data
    return Repeat(_size(length), _size(flags), _size(flag_count), tuple(map(_step, body)))
