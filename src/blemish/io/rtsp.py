"""Detects RTP packet loss in an RTSP session.

FFmpeg conceals lost data, and OpenCV does not expose its error flags. RTP sequence numbers show every loss
for every codec, so the session is relayed through a loopback socket that reads them.
"""

import math
import re
import select
import socket
import struct
import threading
import time
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

DEFAULT_PORT = 554
LOOPBACK = "127.0.0.1"
BUFFER_BYTES = 2**16
UDP_BUFFER_BYTES = 2**22  # holds the burst of a key frame
POLL_SECONDS = 0.1
RTP_HEADER = struct.Struct(">BBHII")  # version and flags, payload type, sequence number, timestamp, SSRC
RTCP_PACKET_TYPES = range(192, 224)  # RFC 5761, section 4
CLIENT_PORT = re.compile(rb"client_port=(\d+)(-\d+)?")
CONTENT_LENGTH = re.compile(rb"^content-length:\s*(\d+)", re.IGNORECASE | re.MULTILINE)


class RtspRelay:
    """Relay one RTSP session, over TCP or UDP, and record when a packet was last lost.

    Parameters
    ----------
    url : str
        The camera's ``rtsp://`` address.
    timeout : float
        Seconds to wait for the camera to connect, and for either peer to accept data.

    Attributes
    ----------
    url : str
        The address for the decoder. It accepts one connection.
    last_loss_time : float
        `time.monotonic` of the latest sequence gap. It is set before the packet after the gap is forwarded.
    """

    def __init__(self, url: str, timeout: float) -> None:
        address = urlsplit(url)
        self._timeout = timeout
        self._camera = socket.create_connection((address.hostname, address.port or DEFAULT_PORT), timeout)
        self._listener = socket.create_server((LOOPBACK, 0))
        credentials, separator, _ = address.netloc.rpartition("@")
        port = self._listener.getsockname()[1]
        self.url = address._replace(netloc=f"{credentials}{separator}{LOOPBACK}:{port}").geturl()
        self.last_loss_time = -math.inf
        self._sequence_numbers: dict[int, int] = {}  # by SSRC
        self._udp_ports: dict[socket.socket, int] = {}  # the decoder's port for each receiving socket
        self._unparsed = bytearray()
        self._closed = threading.Event()
        threading.Thread(target=self._run_session, name="rtsp-relay", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run_session(self) -> None:
        # After a socket error the decoder sees the connection close, and reports the end of the stream.
        with suppress(OSError), self._camera, ExitStack() as sockets:
            with self._listener:
                self._listener.settimeout(self._timeout)
                decoder = sockets.enter_context(self._listener.accept()[0])
            decoder.settimeout(self._timeout)
            decoder.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            udp_sender = sockets.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            camera_host = self._camera.getpeername()[0]
            while True:
                readable = select.select([decoder, self._camera, *self._udp_ports], [], [], POLL_SECONDS)[0]
                # Pending requests are forwarded first, so that the camera receives TEARDOWN.
                if self._closed.is_set() and decoder not in readable:
                    return
                for source in readable:
                    if source in self._udp_ports:
                        packet, sender = source.recvfrom(BUFFER_BYTES)
                        if sender[0] == camera_host:
                            self._check_sequence(packet)
                            udp_sender.sendto(packet, (LOOPBACK, self._udp_ports[source]))
                    elif not (data := source.recv(BUFFER_BYTES)):
                        return
                    elif source is decoder:
                        self._camera.sendall(self._redirect_udp(data, sockets))
                    else:
                        self._scan_interleaved(data)
                        decoder.sendall(data)

    def _redirect_udp(self, request: bytes, sockets: ExitStack) -> bytes:
        """Replace `client_port` in a SETUP request with a port of the relay."""
        match = CLIENT_PORT.search(request)
        if match is None:
            return request
        while True:
            receiver = sockets.enter_context(socket.socket(self._camera.family, socket.SOCK_DGRAM))
            receiver.bind((self._camera.getsockname()[0], 0))
            port = receiver.getsockname()[1]
            if port % 2 == 0:  # RFC 3550, section 11
                break
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, UDP_BUFFER_BYTES)
        self._udp_ports[receiver] = int(match[1])
        return CLIENT_PORT.sub(b"client_port=%d-%d" % (port, port + 1), request)

    def _scan_interleaved(self, data: bytes) -> None:
        """Split the camera's TCP stream into RTSP messages and `$` packets (RFC 2326, section 10.12)."""
        buffer = self._unparsed
        buffer += data
        while len(buffer) >= 4:
            is_packet = buffer.startswith(b"$")
            if is_packet:
                length = 4 + int.from_bytes(buffer[2:4])
            elif (header_end := buffer.find(b"\r\n\r\n")) >= 0:
                match = CONTENT_LENGTH.search(buffer[:header_end])
                length = header_end + 4 + (int(match[1]) if match else 0)
            else:
                length = len(buffer) + 1
            if length > 2 * BUFFER_BYTES:
                raise ConnectionError("the RTSP stream has lost its framing")
            if length > len(buffer):
                return
            if is_packet:
                self._check_sequence(bytes(buffer[4:length]))
            del buffer[:length]

    def _check_sequence(self, packet: bytes) -> None:
        if len(packet) < RTP_HEADER.size or packet[1] in RTCP_PACKET_TYPES:
            return
        _, _, sequence_number, _, ssrc = RTP_HEADER.unpack_from(packet)
        previous = self._sequence_numbers.get(ssrc)
        if previous is not None and (sequence_number - previous) % 2**16 != 1:
            self.last_loss_time = time.monotonic()
        self._sequence_numbers[ssrc] = sequence_number
