"""A client that needs only docs/protocol.md and the .proto files. That page has the commands that run it."""

import hashlib
import hmac
import itertools
import math
import os
import re
import secrets
import socket
import ssl
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import proto.service_pb2 as service
from proto.hlo_pb2 import ShapeProto

PREFIX = struct.Struct("<IIQ")  # The last byte of the second number is the slot, which is 0 without a ring.
MAX_PAYLOAD_BYTES = 1 << 20
TUPLE, TOKEN = 13, 17
DTYPES = {1: "?", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "u1", 7: "<u2", 8: "<u4", 9: "<u8"}
DTYPES |= {10: "<f2", 11: "<f4", 12: "<f8", 15: "<c8", 18: "<c16"}
TYPES = {np.dtype(dtype): number for number, dtype in DTYPES.items()}
PRIME = int(  # Of the 2,048-bit group of RFC 3526.
    "FFFFFFFFFFFFFFFFC90FDAA22168C234C4C6628B80DC1CD129024E088A67CC74020BBEA63B139B22514A08798E3404DDEF9519B3"
    "CD3A431B302B0A6DF25F14374FE1356D6D51C245E485B576625E7EC6F44C42E9A637ED6B0BFF5CB6F406B7EDEE386BFB5A899FA5"
    "AE9F24117C4B1FE649286651ECE45B3DC2007CB8A163BF0598DA48361C55D39A69163FA8FD24CF5F83655D23DCA3AD961C62F356"
    "208552BB9ED529077096966D670C354E4ABC9804F1746C08CA18217C32905E462E36CE3BE39E772C180E86039B2783A2EC07A28F"
    "B5C55DF06F4C52C9DE2BCBF6955817183995497CEA956AE515D2261898FA051015728E5A8AACAA68FFFFFFFFFFFFFFFF",
    16,
)


class Error(Exception):
    def __init__(self, error: service.Error) -> None:
        super().__init__(f"code {error.code}: {error.message}")
        self.code = error.code


def dial_unix(path: str) -> socket.socket:
    local = socket.socket(socket.AF_UNIX)
    local.connect(path)
    _, uid, _ = struct.unpack("iII", local.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    file = os.stat(path)
    is_for_group = file.st_uid == uid and file.st_mode & 0o22 == 0o20 and file.st_gid in (os.getegid(), *os.getgroups())
    if uid in (0, os.geteuid()) or is_for_group or os.environ.get("TENSORD_SERVER_UID") == str(uid):
        return local
    local.close()
    raise ConnectionError(f"the socket belongs to another user; if that is right, set TENSORD_SERVER_UID={uid}")


def dial_tls(address: str, *, needs_authority: bool) -> ssl.SSLSocket:
    context = ssl.create_default_context() if needs_authority else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    if not needs_authority:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    remote = context.wrap_socket(socket.create_connection((host, int(port))), server_hostname=host)
    remote.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return remote


def fingerprint_of(remote: ssl.SSLSocket) -> bytes:
    return hashlib.sha256(remote.getpeercert(binary_form=True) or b"").digest()


def dial(address: str, token_file: str | None) -> tuple[socket.socket, str, bytes | None]:
    """A connection, its token, and the fingerprint of a server that has yet to prove that it has that token."""
    if address.startswith("unix:"):
        return dial_unix(address.removeprefix("unix:")), "", None
    if not token_file:
        raise ValueError("TCP needs a token file")
    token, _, rest = Path(token_file).read_text("utf-8-sig").strip().partition("\n")
    token = token.strip()
    fingerprint = bytes.fromhex(rest.strip().removeprefix("fingerprint").replace(":", ""))
    try:
        remote = dial_tls(address, needs_authority=not fingerprint)
    except ssl.SSLCertVerificationError:
        if re.search("tensord-[0-9a-f]{64}", token):
            raise
        remote = dial_tls(address, needs_authority=False)
        return remote, token, fingerprint_of(remote)
    if fingerprint and fingerprint_of(remote) != fingerprint:
        remote.close()
        raise ConnectionError("the server's certificate is not the one in the token file")
    return remote, token, None


def arrays_of(shape: ShapeProto) -> Iterator[ShapeProto]:
    for element in shape.tuple_shapes:
        yield from arrays_of(element)
    if shape.element_type not in (TUPLE, TOKEN):
        yield shape


class Client:
    """Every request is quiet but the one that is waited for, so there is nothing to read while it writes."""

    def __init__(self, address: str, token_file: str | None = None) -> None:
        self._socket, token, unverified = dial(address, token_file)
        self._incoming = self._socket.makefile("rb")
        self._numbers = itertools.count(1)  # For ids and handles alike.
        if unverified:
            self._challenge(token, unverified)
        hello = service.Hello(version=1, token=token, name="client.py")
        self.devices = self._call(service.Request(hello=hello))[0].devices.devices

    def compile(self, program: bytes) -> int:
        call = service.Compile(handle=next(self._numbers))
        self._send(service.Request(quiet=True, compile=call), program)
        return call.handle

    def upload(self, array: np.ndarray) -> int:
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        shape = ShapeProto(element_type=TYPES[array.dtype], dimensions=array.shape)
        call = service.TransferToServer(handle=next(self._numbers), shape=shape)
        self._send(service.Request(quiet=True, transfer_to_server=call), array.tobytes())
        return call.handle

    def execute(self, executable: int, *arguments: int) -> int:
        call = service.Execute(executable=executable, arguments=arguments, result=next(self._numbers))
        self._send(service.Request(quiet=True, execute=call))
        return call.result

    def download(self, handle: int) -> list[np.ndarray]:
        """The value's arrays, depth first. Raises the first error of whatever the value was made from."""
        response, data = self._call(service.Request(transfer_to_client=service.TransferToClient(handle=handle)))
        arrays, offset = [], 0
        for shape in arrays_of(response.shape):
            flat = np.frombuffer(data, DTYPES[shape.element_type], math.prod(shape.dimensions), offset)
            arrays.append(flat.reshape(tuple(shape.dimensions)))
            offset += flat.nbytes
        return arrays

    def release(self, *handles: int) -> None:
        self._send(service.Request(quiet=True, unregister=service.Unregister(handles=handles)))

    def close(self) -> None:
        self._incoming.close()
        self._socket.close()

    def _challenge(self, token: str, fingerprint: bytes) -> None:
        seed = b"tensord token proof" + hashlib.sha256(token.encode()).digest() + fingerprint
        exponent = 2 * secrets.randbits(255)
        share = pow(int.from_bytes(hashlib.shake_256(seed).digest(255), "big"), exponent, PRIME).to_bytes(256, "big")
        proof = self._call(service.Request(challenge=service.Challenge(share=share)))[0].proof
        key = pow(int.from_bytes(proof.share, "big"), exponent, PRIME)
        mac = hmac.digest(key.to_bytes(256, "big"), share + proof.share, "sha256")
        if key < 2 or not hmac.compare_digest(proof.mac, mac):
            self.close()
            raise ConnectionError("the token is wrong, or this is another server: it could not prove that it has it")

    def _send(self, request: service.Request, data: bytes = b"") -> int:
        request.data_bytes = len(data)
        request_id, message = next(self._numbers), request.SerializeToString()
        for start in range(0, max(len(data), 1), MAX_PAYLOAD_BYTES):
            payload = data[start : start + MAX_PAYLOAD_BYTES]
            self._socket.sendall(PREFIX.pack(len(message), len(payload), request_id) + message + payload)
            message = b""  # Later frames only continue the data.
        return request_id

    def _read(self, size: int) -> bytes:
        data = self._incoming.read(size)
        if len(data) < size:
            raise ConnectionError("the server has closed the connection")
        return data

    def _call(self, request: service.Request) -> tuple[service.Response, bytearray]:
        request_id = self._send(request)
        response, data = None, bytearray()
        while response is None or len(data) < response.data_bytes:
            message_bytes, payload_bytes, frame_id = PREFIX.unpack(self._read(PREFIX.size))
            received = service.Response.FromString(self._read(message_bytes))
            payload = self._read(payload_bytes)
            if received.HasField("error"):  # Of this request, or with id 0 of the connection.
                raise Error(received.error)
            if frame_id == request_id:
                response = received if response is None else response
                data += payload
        return response, data


def main() -> None:
    if len(sys.argv) < 2 or "TENSORD_SERVER" not in os.environ:
        sys.exit("usage: TENSORD_SERVER=ADDRESS [TENSORD_TOKEN_FILE=FILE] client.py PROGRAM [ARG.npy]...")
    try:
        client = Client(os.environ["TENSORD_SERVER"], os.environ.get("TENSORD_TOKEN_FILE"))
        executable = client.compile(Path(sys.argv[1]).read_bytes())
        arguments = [client.upload(np.load(path)) for path in sys.argv[2:]]
        result = client.execute(executable, *arguments)
        client.release(executable, *arguments)  # The run keeps what it uses.
        for array in client.download(result):
            print(array)
        client.close()
    except (Error, OSError, ValueError) as error:
        sys.exit(f"client.py: {error}")


if __name__ == "__main__":
    main()
