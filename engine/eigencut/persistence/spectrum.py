"""The state of a spectrum: the plan, the reduction, and the eigenpairs that `transform` uses."""

from eigencut.eigen import Eigenpairs
from eigencut.kernels.backend import Device, to_host
from eigencut.persistence.arrays import State
from eigencut.persistence.reduction import decode_reduction, encode_reduction
from eigencut.pipeline.plan import Plan
from eigencut.pipeline.spectrum import Spectrum
from eigencut.streaming.placement import Placement
from eigencut.utils.pickling import decode_value, encode_value


def encode_spectrum(spectrum: Spectrum, n_vectors: int) -> State:
    plan, n_nodes = spectrum.plan, spectrum.reduction.graph.n_nodes
    spectrum.reduction.materialize_eigenbasis(plan.options.laplacian)
    return {
        "options": encode_value(plan.options),
        "method": plan.method,
        "builder": encode_value(plan.builder),
        "config": encode_value(plan.config),
        "solver": plan.solver,
        "device": plan.device,
        "device_reason": plan.device_reason,
        "reduction": encode_reduction(spectrum.reduction),
        # Another solve could rotate these vectors, under a model that was trained on `transform`.
        "eigenpairs": [
            _encode_eigenpairs(pairs)
            for n_pairs, pairs in spectrum._solved.items()
            if min(n_vectors, n_nodes) <= n_pairs <= n_vectors + 1
        ],
    }


def decode_spectrum(state: State, device: Device, placement: Placement) -> Spectrum:
    is_moved = device.name != state["device"]
    plan = Plan(
        options=decode_value(state["options"]),
        method=state["method"],
        builder=decode_value(state["builder"]),
        config=decode_value(state["config"]),
        solver=state["solver"],
        device=device.name,
        device_reason="no GPU was available at loading" if is_moved else state["device_reason"],
        placement=placement,
    )
    solved = {len(each["values"]): _decode_eigenpairs(each, device) for each in state["eigenpairs"]}
    return Spectrum(plan, decode_reduction(state["reduction"], device), solved)


def _encode_eigenpairs(pairs: Eigenpairs) -> State:
    return {
        "values": pairs.values,
        "vectors": to_host(pairs.vectors),
        "residuals": pairs.residuals,
        "converged": pairs.converged,
        "solver": pairs.solver,
        "n_iterations": pairs.n_iterations,
    }


def _decode_eigenpairs(state: State, device: Device) -> Eigenpairs:
    return Eigenpairs(
        values=state["values"],
        vectors=device.put(state["vectors"]),
        residuals=state["residuals"],
        converged=state["converged"],
        solver=state["solver"],
        n_iterations=state["n_iterations"],
    )
