"""OpenFL's messages in Google's protobuf, declared apart from fx's own schema."""

from pathlib import Path

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Field = descriptor_pb2.FieldDescriptorProto


def _declare(message, *fields):
    for number, (name, kind) in enumerate(fields, 1):
        repeated, kind = kind.endswith("[]"), kind.rstrip("[]")
        label = Field.LABEL_REPEATED if repeated else Field.LABEL_OPTIONAL
        field = message.field.add(name=name, number=number, label=label)
        if kind.startswith("."):
            field.type, field.type_name = Field.TYPE_MESSAGE, kind
        else:
            field.type = getattr(Field, "TYPE_" + kind.upper())


def _model_class():
    file = descriptor_pb2.FileDescriptorProto(name="openfl.proto", syntax="proto3")
    _declare(file.message_type.add(name="ModelProto"), ("tensors", ".NamedTensor[]"))
    _declare(
        file.message_type.add(name="NamedTensor"),
        ("name", "string"),
        ("round_number", "int32"),
        ("lossless", "bool"),
        ("report", "bool"),
        ("tags", "string[]"),
        ("transformer_metadata", ".MetadataProto[]"),
        ("data_bytes", "bytes"),
    )
    metadata = file.message_type.add(name="MetadataProto")
    _declare(
        metadata,
        ("int_to_float", ".MetadataProto.IntToFloatEntry[]"),
        ("int_list", "int32[]"),
        ("bool_list", "bool[]"),
    )
    entry = metadata.nested_type.add(name="IntToFloatEntry")
    entry.options.map_entry = True
    _declare(entry, ("key", "int32"), ("value", "float"))

    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    descriptor = pool.FindMessageTypeByName("ModelProto")
    if hasattr(message_factory, "GetMessageClass"):
        return message_factory.GetMessageClass(descriptor)
    return message_factory.MessageFactory(pool).GetPrototype(descriptor)


ModelProto = _model_class()


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def add_tensor(model, name, data, metadata, round_number=0):
    tensor = model.tensors.add(
        name=name, round_number=round_number, lossless=True, tags=["model"], data_bytes=data
    )
    for entry in metadata:
        tensor.transformer_metadata.add(**entry)
    return model


def plain_model(tensors, round_number=0):
    """What OpenFL's NoCompressionPipeline makes."""
    model = ModelProto()
    for name, array in tensors.items():
        data = array.astype(np.float32).tobytes()
        add_tensor(model, name, data, [{"int_list": array.shape}], round_number)
    return model


def read(path):
    return ModelProto.FromString(Path(path).read_bytes())


def write(path, model):
    Path(path).write_bytes(model.SerializeToString())
    return Path(path)
