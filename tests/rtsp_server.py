"""A loopback RTSP camera that streams H.264 from the ffmpeg program and can drop RTP packets."""

import re
import socket
import struct
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np

FRAME_RATE = 20
MAX_PAYLOAD_BYTES = 300
SDP = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
    "a=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\na=control:video\r\n"
)


def encode_h264(frames, key_frame_interval, quality="-crf 28"):
    """Return the NAL units of each greyscale frame."""
    height, width = frames[0].shape
    command = (
        f"ffmpeg -v error -f rawvideo -pix_fmt gray -s {width}x{height} -r {FRAME_RATE} -i - "
        f"-pix_fmt yuv420p -c:v libx264 -preset veryfast -tune zerolatency -threads 1 {quality} "
        f"-x264-params keyint={key_frame_interval}:scenecut=0:aud=1 -f h264 -"
    )
    stream = subprocess.run(
        command.split(), input=np.stack(frames).tobytes(), capture_output=True, check=True
    )
    access_units = []
    for unit in re.split(rb"\x00?\x00\x00\x01", stream.stdout)[1:]:
        if unit[0] & 0x1F == 9:  # access unit delimiter
            access_units.append([])
        else:
            access_units[-1].append(unit)
    return access_units


def packetize_nal_unit(unit):
    """Return the RTP payloads of a NAL unit: itself, or FU-A fragments (RFC 6184)."""
    if len(unit) <= MAX_PAYLOAD_BYTES:
        return [unit]
    offsets = range(1, len(unit), MAX_PAYLOAD_BYTES)
    return [
        bytes([unit[0] & 0xE0 | 28, (offset == 1) << 7 | (offset == offsets[-1]) << 6 | unit[0] & 0x1F])
        + unit[offset : offset + MAX_PAYLOAD_BYTES]
        for offset in offsets
    ]


class RtspServer:
    """Serves one session in real time. `dropped_packet` is (frame index, packet index within the frame)."""

    def __init__(self, access_units, transport="tcp", dropped_packet=None, skipped_frame=None):
        self.access_units = access_units
        self.transport = transport
        self.dropped_packet = dropped_packet
        self.skipped_frame = skipped_frame  # dropped before packetization, so without a sequence gap
        self.send_times = []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"rtsp://127.0.0.1:{self.listener.getsockname()[1]}/stream"

    def serve_session(self):
        with suppress(OSError), self.listener.accept()[0] as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            udp_port = self.negotiate_session(client)
            with socket.socket(type=socket.SOCK_DGRAM) as udp:
                for packet in self.generate_packets():
                    if udp_port:
                        udp.sendto(packet, ("127.0.0.1", udp_port))
                    else:
                        client.sendall(b"$\0" + len(packet).to_bytes(2) + packet)
            client.shutdown(socket.SHUT_WR)
            client.recv(4096)

    def negotiate_session(self, client):
        udp_port = None
        while request := client.recv(4096).decode():
            status, headers, body = "200 OK", "Session: 1\r\n", ""
            if request.startswith("DESCRIBE"):
                headers, body = f"Content-Base: {self.url}/\r\nContent-Type: application/sdp\r\n", SDP
            elif request.startswith("SETUP"):
                transport = re.search(r"Transport: (.*)\r", request)[1]
                if ("TCP" in transport) != (self.transport == "tcp"):
                    status, headers = "461 Unsupported Transport", ""
                else:
                    headers += f"Transport: {transport}\r\n"
                    if self.transport == "udp":
                        udp_port = int(re.search(r"client_port=(\d+)", transport)[1])
            headers += f"CSeq: {re.search(r'CSeq: (\d+)', request)[1]}\r\nContent-Length: {len(body)}\r\n"
            client.sendall(f"RTSP/1.0 {status}\r\n{headers}\r\n{body}".encode())
            if request.startswith("PLAY"):
                break
        return udp_port

    def generate_packets(self):
        sequence_number = 2**16 - 30  # wraps around during the stream
        start_time = time.monotonic()
        for frame_index, units in enumerate(self.access_units):
            time.sleep(max(start_time + frame_index / FRAME_RATE - time.monotonic(), 0))
            self.send_times.append(time.monotonic())
            if frame_index == self.skipped_frame:
                continue
            payloads = [payload for unit in units for payload in packetize_nal_unit(unit)]
            timestamp = 1000 + frame_index * 90000 // FRAME_RATE
            for packet_index, payload in enumerate(payloads):
                sequence_number = (sequence_number + 1) % 2**16
                marker = (packet_index == len(payloads) - 1) << 7
                if (frame_index, packet_index) != self.dropped_packet:
                    yield struct.pack(">BBHII", 0x80, marker | 96, sequence_number, timestamp, 7) + payload


@contextmanager
def serve_rtsp(access_units, **options):
    server = RtspServer(access_units, **options)
    with server.listener:
        threading.Thread(target=server.serve_session, daemon=True).start()
        yield server
