"""A plain FastAPI wrapper around ResNet-18 on OpenVINO. Its argument is the path of the network."""

import socket
import sys
import threading
from pathlib import Path

import cv2
import numpy as np
import uvicorn
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool

from blemish.runtime.backend import ov
from blemish.web.hosting import create_app


def export_resnet(output_directory: Path) -> Path:
    import timm
    import torch

    from blemish.training.export import convert_to_openvino

    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    converted = convert_to_openvino(network, torch.zeros(1, 3, 224, 224))
    path = output_directory / "resnet-18.xml"
    ov.save_model(converted, path)
    return path


def create_inference_app(network_path: str) -> FastAPI:
    """One inference request per thread on throughput streams, as OpenVINO's guide advises for servers."""
    compiled = ov.Core().compile_model(network_path, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    app = create_app("ResNet-18")
    thread_state = threading.local()

    def classify_image(content: bytes) -> int:
        if not hasattr(thread_state, "request"):
            thread_state.request = compiled.create_infer_request()
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
        assert pixels is not None, "the request body is not an image"
        thread_state.request.start_async(
            cv2.dnn.blobFromImage(pixels, 1 / 58, (224, 224), (124, 116, 104), swapRB=True)
        )
        thread_state.request.wait()
        return int(thread_state.request.get_output_tensor().data.argmax())

    @app.post("/inspect")
    async def inspect_image(request: Request) -> dict[str, int]:
        return {"label": await run_in_threadpool(classify_image, await request.body())}

    return app


if __name__ == "__main__":
    app = create_inference_app(sys.argv[1])
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
