"""Segment a photograph on its pixel grid: python examples/segmentation.py [--save FILE]

The photograph comes with scikit-learn. It is by vultilion, under CC BY 2.0:
https://www.flickr.com/photos/vultilion/6056698931
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from scipy import ndimage
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import img_to_graph

import eigencut

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--pixels", type=int, default=270_000, help="resize to about this many")
parser.add_argument("--segments", type=int, default=6)
parser.add_argument("--save", help="write the plot to this file, rather than show it")
arguments = parser.parse_args()

photo = Image.fromarray(load_sample_image("flower.jpg"))
scale = (arguments.pixels / (photo.width * photo.height)) ** 0.5
image = np.asarray(photo.resize([round(scale * side) for side in photo.size])) / 255
height, width, _ = image.shape

# Each channel gives the same edges, between adjacent pixels, with the differences of its values.
smooth = ndimage.gaussian_filter(image, sigma=(width / 300, width / 300, 0))
channels = [img_to_graph(smooth[..., channel]) for channel in range(3)]
graph = channels[0]
differences = np.linalg.norm([channel.data for channel in channels], axis=0)
mean_difference = differences[graph.row != graph.col].mean()
# The constant keeps pixels on a sharp edge connected. The diagonal is ignored.
graph.data = np.exp(-0.5 * differences / mean_difference) + 1e-4
model = eigencut.SpectralClustering(arguments.segments, affinity="precomputed").fit(graph)
print(model.report_)

segments = model.labels_.reshape(height, width)
means = np.array([image[segments == label].mean(axis=0) for label in range(model.n_clusters_)])
segmented_image = means[segments]
error = ((segmented_image - image) ** 2).mean() / image.var(axis=(0, 1)).mean()
n_regions = sum(ndimage.label(segments == label)[1] for label in range(model.n_clusters_))
print(f"The segments explain {1 - error:.0%} of the variance in color.")
print(f"Connected regions: {n_regions}")

segmented_image[1:][segments[1:] != segments[:-1]] = 1
segmented_image[:, 1:][segments[:, 1:] != segments[:, :-1]] = 1
figure, axes = plt.subplots(1, 2, figsize=(9, 3.3), layout="constrained")
titles = "Photograph by vultilion, CC BY 2.0", f"{model.n_clusters_} segments"
for ax, panel_image, title in zip(axes, (image, segmented_image), titles, strict=True):
    ax.imshow(panel_image)
    ax.set(title=title, xticks=[], yticks=[])
if arguments.save:
    figure.savefig(arguments.save, dpi=90)
else:
    plt.show()
