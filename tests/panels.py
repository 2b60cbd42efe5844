"""A textured scene with exact depth, for the tests of what a scan's photos prove."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from promptmoge import Frame
from promptmoge.geometry.camera import centred
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.poses import rigid

SIZE = (240, 320)
CAMERA = centred(260, SIZE)


def photographed(poses, contrast=1.0, bow=0.1):
    """A mottled panel at z = 1.2 before a mottled wall at z = 1.6; and each frame's true depth.

    By default the sensor bows by up to 4 %, which no one scale takes out.
    """
    noise = np.random.default_rng(0).normal(size=(600, 600)).astype(np.float32)
    texture = sum(sigma * cv2.GaussianBlur(noise, (0, 0), sigma) for sigma in (2, 5))
    texture = (128 + contrast * 40 * texture / texture.std()).clip(0, 255)
    rays = DepthMap(np.ones(SIZE, np.float32), CAMERA, np.eye(4)).points()
    frames, truths = [], []
    for number, pose in enumerate(poses):
        directions = rays @ pose[:3, :3].T
        near, far = ((z - pose[2, 3]) / directions[..., 2] for z in (1.2, 1.6))
        on_panel = np.abs((pose[:3, 3] + near[..., None] * directions)[..., :2]).max(2) < 0.3
        truth = np.float32(np.where(on_panel, near, far))
        places = np.float32(300 + 170 * (pose[:3, 3] + truth[..., None] * directions)[..., :2])
        grey = cv2.remap(texture, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        grey = np.where(on_panel, 0.7 * grey, grey)
        sensor = cv2.resize(truth * (1 + bow * rays[..., 0] ** 2), (64, 48), interpolation=cv2.INTER_AREA)
        image, confidence = np.uint8(np.dstack([grey] * 3)), np.full(sensor.shape, 2, np.uint8)
        frames.append(Frame(str(number), image, sensor, confidence, CAMERA, timestamp=number, pose=pose))
        truths.append(truth)
    return frames, truths


def sideways(count=7, step=0.1):
    places = step * (np.arange(count) - count // 2)
    return [rigid(Rotation.from_euler("y", -0.4 * x), (x, 0.2 * x * x, 0)) for x in places]
