"""Exposes the handshake as variables of an OPC UA server that requires encryption and pinned certificates."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import platformdirs
from anyio.from_thread import start_blocking_portal
from asyncua import ua
from asyncua.common.callback import CallbackType
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.crypto.uacrypto import x509_from_der
from asyncua.server.server import Server
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256

from blemish.errors import BlemishError
from blemish.io.images import PathLike
from blemish.serving.plc.address import parse_listen_address
from blemish.serving.plc.certificates import Identity, ensure_identity, read_certificate
from blemish.serving.plc.signals import PlcInputs, PlcSignals

logger = logging.getLogger(__name__)
logging.getLogger("asyncua").addHandler(logging.NullHandler())  # it logs a traceback for each refused request

DEFAULT_PORT = 4840
NAMESPACE_URI = "urn:blemish:station"
PUBLISH_SECONDS = 0.01  # for subscriptions; a read always gets the current state
MAX_MESSAGE_BYTES = 2**20
SECURITY_POLICIES = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]
# The node name and type of each field of `PlcInputs`.
INPUT_NODES = {
    "trigger": ("Trigger", ua.VariantType.Boolean),
    "acknowledge": ("Acknowledge", ua.VariantType.Boolean),
    "part_id": ("PartId", ua.VariantType.UInt32),
    "recipe": ("Recipe", ua.VariantType.UInt16),
}
# Likewise for `PlcOutputs`, in order of publication: subscribers get a result's values before `Done`.
OUTPUT_NODES = {
    "ok": ("OK", ua.VariantType.Boolean),
    "code": ("Code", ua.VariantType.UInt16),
    "part_id": ("ResultPartId", ua.VariantType.UInt32),
    "recipe": ("ResultRecipe", ua.VariantType.UInt16),
    "busy": ("Busy", ua.VariantType.Boolean),
    "done": ("Done", ua.VariantType.Boolean),
    "ready": ("Ready", ua.VariantType.Boolean),
    "heartbeat": ("Heartbeat", ua.VariantType.UInt16),
    "fault": ("Fault", ua.VariantType.Boolean),
    "drift": ("Drift", ua.VariantType.Boolean),
}


class _SignalNodes:
    """Keeps the variables of the object `Station` equal to the handshake's signals."""

    def __init__(self, server: Server, namespace: int, signals: PlcSignals) -> None:
        self._server = server
        self._namespace = namespace
        self._signals = signals
        self._published: dict[str, int] = {}
        self._lock = asyncio.Lock()

    async def create_nodes(self) -> None:
        station = await self._server.nodes.objects.add_object_with_id(
            self._get_node_id("Station"), ua.QualifiedName("Station", self._namespace)
        )
        for nodes in (INPUT_NODES, OUTPUT_NODES):
            for name, value_type in nodes.values():
                variable = await station.add_variable_with_id(
                    self._get_node_id(name),
                    ua.QualifiedName(name, self._namespace),
                    _create_variant(0, value_type),
                )
                await variable.set_writable(nodes is INPUT_NODES)
        self._server.subscribe_server_callback(CallbackType.PreRead, self.publish_outputs)
        self._server.subscribe_server_callback(CallbackType.PostWrite, self._apply_inputs)

    async def publish_outputs(self, *_: object) -> None:
        async with self._lock:  # a read must not see parts of two states
            outputs = self._signals.read_outputs()
            for field, (name, value_type) in OUTPUT_NODES.items():
                value = getattr(outputs, field)
                if value != self._published.get(field):
                    now = datetime.now(UTC)
                    data = ua.DataValue(
                        _create_variant(value, value_type), SourceTimestamp=now, ServerTimestamp=now
                    )
                    await self._server.write_attribute_value(self._get_node_id(name), data)
                    self._published[field] = value

    async def publish_periodically(self) -> None:
        while True:
            await self.publish_outputs()
            await asyncio.sleep(PUBLISH_SECONDS)

    async def _apply_inputs(self, *_: object) -> None:
        """Runs after a whole write request, so that the order of its values does not matter."""
        values: dict[str, Any] = {}
        for field, (name, _type) in INPUT_NODES.items():
            variant = self._server.read_attribute_value(self._get_node_id(name)).Value
            values[field] = (variant and variant.Value) or 0  # None after a write of null or of a bad status
        self._signals.write_inputs(PlcInputs(**values))
        await self.publish_outputs()

    def _get_node_id(self, name: str) -> ua.NodeId:
        return ua.NodeId(name, self._namespace)


class _CertificateAllowlist:
    """An asyncua `UserManager` that admits a session by the certificate of its secure channel."""

    def __init__(self, certificates: Sequence[x509.Certificate]) -> None:
        self._certificates = certificates

    def get_user(
        self,
        iserver: object,
        username: str | None = None,
        password: str | None = None,
        certificate: bytes | None = None,
    ) -> User | None:
        client = x509_from_der(certificate)
        if client is None:
            return None
        if client not in self._certificates:
            _warn_once(client, "it is not in `opcua_clients`")
        elif not client.not_valid_before_utc <= datetime.now(UTC) <= client.not_valid_after_utc:
            _warn_once(
                client, f"it is valid from {client.not_valid_before_utc} to {client.not_valid_after_utc}"
            )
        else:
            return User(role=UserRole.User, name=client.fingerprint(SHA256()).hex())
        return None


@contextmanager
def run_opcua_server(
    address: str, clients: Sequence[PathLike], identity_directory: PathLike | None, signals: PlcSignals
) -> Iterator[None]:
    """Serve `signals` in a thread.

    Parameters
    ----------
    address : str
        `HOST[:PORT]` to listen on.
    clients : sequence of path
        The certificate file of each client that may connect.
    identity_directory : path or None
        Holds the server's certificate and key. By default it is in the user's data directory.
    signals : PlcSignals
    """
    host, port = parse_listen_address(address, "opcua", DEFAULT_PORT)
    if not clients:
        raise BlemishError("`opcua` requires `opcua_clients`, the certificate of each PLC that may connect.")
    allowlist = _CertificateAllowlist([read_certificate(Path(client)) for client in clients])
    directory = Path(identity_directory or platformdirs.user_data_path("blemish", appauthor=False) / "opcua")
    server = _serve_signals(host, port, ensure_identity(directory, host), allowlist, signals)
    with start_blocking_portal(name="opcua") as portal, portal.wrap_async_context_manager(server):
        yield


@asynccontextmanager
async def _serve_signals(
    host: str, port: int, identity: Identity, allowlist: _CertificateAllowlist, signals: PlcSignals
) -> AsyncIterator[None]:
    server = Server(user_manager=allowlist)
    await server.init()
    await server.set_application_uri(identity.application_uri)
    await server.set_build_info(
        "urn:blemish", "Blemish", "Blemish", version("blemish"), "0", datetime.now(UTC)
    )
    server.name = "Blemish"
    server.product_uri = "urn:blemish"
    server.application_type = ua.ApplicationType.Server
    server.set_endpoint(f"opc.tcp://{f'[{host}]' if ':' in host else host}:{port}/")
    server.set_security_policy(SECURITY_POLICIES)
    server.set_identity_tokens([ua.AnonymousIdentityToken])
    server.iserver.certificate, server.iserver.private_key = identity.certificate, identity.key
    server.limits.max_message_size = MAX_MESSAGE_BYTES
    server.limits.max_chunk_count = math.ceil(MAX_MESSAGE_BYTES / server.limits.max_recv_buffer)
    nodes = _SignalNodes(server, await server.register_namespace(NAMESPACE_URI), signals)
    await nodes.create_nodes()
    try:
        await server.start()
    except OSError as error:
        raise BlemishError(f"OPC UA cannot listen on {host}:{port}: pass another `opcua` address.") from error
    publisher = asyncio.create_task(nodes.publish_periodically())
    try:
        yield
    finally:
        publisher.cancel()
        await server.stop()


def _create_variant(value: int, value_type: ua.VariantType) -> ua.Variant:
    return ua.Variant(bool(value) if value_type == ua.VariantType.Boolean else int(value), value_type)


@lru_cache
def _warn_once(certificate: x509.Certificate, cause: str) -> None:
    subject, fingerprint = certificate.subject.rfc4514_string(), certificate.fingerprint(SHA256()).hex()
    logger.warning("OPC UA refused the certificate %r (SHA-256 %s): %s.", subject, fingerprint, cause)
