"""Updates in place: which arrays can take over the memory of those that they are made from.

An update, a loop or a switch that changes an array is given a copy to change. The copy is dropped
if all else that reads the original can go first. Those readers are then noted in `after`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from graphc import ir
from graphc.ir import Node
from graphc.schedule.computations import Computation, own_copy
from graphc.schedule.views import Element, each, root


def kept_outputs(values: Mapping[Node, Node]) -> dict[Node, Node]:
    """From the last value of each input that a body changes: an output that writes that to the
    input's memory, and the input. What lies in another's memory is first copied out of it."""
    kept = {}
    for x, y in values.items():
        is_in_another = (first := ir.lineage(y)[-1]) in values and first is not x
        kept[own_copy(own_copy(y) if is_in_another else y)] = x
    return kept


class InPlace:
    """The computations of a block, in a new order and without the copies that are not needed.

    A body may also change some of its inputs. `kept` has those, each by the output that is to have
    its memory. `homes` then gives, for each array that is changed or that shares its memory, the
    first array to have that memory.
    """

    def __init__(
        self, comps: list[Computation], outputs: Sequence[Node], kept: Mapping[Node, Node]
    ) -> None:
        self.comps = list(comps)
        self.homes: dict[Node, Node] = {x: x for x in kept.values()}
        self._readers: dict[Node, list[tuple[Computation, Element]]] = defaultdict(list)
        self._writers: dict[Node, list[Computation]] = defaultdict(list)
        for comp in comps:
            for read in comp.reads:
                self._readers[root(read.node)].append((comp, read))
            for node in comp.written:
                self._writers[node].append(comp)
        if not kept and not any(comp.changes for comp in comps):
            return
        # The arrays whose memory may be taken. Bodies may compute again, into its buffer, what
        # depends on no variable.
        variables = [x for x in ir.topological(outputs) if x.op is ir.VARIABLE]
        self._free = set(ir.dependents(outputs, variables))
        # An input's memory may pass only along the line of arrays that ends in its kept output.
        lines = (ir.lineage(y.operands[0]) for y in kept)
        own = (line for line, x in zip(lines, kept.values(), strict=True) if line[-1] is x)
        self._heirs = {array: line for line in own for array in line}
        # What a kept output copies is read last of all.
        last = (root(y.operands[0]) for y in kept)
        self._free = self._free.union(self._heirs).difference(outputs, last)
        for comp in comps:
            for array, original in comp.changes:
                self.homes[array] = array
                self._reuse(comp, array, original)
        for output, x in kept.items():
            self._leave_in(x, output)
        places = {comp: place for place, comp in enumerate(self.comps)}
        for comp, place in places.items():
            assert all(places.get(other, place) < place for other, *_ in comp.after), comp.node

    def _reuse(self, comp: Computation, array: Node, original: Node) -> None:
        copy, source = self._writers[array][0], root(original)
        is_plain = copy.reads == [each(original)] == copy.operands and copy is not comp
        is_heir = source not in self._heirs or array in self._heirs[source]
        if not (is_plain and source in self._free and is_heir):
            return
        earlier = [(other, read) for other, read in self._readers[source] if other is not copy]
        if not self._put_before([other for other, _ in earlier], comp):
            return
        self.comps.remove(copy)
        self._writers[array].remove(copy)
        self._free.remove(source)
        self.homes[array] = self.homes.setdefault(source, source)
        place = next(read for read in comp.reads if read.node is array)
        comp.reads.append(place.of(original))
        comp.after += [(other, read, place.of(original)) for other, read in earlier]
        self._readers[source] = [*earlier, (comp, place)]

    def _put_before(self, earlier: list[Computation], comp: Computation) -> bool:
        """Reorder the computations so, unless one of the earlier ones needs `comp`."""
        start = self.comps.index(comp)
        stop = max(map(self.comps.index, earlier), default=0) + 1
        waiting = {comp: None}
        for other in self.comps[start + 1 : stop]:
            needs = (writer for read in other.reads for writer in self._writers[root(read.node)])
            if any(x in waiting for x in (*needs, *(x for x, *_ in other.after))):
                waiting[other] = None
        if any(other in waiting for other in earlier):
            return False
        if stop > start:
            self.comps[start:stop] = [
                *(x for x in self.comps[start:stop] if x not in waiting),
                *waiting,
            ]
        return True

    def _leave_in(self, x: Node, output: Node) -> None:
        """The output copies its operand to the memory of `x`, unless that is where it is."""
        (copy,) = self._writers[output]
        self.comps.remove(copy)
        self.homes[output] = x
        if self.homes.get(root(output.operands[0])) is x:
            return
        for array in (array for array, home in self.homes.items() if home is x):
            uses = [*self._readers[array], *((w, w.target) for w in self._writers[array])]
            copy.after += [(other, use, copy.target) for other, use in uses if other is not copy]
        self.comps.append(copy)
