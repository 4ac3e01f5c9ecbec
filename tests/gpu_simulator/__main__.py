"""The rest of `run`, in the project's Python: sets up the simulator, then becomes the command."""

import os
import sys

sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

from gpu_simulator.activation import provide_pycuda, simulator_variables

OWN_COMMANDS = {"python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"]}


def main(program: str, *arguments: str) -> None:
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    command = [*OWN_COMMANDS.get(program, [program]), *arguments]
    try:
        provide_pycuda()
        os.execvpe(command[0], command, os.environ | simulator_variables())
    except (RuntimeError, OSError) as error:
        sys.exit(f"GPU simulator: cannot run {program}: {error}")


main(*sys.argv[1:])
