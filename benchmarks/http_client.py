"""A minimal HTTP load generator, since it shares the cores with the server."""

import asyncio
import re
import time
from collections.abc import Sequence
from urllib.parse import urlsplit

import numpy as np


def post_all(
    url: str,
    images: Sequence[bytes],
    count: int,
    clients: int = 8,
    query: str = "",
    boundary: str | None = None,
) -> np.ndarray:
    """Post `count` images over `clients` connections, and return each latency in seconds.

    With `boundary`, each of `images` is an encoded multipart form.
    """
    port = urlsplit(url).port
    numbers = iter(range(count))
    latencies = []
    path = f"/inspect?{query}" if query else "/inspect"
    content_type = f"Content-Type: multipart/form-data; boundary={boundary}\r\n" if boundary else ""
    request_header = (
        f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{content_type}Content-Length: %d\r\n\r\n".encode()
    )

    async def run_client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            image = images[number % len(images)]
            start = time.perf_counter()
            writer.write(request_header % len(image) + image)
            response_header = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 120)
            content_length = re.search(rb"content-length: (\d+)", response_header)
            assert content_length is not None, response_header
            body = await reader.readexactly(int(content_length[1]))
            assert response_header.startswith(b"HTTP/1.1 200"), response_header + body
            latencies.append(time.perf_counter() - start)
        writer.close()

    async def run_clients() -> None:
        await asyncio.gather(*(run_client() for _ in range(clients)))

    asyncio.run(run_clients())
    return np.array(latencies)
