"""Cluster embeddings in Parquet files on a Dask cluster, and write the labels back."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from sklearn.metrics import adjusted_rand_score

import eigencut

N_FILES, N_TOPICS, N_FEATURES = 8, 12, 32
COLUMNS = [f"x{feature}" for feature in range(N_FEATURES)]


def write_embeddings(directory: Path, n_rows: int) -> None:
    """Write files with a document id, its true topic and its embedding in one list column."""
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(N_TOPICS, N_FEATURES))
    frequencies = 1 / np.arange(1, N_TOPICS + 1)
    directory.mkdir()
    for number, ids in enumerate(np.array_split(np.arange(n_rows), N_FILES)):
        topics = rng.choice(N_TOPICS, len(ids), p=frequencies / frequencies.sum())
        vectors = rng.normal(centers[topics], 0.4).astype(np.float32)
        table = pd.DataFrame({"id": ids, "topic": topics, "embedding": list(vectors)})
        table.to_parquet(directory / f"part-{number}.parquet")


def expand_embeddings(table: pd.DataFrame) -> pd.DataFrame:
    """Replace the list column by one numeric column for each feature."""
    vectors = np.array(table["embedding"].tolist(), np.float32).reshape(-1, N_FEATURES)
    features = pd.DataFrame(vectors, index=table.index, columns=COLUMNS)
    return pd.concat([table.drop(columns="embedding"), features], axis=1)


def label_documents(input_directory: Path, output_directory: Path) -> eigencut.SpectralClustering:
    documents = dd.read_parquet(input_directory)
    frame = documents.map_partitions(expand_embeddings, meta=expand_embeddings(documents.head(0)))
    model = eigencut.SpectralClustering(metric="cosine")
    frame["label"] = model.fit_predict(frame[COLUMNS])
    frame["probability"] = model.probabilities_
    frame.drop(columns=COLUMNS).to_parquet(output_directory, write_index=False)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    arguments = parser.parse_args()
    # For a cluster of several machines, pass its scheduler's address to Client instead.
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with TemporaryDirectory() as name, cluster, Client(cluster):
        directory = Path(name)
        write_embeddings(directory / "embeddings", arguments.rows)
        model = label_documents(directory / "embeddings", directory / "labels")
        labels = pd.read_parquet(directory / "labels")
    print(model.report_)
    print(labels.head())
    print(f"ARI with the true topics: {adjusted_rand_score(labels['topic'], labels['label']):.3f}")


if __name__ == "__main__":
    main()
