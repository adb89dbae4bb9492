"""Fashion-MNIST at three sites of unlike size, with a perceptron in NumPy."""

import functools

from federation.src import fashion, numpy_network

SIZES = 6000, 4000, 2000


@functools.cache
def _examples(part):
    images, labels = fashion.examples(part, sum(SIZES))
    return images.reshape(-1, 784), labels


def train(model, node, round):
    images, labels = _examples("train")
    start = sum(SIZES[:node])
    for i in range(start, start + SIZES[node], 40):
        steps = numpy_network.gradients(model, images[i : i + 40], labels[i : i + 40])
        model = {name: model[name] - 0.05 * steps[name] for name in model}
    return model


def score(model):
    images, labels = _examples("t10k")
    return float((numpy_network.forward(model, images)[1].argmax(1) == labels).mean())
