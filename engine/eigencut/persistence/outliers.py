"""The state of the outlier rule of a fit with `label_outliers=True`."""

from eigencut.affinity.reduction import LabelVote
from eigencut.kernels.backend import Device, to_host
from eigencut.persistence.arrays import State
from eigencut.pipeline.outliers import OutlierDetector, OutlierLabeler


def encode_outlier_labeler(labeler: OutlierLabeler) -> State:
    detector = labeler.detector
    return {
        "vote": _encode_vote(labeler.vote),
        "reference_vote": _encode_vote(detector.vote),
        "centers": to_host(detector.centers),
        "limits": to_host(detector.limits),
        "node_values": to_host(detector.node_values),
        "is_outlier_node": to_host(detector.is_outlier_node),
    }


def decode_outlier_labeler(state: State, device: Device) -> OutlierLabeler:
    arrays = (state[key] for key in ("centers", "limits", "node_values", "is_outlier_node"))
    detector = OutlierDetector(_decode_vote(state["reference_vote"]), *arrays)
    return OutlierLabeler(_decode_vote(state["vote"]), detector).to_device(device)


def _encode_vote(vote: LabelVote) -> State:
    return {"node_labels": to_host(vote.node_labels), "uses_all_nodes": vote.uses_all_nodes}


def _decode_vote(state: State) -> LabelVote:
    return LabelVote(state["node_labels"], state["uses_all_nodes"])
