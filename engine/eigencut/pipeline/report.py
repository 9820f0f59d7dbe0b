"""The resolved options, quality measures and stage timings of a fit."""

from dataclasses import dataclass, field

from eigencut.utils.table import Tabular


@dataclass(frozen=True, kw_only=True, repr=False)
class Report(Tabular):
    """The summary of one fit. Print it, or read its fields.

    Parameters
    ----------
    n_samples : int
        The number of rows.
    n_clusters : int
        The number of clusters; 0 in the report of an embedding.
    method : str
        The resolved `method`.
    device : {"cpu", "gpu"}
        The device that holds the graph.
    device_reason : str
        Why that device was chosen.
    graph : str
        A description of the graph.
    n_nodes : int
        The number of nodes: distinct rows, or landmarks.
    n_edges : int
        The number of undirected edges.
    n_components : int
        The number of connected components.
    search : str or None
        The neighbor search that ran, if any.
    recall : float or None
        The fraction of the true neighbors found, measured on a sample.
    approximation : str or None
        The approximation of the full graph, and the definition of its error.
    approximation_error : float or None
        That error, estimated on a sample.
    labelling : str
        The label assigner.
    eigensolver : str
        The eigensolver that ran.
    residual : float or None
        The largest residual, if the labels come from converged eigenvectors.
    converged : bool or None
        Whether those eigenvectors converged.
    n_strays : float
        The total weight of the rows that are outliers or in undersized components.
    separation : float or None
        The mean separation score of the clusters at `n_clusters`, from -2 to 2. Under 0, the
        evidence for the clusters is weak. None for one cluster, or unless `assign_labels="cut"`.
    candidates : dict of int to float
        The separation score of each candidate number of clusters, the selected one first.
    notes : tuple of str
        Remarks about the input or the approximation.
    seconds : dict of str to float
        The time of each stage.
    """

    n_samples: int
    n_clusters: int
    method: str
    device: str
    device_reason: str
    graph: str
    n_nodes: int
    n_edges: int
    n_components: int
    search: str | None
    recall: float | None
    approximation: str | None
    approximation_error: float | None
    labelling: str
    eigensolver: str
    residual: float | None
    converged: bool | None
    n_strays: float
    separation: float | None = None
    candidates: dict[int, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    seconds: dict[str, float] = field(default_factory=dict)

    def lines(self) -> dict[str, str]:
        """Format the report as text.

        Returns
        -------
        lines : dict of str to str
            The text of each topic that applies to this fit.
        """
        convergence = "converged" if self.converged else "NOT converged"
        times = ", ".join(f"{name} {seconds:.2f}" for name, seconds in self.seconds.items())
        outliers = f"{self.n_strays:,.0f} outliers"
        lines = {
            "clusters": f"{self.n_clusters} in {self.n_samples:,} rows, {outliers}"
            if self.n_clusters
            else "",
            "separation": ""
            if self.separation is None
            else f"{self.separation:.2f}{' (weak)' * (self.separation < 0)}",
            "evidence for k": ", ".join(
                f"{k}: {score:.2f}" for k, score in self.candidates.items()
            ),
            "method": self.method,
            "device": f"{self.device} ({self.device_reason})",
            "neighbours": f"{self.search}, recall {self.recall:.3f}" if self.search else "",
            "graph": f"{self.graph}; {self.n_nodes:,} nodes, {self.n_edges:,} edges, "
            f"{self.n_components:,} component(s)",
            "approximation": f"{self.approximation}: {self.approximation_error:.3g}"
            if self.approximation
            else "",
            "eigenvectors": self.eigensolver
            + ("" if self.residual is None else f", {convergence}, residual {self.residual:.1e}"),
            "labels": self.labelling,
            "notes": " ".join(self.notes),
            "seconds": f"{sum(self.seconds.values()):.2f} ({times})",
        }
        return {topic: text for topic, text in lines.items() if text}

    def _format_cells(self) -> list[list[str]]:
        return [list(line) for line in self.lines().items()]

    def _format_remarks(self) -> list[str]:
        return []
