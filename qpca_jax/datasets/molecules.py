"""Molecular ground states along a bond-length scan, computed with PySCF."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize

from ..runtime.arrays import inexact
from ..runtime.checks import as_rows, require, require_choice

# The atoms with their positions in bond lengths along an axis, and the basis set.
_MOLECULES = {
    "H2": ((("H", -0.5), ("H", 0.5)), "6-31g"),
    "BeH2": ((("Be", 0.0), ("H", -1.0), ("H", 1.0)), "sto-3g"),
}
# Orbitals can be matched only between nearby geometries, so wider gaps get extra ones.
_WIDEST_STEP = 0.05


class GroundStates(NamedTuple):
    """Bond lengths in angstrom, energies in hartree, and states in PennyLane's wire order."""

    bond_lengths: np.ndarray
    energies: np.ndarray
    states: np.ndarray


def _aligned(orbitals: np.ndarray, overlap: np.ndarray, previous: Any) -> tuple[np.ndarray, Any]:
    """Give the orbitals the order and signs of the previous geometry's."""
    orthogonal = np.real(scipy.linalg.sqrtm(overlap)) @ orbitals
    if previous is not None:
        likeness = previous.T @ orthogonal
        rows, order = scipy.optimize.linear_sum_assignment(-abs(likeness))
        signs = np.sign(likeness[rows, order])
        orbitals, orthogonal = orbitals[:, order] * signs, orthogonal[:, order] * signs
    return orbitals, orthogonal


def _qubit_state(amplitudes: np.ndarray, strings: np.ndarray, n_orbitals: int) -> np.ndarray:
    """Map (spin-up string, spin-down string) to qubits on which the two spins alternate."""
    occupied = strings[:, None] >> np.arange(n_orbitals) & 1
    index = occupied @ 4 ** np.arange(n_orbitals)[::-1]
    # Each down electron moves past the up electrons in higher orbitals.
    swaps = occupied @ np.tri(n_orbitals, k=-1, dtype=int) @ occupied.T
    state = np.zeros(4**n_orbitals)
    state[2 * index[:, None] + index] = amplitudes * (-1) ** swaps
    return state


def ground_states(molecule: str, bond_lengths: Any = None) -> GroundStates:
    """Return the FCI singlet ground states of "H2" (8 qubits) or linear "BeH2" (14 qubits).

    `bond_lengths` default to 401 from 0.3 to 2.3 angstrom. Orbitals change sign and order between
    geometries, which would inflate the small eigenvalues of rho, so each geometry's are matched to
    the previous one's. It needs the `chem` extra.
    """
    from pyscf import fci, gto, lib, scf

    require_choice("molecule", molecule, tuple(_MOLECULES))
    lengths = np.linspace(0.3, 2.3, 401) if bond_lengths is None else bond_lengths
    lengths = inexact(np.asarray(as_rows("bond_lengths", lengths, ndim=1)))
    require(None, lengths <= 0, "bond_lengths must be positive, but {row} is not.")
    atoms, basis = _MOLECULES[molecule]
    wanted = np.unique(lengths)
    gaps = [np.arange(a, b, _WIDEST_STEP) for a, b in pairwise(wanted)]
    solved, previous = {}, None
    with lib.with_omp_threads(1):  # These problems are too small to share between threads.
        for length in np.unique(np.concatenate([wanted, *gaps])):
            geometry = [(atom, (0, 0, place * length)) for atom, place in atoms]
            system = gto.M(atom=geometry, basis=basis, symmetry="D2h", verbose=0)
            field = scf.RHF(system).run(conv_tol=1e-11)
            orbitals, previous = _aligned(np.array(field.mo_coeff), field.get_ovlp(), previous)
            if length in wanted:
                system.symmetry = False  # The solver's labels would refer to the old order.
                energy, amplitudes = fci.FCI(system, orbitals, singlet=True).kernel(tol=1e-13)
                strings = fci.cistring.make_strings(range(system.nao), system.nelectron // 2)
                solved[length] = energy, _qubit_state(amplitudes, strings, system.nao)
    energies, states = zip(*(solved[length] for length in lengths), strict=True)
    return GroundStates(lengths, np.array(energies), np.array(states))
