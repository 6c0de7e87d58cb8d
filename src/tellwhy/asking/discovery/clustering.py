"""Clusters passage embeddings, and selects the number of clusters. No step is random."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import pairwise_distances, silhouette_score
from sklearn.preprocessing import normalize

from tellwhy.core.labels import MISSING

_MAX_FITTED_PASSAGES = 4000
_NEIGHBOUR_SHARE, _SMOOTHING_STEPS, _REFINEMENT_STEPS = 0.005, 3, 8
_SILHOUETTE_PENALTY = 0.04  # for each doubling of the cluster count
_OUTLIER_RATIO = 0.4
# The mean cosine between two passages of one text, and the context weight that it calls for.
_CORRELATIONS, _CONTEXT_WEIGHTS = (0.03, 0.08), (0.0, 0.75)


def add_context(vectors: np.ndarray, text_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Moves each centred unit vector toward the mean of its text, weighted by `weights`.

    The sentences of a news item share a subject, and those of a review do not. So the step grows
    with the mean cosine between two passages of one text.
    """
    sizes = np.bincount(text_indices)
    pair_count = (sizes * (sizes - 1)).sum()
    pair_sum = (sum_by_label(vectors, text_indices) ** 2).sum() - (vectors**2).sum()
    step = float(np.interp(pair_sum / max(pair_count, 1), _CORRELATIONS, _CONTEXT_WEIGHTS))
    text_vectors = normalize(sum_by_label(vectors, text_indices, weights))
    return normalize((1 - step) * vectors + step * text_vectors[text_indices])


def rank_by_hash(passages: Sequence[str]) -> np.ndarray:
    """A pseudorandom rank that depends on the passages alone. Equal passages share theirs."""
    hashes = [
        blake2b(text.encode(errors="replace"), digest_size=8).hexdigest() for text in passages
    ]
    return np.unique(hashes, return_inverse=True)[1]


def select_sample(ranks: np.ndarray) -> np.ndarray:
    """The indices of the distinct passages to fit on. A repeated one would be its own cluster."""
    return np.unique(ranks, return_index=True)[1][:_MAX_FITTED_PASSAGES]


def cluster_vectors(
    vectors: np.ndarray, ranks: np.ndarray, text_indices: np.ndarray, counts: range
) -> np.ndarray:
    """Each unit vector's cluster, or MISSING. `counts` are the cluster counts to select from."""
    sample = select_sample(ranks)
    if len(sample) < 3 or counts[-1] < 2:
        return np.zeros(len(vectors), int)
    sample_labels = _fit_labels(_smooth(vectors[sample], text_indices[sample]), counts)
    centroids = normalize(sum_by_label(vectors[sample], sample_labels))
    labels = (vectors @ centroids.T).argmax(1)
    labels[ranks < len(sample)] = sample_labels[ranks[ranks < len(sample)]]
    similarities = np.einsum("ij,ij->i", vectors, centroids[labels])
    mean_similarities = np.bincount(labels, similarities) / np.bincount(labels)
    return np.where(similarities < _OUTLIER_RATIO * mean_similarities[labels], MISSING, labels)


def sum_by_label(
    vectors: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """[label, width]: the weighted sum of the `vectors` with each label."""
    weights = np.ones(len(labels)) if weights is None else weights
    indicators = sparse.csr_array((weights.astype(vectors.dtype), (labels, np.arange(len(labels)))))
    return indicators @ vectors


def _smooth(vectors: np.ndarray, text_indices: np.ndarray) -> np.ndarray:
    """Averages each vector with its nearest neighbours in other texts, which removes noise."""
    size = len(vectors)
    neighbour_count = max(round(_NEIGHBOUR_SHARE * size), min(5, size // 20))
    if not neighbour_count:
        return vectors
    distances = -vectors @ vectors.T
    distances[text_indices[:, None] == text_indices] = 2
    neighbours = np.argpartition(distances, neighbour_count)[:, :neighbour_count].ravel()
    sources = np.repeat(np.arange(size), neighbour_count)
    links = np.ones(len(sources), vectors.dtype)
    graph = sparse.csr_array((links, (sources, neighbours)), (size, size))
    graph = graph + graph.T + sparse.eye_array(size, dtype=vectors.dtype)
    for _ in range(_SMOOTHING_STEPS):
        vectors = normalize(graph @ vectors)
    return normalize(vectors - vectors.mean(0))


def _fit_labels(points: np.ndarray, counts: range) -> np.ndarray:
    """The cut of Ward's tree, refined by k-means, that has the best penalised silhouette."""
    distances = pairwise_distances(points)
    tree = linkage(squareform(distances, checks=False), "ward")
    best_score, best_labels = -np.inf, np.zeros(len(points), int)
    for count in sorted(set(np.geomspace(max(counts[0], 2), counts[-1], 9).round())):
        labels = fcluster(tree, count, "maxclust") - 1
        for _ in range(_REFINEMENT_STEPS):
            nearest = (points @ normalize(sum_by_label(points, labels)).T).argmax(1)
            labels = np.unique(nearest, return_inverse=True)[1]
        if 1 < labels.max() + 1 < len(points):
            silhouette = silhouette_score(distances, labels, metric="precomputed")
            if (score := silhouette - _SILHOUETTE_PENALTY * np.log2(count)) > best_score:
                best_score, best_labels = score, labels
    return best_labels
