"""Our gRPC service and our part of the Open Inference Protocol. CI checks that the stubs match the proto files."""

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from sufficio.oip.messages import message_class
from sufficio_client.v1 import audit_pb2


def entries():
    for descriptor in (audit_pb2.DESCRIPTOR, message_class("ModelInferRequest").DESCRIPTOR.file):
        file = FileDescriptorProto.FromString(descriptor.serialized_pb)
        for service in file.service:
            for rpc in service.method:
                takes = f"takes {'stream ' * rpc.client_streaming}{rpc.input_type[1:]}"
                gives = f"gives {'stream ' * rpc.server_streaming}{rpc.output_type[1:]}"
                yield f"{file.package}.{service.name} > {rpc.name}", [takes, gives]
        yield from _types(file.package, file.message_type, file.enum_type)


def _types(scope, messages, enums):
    for enum in enums:
        for value in enum.value:
            yield f"{scope}.{enum.name} > {value.name}", [f"number {value.number}"]
    for message in messages:
        name = f"{scope}.{message.name}"
        yield name, []
        for field in message.field:
            yield f"{name} > {field.name}", [f"number {field.number}", _type(field), _presence(message, field)]
        yield from _types(name, message.nested_type, message.enum_type)


def _type(field):
    return field.type_name[1:] or FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()


def _presence(message, field):
    if field.proto3_optional:
        return "optional"
    if field.HasField("oneof_index"):
        return f"oneof {message.oneof_decl[field.oneof_index].name}"
    return "repeated" if field.label == field.LABEL_REPEATED else "single"
