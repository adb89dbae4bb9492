"""A site's share of Fashion-MNIST. The sites differ in size."""

from openfl import federated

from .fashion import examples

SHARES = {"a": slice(0, 2000), "b": slice(2000, 3000), "c": slice(3000, 4500)}


class DataLoader(federated.DataLoader):
    def __init__(self, data_path=None, batch_size=32, **_):
        share = SHARES[(data_path or "a")[-1]]
        self.batch_size = batch_size
        self.train, self.valid = (
            (images[share].reshape(-1, 784), labels[share])
            for images, labels in (examples(part, 4500) for part in ("train", "t10k"))
        )

    def get_feature_shape(self):
        return [784]

    def get_num_classes(self):
        return 10

    def get_train_data_size(self):
        return len(self.train[1])

    def get_valid_data_size(self):
        return len(self.valid[1])
