"""S's error on rendered rooms when the sensor is poor or unusual, beside nearest fill and bilinear enlargement.

python benchmarks/degraded.py
"""

import cv2
import numpy as np

from promptmoge import infer, load_model, nearest_fill
from promptmoge.core.camera import typical_phone
from promptmoge.simulation import scenes, sensor
from promptmoge.simulation.photo import photograph
from promptmoge.simulation.render import best_view

PHOTO, GRID, ROOMS = (720, 960), (96, 128), 12


def readings(rng: np.random.Generator, truth: np.ndarray) -> dict[str, sensor.Reading]:
    phone, beams = sensor.arkit(rng, truth, GRID), np.ones(GRID, bool)
    beams[6::12, 5::9] = False
    return {
        "phone": phone,
        "phone, no confidence": phone._replace(confidence=np.full(GRID, 2, np.uint8)),
        "phone, 10 % noise": sensor.add_noise(rng, phone, 0.1),
        "phone, 5 % kept": sensor.scatter(rng, phone, 0.05),
        "phone, 112 readings": phone.without(beams),
        "phone, farthest third cut": sensor.cut_range(phone, float(np.quantile(phone.depth, 2 / 3))),
        "clean, 8×6": sensor.clean(truth, (6, 8)),
        "clean, half the photo's size": sensor.clean(truth, (360, 480)),
    }


if __name__ == "__main__":
    model, errors = load_model(), dict[str, list[list[float]]]()
    for seed in range(ROOMS):
        rng = np.random.default_rng([seed, 505])
        view = best_view(rng, scenes.room(rng), typical_phone(PHOTO), PHOTO, tries=3)
        image = photograph(rng, view.image)
        for name, reading in readings(rng, view.depth).items():
            depths = (
                cv2.resize(nearest_fill(*reading)[0], PHOTO[::-1]),
                infer(model, image, *reading)["depth"].numpy(),
            )
            errors.setdefault(name, []).append([np.abs(depth / view.depth - 1).mean() for depth in depths])
    for name, rows in errors.items():
        before, after = np.mean(rows, 0)
        print(f"| {name} | {before:.2%} | {after:.2%} | {after / before:.2f} |")
