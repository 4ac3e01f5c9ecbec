"""A double pendulum, from its Lagrangian in SymPy to compiled dynamics and their sensitivity.

SymPy only states the physics. graphc derives the equations of motion, and compiles the whole run.
"""

import numpy as np
import sympy as sp

import graphc as gc

GRAVITY, MASSES, LENGTHS = 9.81, (1.0, 0.5), (1.0, 0.8)
STEP, STEPS = 0.002, 2000


def energies():
    """The Lagrangian and the total energy, as functions of the angles and their rates."""
    t = sp.Symbol("t")
    angles = [sp.Function(name)(t) for name in ("upper", "lower")]
    position, kinetic, potential = sp.zeros(2, 1), 0, 0
    for mass, length, angle in zip(MASSES, LENGTHS, angles, strict=True):
        position += length * sp.Matrix([sp.sin(angle), -sp.cos(angle)])
        kinetic += mass * position.diff(t).dot(position.diff(t)) / 2
        potential += mass * GRAVITY * position[1]
    symbols = [angles, [angle.diff(t) for angle in angles]]
    return gc.from_sympy(symbols, kinetic - potential), gc.from_sympy(symbols, kinetic + potential)


lagrangian, energy = energies()


def motion(state):
    """The Euler-Lagrange equations, solved for the accelerations."""
    angles, rates = state
    momenta = gc.grad(lagrangian, 1)
    coupling, inertia = gc.jacobian(momenta, (0, 1))(angles, rates)
    forces = gc.grad(lagrangian)(angles, rates) - coupling @ rates
    return gc.stack([rates, gc.linalg.solve(inertia, forces)])


def runge_kutta(state, _):
    first = motion(state)
    second = motion(state + STEP / 2 * first)
    third = motion(state + STEP / 2 * second)
    fourth = motion(state + STEP * third)
    return state + STEP / 6 * (first + 2 * second + 2 * third + fourth), None


def simulate(start):
    end, _ = gc.scan(runge_kutta, start, None, length=STEPS)
    return end, end


def main():
    start = np.array([[2.0, 1.0], [0.0, 0.0]])
    sensitivity, end = gc.jit(gc.jacobian(simulate, has_aux=True))(start)
    drift = energy(*end) - energy(*start)
    growth = np.linalg.norm(sensitivity.reshape(4, 4), 2)
    print(f"after {STEP * STEPS:g} s the angles are {end[0]}, and the energy is off by {drift:.1e}")
    print(f"an error in the start has grown up to {growth:.0f} times")
    angles, rates = gc.input("angle", (2,)), gc.input("rate", (2,))
    inertia = gc.to_sympy(gc.hessian(lagrangian, 1)(angles, rates))
    print("the inertia that couples the two arms is", sp.trigsimp(inertia[0, 1]))
    assert abs(drift) < 1e-5


if __name__ == "__main__":
    main()
