import subprocess
import sys

BESIDE_THE_USERS_OWN = """
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
import caffedb
from caffedb.proto import blob_pb2, datum_pb2

for name, package in (("caffe.proto", "caffe"), ("datum.proto", "")):
    file = descriptor_pb2.FileDescriptorProto.FromString(datum_pb2.DESCRIPTOR.serialized_pb)
    file.name, file.package = name, package
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    theirs = message_factory.GetMessageClass(added.message_types_by_name["Datum"])
    print(caffedb.datum_to_array(theirs(channels=1, height=1, width=2, data=b"ab")).tolist())
"""


def test_our_messages_live_beside_a_users_own():
    out = subprocess.check_output([sys.executable, "-c", BESIDE_THE_USERS_OWN], text=True)
    assert out.splitlines() == ["[[[97, 98]]]"] * 2
