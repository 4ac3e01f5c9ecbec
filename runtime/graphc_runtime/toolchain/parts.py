"""One C source as several, which compilers can work on at the same time.

Each has all the helpers. It defines a share of the program's own functions, and declares the rest.
No such function is ever inlined or looked into, so the code is the same however they are shared.
"""

import re

_MARK = "#ifdef GRAPHC_IN_PARTS"  # in a source that can be cut up
_OWN = re.compile(r"^((?:KERNEL|PART) \w+\([^\n]*\)) \{\n.*?^\}$", re.MULTILINE | re.DOTALL)
_ENTRY = re.compile(r"^int graphc_run\(Call \*call\) \{\n.*?^\}$", re.MULTILINE | re.DOTALL)
# Work is counted in calls and other parentheses, each of which takes about half a millisecond.
_ANY_FUNCTION = 30
_SMALLEST_SHARE = 250  # that repays another reading of the helpers, and the linking


def shares(source: str, most: int) -> list[str]:
    """Up to `most` sources of about equal work. The first has the entry point."""
    found = list(_OWN.finditer(source)) if _MARK in source else []
    work = {x[1]: x[0].count("(") + _ANY_FUNCTION for x in found}
    count = min(most, len(work), sum(work.values()) // _SMALLEST_SHARE)
    if count < 2:
        return [source]
    loads, owners = [2 * _ANY_FUNCTION] + [0] * (count - 1), {}
    for header in sorted(work, key=work.__getitem__, reverse=True):
        owners[header] = lightest = loads.index(min(loads))
        loads[lightest] += work[header]

    def share(number: int) -> str:
        text = _OWN.sub(lambda x: x[0] if owners[x[1]] == number else f"{x[1]};", source)
        return "#define GRAPHC_IN_PARTS\n" + (_ENTRY.sub("", text) if number else text)

    return list(map(share, range(count)))
