import logging
import socket
import stat
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest
from asyncua import ua
from asyncua.crypto import security_policies
from asyncua.sync import Client
from cryptography.hazmat.primitives.serialization import Encoding
from support import generate_surfaces, run_cli

import blemish
from blemish.serving.monitoring.alarms import Alarms
from blemish.serving.plc import certificates
from blemish.serving.plc.certificates import CERTIFICATE_NAME, KEY_NAME, ensure_identity
from blemish.serving.plc.handshake import Handshake
from blemish.serving.plc.opcua import INPUT_NODES, OUTPUT_NODES, run_opcua_server
from blemish.serving.plc.signals import PlcInputs, PlcOutputs, PlcSignals
from tests.harness.gentl_emulator import SERIAL_NUMBER, install_emulator
from tests.harness.processes import find_free_port, read_log, run_process, wait_until

INPUT_TYPES = dict(INPUT_NODES.values())
OUTPUT_NAMES = [name for name, _ in OUTPUT_NODES.values()]


@pytest.fixture(scope="module")
def identities(tmp_path_factory):
    """A directory with one subdirectory, of a certificate and a key, for each party."""
    root = tmp_path_factory.mktemp("certificates")
    for name in ("server", "plc", "unlisted"):
        ensure_identity(root / name, "127.0.0.1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(certificates, "VALIDITY_DAYS", 1e-6)
        ensure_identity(root / "expired", "127.0.0.1")
    return root


@pytest.fixture(scope="module")
def server(identities):
    """A server without a station."""
    port, alarms = find_free_port(), Alarms()
    handshake = Handshake(60, alarms, is_polling=False)
    clients = [identities / name / CERTIFICATE_NAME for name in ("plc", "expired")]
    with run_opcua_server(f"127.0.0.1:{port}", clients, identities / "server", PlcSignals(handshake, alarms)):
        yield SimpleNamespace(port=port, alarms=alarms, handshake=handshake)


@contextmanager
def connect_client(port, identity=None, policy="Basic256Sha256", mode="SignAndEncrypt", timeout=60):
    client = Client(f"opc.tcp://127.0.0.1:{port}", timeout=timeout)
    try:
        if identity:
            client.application_uri = ensure_identity(identity, "127.0.0.1").application_uri
            client.set_security(
                getattr(security_policies, f"SecurityPolicy{policy}"),
                identity / CERTIFICATE_NAME,
                identity / KEY_NAME,
                server_certificate=identity.with_name("server") / CERTIFICATE_NAME,
                mode=ua.MessageSecurityMode[mode],
            )
        client.connect()
        yield client
    finally:
        client.disconnect()


def get_nodes(client, names):
    return [client.get_node(ua.NodeId.from_string(f"ns=2;s={name}")) for name in names]


def read_outputs(client):
    return dict(zip(OUTPUT_NAMES, client.read_values(get_nodes(client, OUTPUT_NAMES)), strict=True))


def write_inputs(client, **values):
    """Write `values` in one request."""
    writes = [
        ua.WriteValue(
            node.nodeid, ua.AttributeIds.Value, Value=ua.DataValue(ua.Variant(value, INPUT_TYPES[name]))
        )
        for node, (name, value) in zip(get_nodes(client, values), values.items(), strict=True)
    ]
    for status in client.tloop.post(client.aio_obj.uaclient.write(ua.WriteParameters(writes))):
        status.check()


def run_cycle(client, part_id, recipe=0, capture_image=lambda: None):
    """Run one handshake, and return the outputs OK, Code and ResultRecipe."""
    wait_until(lambda: read_outputs(client)["Ready"])
    for _ in range(2):  # a PLC writes in every scan cycle
        write_inputs(client, Trigger=True, Acknowledge=False, PartId=part_id, Recipe=recipe)
    wait_until(lambda: (outputs := read_outputs(client))["Busy"] or outputs["Done"])
    capture_image()
    outputs = wait_until(lambda: (outputs := read_outputs(client))["Done"] and outputs)
    write_inputs(client, Trigger=False, Acknowledge=True)
    assert not any(read_outputs(client)[name] for name in ("Done", "OK", "Code", "Busy"))
    assert outputs["ResultPartId"] == part_id
    return outputs["OK"], outputs["Code"], outputs["ResultRecipe"]


def test_each_trigger_gets_the_result_of_its_recipe(model_file, identities, encode_image, log):
    port = find_free_port()
    options = [
        *("--port", 0, "--log", log, "--opcua", f"127.0.0.1:{port}", "--opcua-timeout", 6),
        *("--opcua-client", identities / "plc" / CERTIFICATE_NAME, "--opcua-identity", identities / "server"),
    ]
    with (
        run_process("serve", model_file, model_file.copy(log.with_name("base.blemish")), *options) as process,
        connect_client(port, identities / "plc") as client,
    ):

        def post_image(label):
            return lambda: httpx.post(
                f"{process.url}inspect", content=encode_image(label), params={"recipe": "base"}, timeout=60
            )

        assert run_cycle(client, 70_000, 2, post_image("good")) == (True, 1, 2)
        assert run_cycle(client, 2, 2, post_image("crack")) == (False, 2, 2)
        assert run_cycle(client, 3, recipe=9)[:2] == (False, 4)
        assert run_cycle(client, 4, recipe=1)[:2] == (False, 5)
        wait_until(lambda: len(read_log(log)) == 4)
    assert [record["part_id"] for record in read_log(log)] == ["70000", "2", "3", "4"]


def test_trigger_exposes_one_frame_of_a_gentl_camera(start_station, identities, log, monkeypatch):
    emulator, port = install_emulator(monkeypatch), find_free_port()
    producer = log.with_name("emulator.cti")
    producer.touch()
    start_station(
        blemish.watch,
        f"gentl://{SERIAL_NUMBER}?producer={producer}&trigger=software&PixelFormat=RGB8",
        log=log,
        opcua=f"127.0.0.1:{port}",
        opcua_clients=[identities / "plc" / CERTIFICATE_NAME],
        opcua_identity=identities / "server",
        opcua_timeout=30,
    )
    good, rust = generate_surfaces("good", 2, 5), generate_surfaces("rust", 1, 5)
    emulator.scenes += [good[0], rust[0], (good[1], "incomplete")]
    with connect_client(port, identities / "plc") as client:
        assert [run_cycle(client, part_id)[:2] for part_id in (1, 2, 3)] == [
            (True, 1),
            (False, 2),
            (False, 4),
        ]
    assert [record["part_id"] for record in read_log(log)] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opcua": "127.0.0.1"}, "requires `opcua_clients`"),
        ({"opcua": "127.0.0.1:x"}, "`opcua` must be an address"),
        ({"opcua": "127.0.0.1", "opcua_clients": [__file__]}, "not an X.509 certificate"),
        ({"opcua": "127.0.0.1", "modbus": "127.0.0.1"}, "not both"),
        ({"opcua_clients": ["plc.der"]}, "require `opcua`"),
    ],
)
def test_invalid_options_are_refused(model_file, options, message):
    with pytest.raises(blemish.BlemishError, match=message):
        blemish.serve(model_file, port=0, **options)


def test_missing_extra_is_named(model_file):
    before = "import sys; sys.modules['asyncua'] = None"
    process = run_cli("serve", model_file, "--port", 0, "--opcua", "127.0.0.1", before=before)
    assert process.returncode == 2
    assert "needs the 'opcua' extra" in process.stderr


def test_nodes_cover_all_signals():
    assert set(INPUT_NODES) == set(PlcInputs._fields)
    assert set(OUTPUT_NODES) == set(PlcOutputs._fields)


@pytest.mark.parametrize("policy", ["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"])
def test_listed_client_connects_with_each_policy(server, identities, policy):
    with connect_client(server.port, identities / "plc", policy) as client:
        assert client.get_namespace_index("urn:blemish:station") == 2
        assert {item.SecurityMode.name for item in client.get_endpoints()} == {"SignAndEncrypt"}
        assert client.nodes.objects.get_child_from_string("2:Station/2:Fault").read_value() is False


@pytest.mark.parametrize(
    ("name", "warning"), [("unlisted", "not in `opcua_clients`"), ("expired", "valid from")]
)
def test_untrusted_certificate_is_refused(server, identities, caplog, monkeypatch, name, warning):
    monkeypatch.setattr(logging.getLogger("blemish"), "propagate", True)
    with pytest.raises(ua.uaerrors.BadUserAccessDenied), connect_client(server.port, identities / name):
        pass
    assert warning in caplog.text


def test_session_without_encryption_is_refused(server, identities):
    with pytest.raises(ua.UaError), connect_client(server.port):
        pass
    # The server does not answer a request for a signed channel without encryption.
    with pytest.raises(TimeoutError), connect_client(server.port, identities / "plc", mode="Sign", timeout=2):
        pass


def test_outputs_and_wrong_types_cannot_be_written(server, identities):
    with connect_client(server.port, identities / "plc") as client:
        ok, part_id = get_nodes(client, ["OK", "PartId"])
        with pytest.raises(ua.UaStatusCodeError, match=r"BadNotWritable|BadUserAccessDenied"):
            ok.write_value(True)
        for value in (ua.Variant("7", ua.VariantType.String), ua.Variant([7], ua.VariantType.UInt32)):
            with pytest.raises(ua.uaerrors.BadTypeMismatch):
                part_id.write_attribute(ua.AttributeIds.Value, ua.DataValue(value))
        assert not ok.read_value()


def test_subscriber_sees_fault_and_failed_trigger(server, identities):
    values = {}
    handler = SimpleNamespace(
        datachange_notification=lambda node, value, _: values.update({node.nodeid.Identifier: value})
    )
    with connect_client(server.port, identities / "plc") as client:
        client.create_subscription(10, handler).subscribe_data_change_many(get_nodes(client, OUTPUT_NAMES))
        wait_until(lambda: values.get("Ready"))
        server.alarms.set_alarm("source", "disconnected")
        wait_until(lambda: values.get("Fault") and not values["Ready"])
        write_inputs(client, Trigger=True, PartId=2**32 - 1)
        wait_until(
            lambda: values["Done"] and values["Code"] and values["ResultPartId"] and values["Heartbeat"]
        )
        assert (values["OK"], values["Code"], values["ResultPartId"]) == (False, 4, 2**32 - 1)
        server.alarms.set_alarm("source", None)


def test_identity_is_stable_and_key_is_private(identities, tmp_path):
    certificate = ensure_identity(identities / "server", "127.0.0.1").certificate
    assert ensure_identity(identities / "server", "127.0.0.2").certificate == certificate
    assert stat.S_IMODE((identities / "server" / KEY_NAME).stat().st_mode) == 0o600
    (tmp_path / CERTIFICATE_NAME).write_bytes(certificate.public_bytes(Encoding.PEM))
    with pytest.raises(blemish.BlemishError, match=r"private key .* cannot be read"):
        ensure_identity(tmp_path, "127.0.0.1")
    (identities / "plc" / KEY_NAME).copy(tmp_path / KEY_NAME)
    with pytest.raises(blemish.BlemishError, match="is not the key of"):
        ensure_identity(tmp_path, "127.0.0.1")


def test_occupied_port_is_refused(identities):
    signals = PlcSignals(Handshake(1, Alarms(), is_polling=False), Alarms())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        with (
            pytest.raises(blemish.BlemishError, match="cannot listen"),
            run_opcua_server(
                address, [identities / "plc" / CERTIFICATE_NAME], identities / "server", signals
            ),
        ):
            pass
