"""Models whose weights Keras and OpenFL name differently, for either version of Keras."""

import numpy as np

from support import gaussian


def sequences(keras):
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((3, 4)),
            layers.LSTM(2, return_sequences=True),
            layers.GRU(2, return_sequences=True),
            layers.TimeDistributed(layers.Dense(2)),
            layers.SimpleRNN(2),
        ]
    )


def bidirectional(keras):
    return keras.Sequential([keras.Input((3, 4)), keras.layers.Bidirectional(keras.layers.LSTM(2))])


def attention(keras):
    inputs = keras.Input((3, 4))
    return keras.Model(inputs, keras.layers.MultiHeadAttention(2, 2)(inputs, inputs))


def nested(keras):
    layers = keras.layers
    parts = [keras.Input((3, 4)), layers.Dense(4), layers.BatchNormalization(), layers.Dense(4)]
    inputs = keras.Input((3, 4))
    return keras.Model(inputs, layers.Dense(2)(keras.Sequential(parts, name="inner")(inputs)))


def normalized(keras):
    layers = keras.layers
    return keras.Sequential([keras.Input((3, 4)), layers.Normalization(), layers.Dense(2)])


def subclassed(keras):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden = keras.layers.Dense(3)
            self.norm = keras.layers.BatchNormalization()
            self.head = keras.layers.Dense(2)
            self.scale = self.add_weight(name="scale", shape=(2,))

        def call(self, x):
            return self.head(self.norm(self.hidden(x))) * self.scale

    model = Net()
    model(gaussian(1, 3, 4))
    return model


def randomize(model, seed):
    """Gives every weight new values, and returns them in the order of get_weights()."""
    rng = np.random.default_rng(seed)
    model.set_weights([rng.uniform(1, 9, w.shape).astype(w.dtype) for w in model.get_weights()])
    return model.get_weights()


def assert_weights(model, expected):
    for got, wanted in zip(model.get_weights(), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


def partly_frozen(keras, frozen, widths=(4, 4, 4)):
    """`frozen` has a bit for each layer of a nested model. Their names do not show their order."""
    layers = keras.layers
    parts = [layers.Dense(width, name=name) for width, name in zip(widths, "zay")]
    parts.insert(2, layers.BatchNormalization(name="norm"))
    for position, layer in enumerate(parts):
        layer.trainable = not frozen >> position & 1
    inner = keras.Sequential([keras.Input(widths[:1]), *parts[1:3]], name="innermost")
    start = keras.Input((4,))
    body = keras.Model(start, parts[3](inner(parts[0](start))), name="body")
    return keras.Sequential([keras.Input((4,)), body, layers.Dense(4)])
