import cv2
import numpy as np
import pytest
from support import generate_surfaces, save_image

import blemish
from tests.harness.processes import read_log


@pytest.mark.parametrize(
    ("transform", "cause"),
    [(lambda image: image * 0.6, "darker"), (lambda image: cv2.GaussianBlur(image, (0, 0), 0.8), "blurred")],
)
def test_drift_turns_ok_into_review(start_station, encode_image, transform, cause):
    client = start_station(blemish.serve)
    good = encode_image("good")
    pixels = cv2.imdecode(np.frombuffer(good, np.uint8), cv2.IMREAD_COLOR)
    drifted = cv2.imencode(".png", transform(pixels).astype(np.uint8))[1].tobytes()

    def post_repeatedly(content, count):
        return [client.post("inspect", content=content).json() for _ in range(count)][-1]

    post_repeatedly(encode_image("rust"), 20)
    assert post_repeatedly(good, 20)["verdict"] == "ok"
    post_repeatedly(drifted, 3)
    assert post_repeatedly(good, 1)["verdict"] == "ok"
    post_repeatedly(drifted, 14)
    record = post_repeatedly(good, 1)
    assert record["verdict"] == "review"
    assert record["reason_code"] == "drift"
    assert cause in record["reason"] == client.get("health").json()["alarms"]["drift"]
    assert post_repeatedly(good, 20)["verdict"] == "ok"


def test_drift_alarm_survives_restart(model_file, directory, log):
    *dark_images, normal_image = generate_surfaces("good", 13, 5)
    for number, pixels in enumerate(dark_images):
        save_image((pixels * 0.58).astype("uint8"), directory / f"{number}.png")
    blemish.watch(model_file, directory, log=log, once=True)
    save_image(normal_image, directory / "12.png")
    blemish.watch(model_file, directory, log=log, once=True)
    assert read_log(log)[12]["reason"].startswith("drift")
