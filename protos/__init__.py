"""The wire format: our own messages, interchangeable with TensorFlow's in binary and text."""

from grapple.protos.graph_pb2 import (
    AttrValue,
    FunctionDef,
    FunctionDefLibrary,
    GraphDef,
    NameAttrList,
    NodeDef,
    OpDef,
)
from grapple.protos.meta_graph_pb2 import (
    AssetFileDef,
    CollectionDef,
    MetaGraphDef,
    QueueRunnerDef,
    SavedModel,
    SignatureDef,
    TensorInfo,
)
from grapple.protos.objects_pb2 import VariableDef
from grapple.protos.tensor_pb2 import DataType, TensorProto, TensorShapeProto

__all__ = [
    "AssetFileDef",
    "AttrValue",
    "CollectionDef",
    "DataType",
    "FunctionDef",
    "FunctionDefLibrary",
    "GraphDef",
    "MetaGraphDef",
    "NameAttrList",
    "NodeDef",
    "OpDef",
    "QueueRunnerDef",
    "SavedModel",
    "SignatureDef",
    "TensorInfo",
    "TensorProto",
    "TensorShapeProto",
    "VariableDef",
]
