"""Caffe2's protobuf messages and its numbers for devices."""

from lazyops.formats.messages import (
    DESCRIPTOR,
    Argument,
    BlobProto,
    BlobSerializationOptions,
    DeviceOption,
    DeviceTypeProto,
    ExecutionStep,
    NetDef,
    OperatorDef,
    PartitionInfo,
    PlanDef,
    QTensorProto,
    SerializationOptions,
    TensorProto,
    TensorProtos,
)

__all__ = [
    "CPU",
    "CUDA",
    "DESCRIPTOR",
    "HIP",
    "IDEEP",
    "MKLDNN",
    "OPENCL",
    "OPENGL",
    "PROTO_CPU",
    "PROTO_CUDA",
    "PROTO_HIP",
    "PROTO_IDEEP",
    "PROTO_MKLDNN",
    "PROTO_OPENCL",
    "PROTO_OPENGL",
    "Argument",
    "BlobProto",
    "BlobSerializationOptions",
    "DeviceOption",
    "DeviceTypeProto",
    "ExecutionStep",
    "NetDef",
    "OperatorDef",
    "PartitionInfo",
    "PlanDef",
    "QTensorProto",
    "SerializationOptions",
    "TensorProto",
    "TensorProtos",
]

CPU = PROTO_CPU = DeviceTypeProto.PROTO_CPU
CUDA = PROTO_CUDA = DeviceTypeProto.PROTO_CUDA
MKLDNN = PROTO_MKLDNN = DeviceTypeProto.PROTO_MKLDNN
OPENGL = PROTO_OPENGL = DeviceTypeProto.PROTO_OPENGL
OPENCL = PROTO_OPENCL = DeviceTypeProto.PROTO_OPENCL
IDEEP = PROTO_IDEEP = DeviceTypeProto.PROTO_IDEEP
HIP = PROTO_HIP = DeviceTypeProto.PROTO_HIP
