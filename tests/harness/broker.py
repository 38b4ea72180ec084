"""A Mosquitto broker on loopback, with a subscriber whose session survives a broker restart."""

import json
import os
import shutil
import socket
import subprocess

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.harness.processes import find_free_port, wait_until

MOSQUITTO = shutil.which("mosquitto", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
TOPIC = "line/1"


class Broker:
    """`messages` holds the received payloads by subtopic. `extra_config` extends mosquitto.conf."""

    def __init__(self, directory, extra_config=""):
        self.port = find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}/{TOPIC}"
        self.messages = {"results": [], "status": []}
        self._config_path = directory / "mosquitto.conf"
        self._config_path.write_text(
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\nuser root\nlog_dest none\n"
            f"max_queued_messages 0\npersistence true\npersistence_location {directory}/\n{extra_config}\n"
        )

    def __enter__(self):
        self.start()
        subscriptions = []
        self._client = Client(CallbackAPIVersion.VERSION2, "listener", clean_session=False)
        self._client.on_message = self._store_message
        self._client.on_subscribe = lambda *_: subscriptions.append(True)
        self._client.reconnect_delay_set(1, 1)
        self._client.connect("127.0.0.1", self.port)
        self._client.subscribe(f"{TOPIC}/#", qos=1)
        self._client.loop_start()
        wait_until(lambda: subscriptions)
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()
        self.stop()

    def start(self):
        self.process = subprocess.Popen([MOSQUITTO, "-c", self._config_path], stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def _store_message(self, _client, _data, message):
        self.messages[message.topic.removeprefix(f"{TOPIC}/")].append(json.loads(message.payload))

    def _is_listening(self):
        with socket.socket() as connection:
            return not connection.connect_ex(("127.0.0.1", self.port))
