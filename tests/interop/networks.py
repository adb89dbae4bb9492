"""Small networks, really trained on seeded data whose classes overlap, so that damage shows."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

CLASSES, TRAINING, HELD_OUT, BATCH = 8, 4096, 4096, 128

# These are too small to gain from threads, and the order of sums then stays the same.
torch.set_num_threads(1)


@dataclass
class Trained:
    weights: dict[str, np.ndarray]
    scores: Callable[[list[np.ndarray]], np.ndarray]  # On held-out data, from weights in order.
    labels: np.ndarray

    def accuracy(self, scores):
        """In points, from 0 to 100."""
        return 100 * np.mean(scores.argmax(1) == self.labels)


def clusters(width, separation):
    labels = torch.randint(CLASSES, (TRAINING + HELD_OUT,))
    centres = separation * nn.functional.normalize(torch.randn(CLASSES, width))
    return centres[labels] + torch.randn(len(labels), width), labels


def train(net, inputs, labels, steps, rate):
    optimizer = torch.optim.Adam(net.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for batch in torch.randint(TRAINING, (steps, BATCH)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(inputs[batch]), labels[batch]).backward()
        optimizer.step()
        schedule.step()
    net.eval()
    weights = {name: tensor.numpy().copy() for name, tensor in net.state_dict().items()}

    @torch.no_grad()
    def scores(arrays):
        net.load_state_dict(dict(zip(weights, map(torch.tensor, arrays), strict=True)))
        return torch.cat([net(batch) for batch in inputs[TRAINING:].split(BATCH)]).numpy()

    return Trained(weights, scores, labels[TRAINING:].numpy())


def readings(channels):
    """Each channel has a unit of its own, and a mean to match, as raw measurements do."""
    causes, labels = clusters(32, separation=3)
    mixed = causes @ torch.randn(32, channels) / 32**0.5
    return (mixed + torch.randn(channels)) * torch.randn(channels).exp(), labels


def wide_batch_norm():
    torch.manual_seed(1)
    net = nn.Sequential(
        nn.BatchNorm1d(2048), nn.Linear(2048, 32), nn.ReLU(), nn.Linear(32, CLASSES)
    )
    return train(net, *readings(2048), steps=100, rate=1e-3)


class Transformer(nn.Module):
    """Its masks are finite. One stands alone, and one is written into a table of biases."""

    def __init__(self, words, length, width=32):
        super().__init__()
        positions = torch.arange(length)
        distance = positions[:, None] - positions
        waves = positions[:, None] / 100 ** torch.linspace(0, 1, width // 2)
        self.register_buffer("position_ids", positions)
        self.register_buffer("position_table", torch.cat([waves.sin(), waves.cos()], 1))
        self.register_buffer("causal_mask", torch.finfo().min * (distance < 0))
        self.register_buffer("window_bias", (-0.1 * distance).masked_fill(distance > 24, -1e9))
        self.embedding = nn.Embedding(words, width)
        self.attention = nn.Linear(width, 3 * width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)
        )
        self.head = nn.Linear(width, CLASSES)

    def forward(self, tokens):
        x = self.embedding(tokens) + self.position_table[self.position_ids]
        query, key, value = self.attention(x).chunk(3, -1)
        affinity = query @ key.mT / x.shape[-1] ** 0.5 + self.window_bias + self.causal_mask
        x = x + affinity.softmax(-1) @ value
        return self.head((x + self.feed_forward(x)).mean(1))


def transformer():
    torch.manual_seed(2)
    words, length = 64, 32
    labels = torch.randint(CLASSES, (TRAINING + HELD_OUT,))
    topics = (0.6 * torch.randn(CLASSES, words)).exp()
    tokens = torch.multinomial(topics[labels], length, replacement=True)
    return train(Transformer(words, length), tokens, labels, steps=120, rate=1e-2)


class Residual(nn.Sequential):
    def __init__(self, channels):
        def convolution():
            return nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels)

        super().__init__(*convolution(), nn.ReLU(), *convolution())

    def forward(self, x):
        return (x + super().forward(x)).relu()


def residual():
    torch.manual_seed(3)
    pixels, labels = clusters(3 * 4 * 4, separation=3)
    net = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        Residual(16),
        Residual(16),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, CLASSES),
    )
    return train(net, pixels.view(-1, 3, 4, 4), labels, steps=80, rate=5e-3)


def keras_batch_norm():
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    keras.utils.set_random_seed(4)
    inputs, labels = (tensor.numpy() for tensor in readings(1024))
    model = keras.Sequential(
        [
            keras.Input(inputs.shape[1:]),
            keras.layers.BatchNormalization(momentum=0.8, name="scale"),
            keras.layers.Dense(32, activation="relu", name="hidden"),
            keras.layers.BatchNormalization(momentum=0.8, name="norm"),
            keras.layers.Dense(CLASSES, name="head"),
        ]
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(inputs[:TRAINING], labels[:TRAINING], BATCH, epochs=2, verbose=0)
    names = [f"{layer.name}/{weight.name}" for layer in model.layers for weight in layer.weights]

    def scores(arrays):
        model.set_weights(arrays)
        return model.predict(inputs[TRAINING:], 1024, verbose=0)

    return Trained(dict(zip(names, model.get_weights())), scores, labels[TRAINING:])
