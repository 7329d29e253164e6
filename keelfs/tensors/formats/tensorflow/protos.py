"""TensorFlow's protobuf messages, as far as they are needed.

They live in a pool of their own, so they cannot clash with TensorFlow's in the same process.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError as DecodeError

# Each field is "[repeated|oneof] type name number". A map is a repeated pair on the wire.
_MESSAGES = {
    "BytesList": ["repeated bytes value 1"],
    "FloatList": ["repeated float value 1"],
    "Int64List": ["repeated int64 value 1"],
    "Feature": [
        "oneof BytesList bytes_list 1",
        "oneof FloatList float_list 2",
        "oneof Int64List int64_list 3",
    ],
    "NamedFeature": ["string key 1", "Feature value 2"],
    "Features": ["repeated NamedFeature feature 1"],
    "FeatureList": ["repeated Feature feature 1"],
    "NamedFeatureList": ["string key 1", "FeatureList value 2"],
    "FeatureLists": ["repeated NamedFeatureList feature_list 1"],
    # Also a SequenceExample, whose context has the place of an Example's features.
    "Example": ["Features features 1", "FeatureLists feature_lists 2"],
    "Version": ["int32 producer 1", "int32 min_consumer 2"],
    "BundleHeader": ["int32 num_shards 1", "int32 endianness 2", "Version version 3"],
    "Dimension": ["int64 size 1"],
    "TensorShape": ["repeated Dimension dim 2"],
    "Extent": ["int64 start 1", "oneof int64 length 2"],
    "TensorSlice": ["repeated Extent extent 1"],
    "BundleEntry": [
        "int32 dtype 1",
        "TensorShape shape 2",
        "int32 shard_id 3",
        "int64 offset 4",
        "int64 size 5",
        "fixed32 crc32c 6",
        "repeated TensorSlice slices 7",
    ],
    "CheckpointState": ["string model_checkpoint_path 1"],
}


def _build_classes() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="keelfs.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for *label, kind, name, number in map(str.split, fields):
            field = message.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if label == ["repeated"] else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if label == ["oneof"]:
                field.oneof_index = 0
                if not message.oneof_decl:
                    message.oneof_decl.add(name="kind")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _build_classes()
Example = _CLASSES["Example"]
BundleHeader = _CLASSES["BundleHeader"]
BundleEntry = _CLASSES["BundleEntry"]
CheckpointState = _CLASSES["CheckpointState"]
