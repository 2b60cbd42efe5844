"""Writes a rendered walk as each app would save it. Conventions are spelled out here, not borrowed from the readers."""

import json
import zlib
from fractions import Fraction

import av
import lz4.block
import lzfse
import numpy as np
import OpenEXR
from PIL import Image
from scipy.spatial.transform import Rotation

GL = np.diag([1.0, -1, -1, 1])
Z_UP = np.array([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path, quality=95)
    else:
        path.write_bytes(
            content
            if isinstance(content, bytes)
            else (content if isinstance(content, str) else json.dumps(content)).encode()
        )


def mm(frame):
    return np.rint(frame.depth * 1000).astype(np.uint16)


def quaternion(pose):
    return Rotation.from_matrix(pose[:3, :3]).as_quat().tolist()


def pinhole_values(frame):
    return frame.intrinsics.flat[[0, 4, 2, 5]].tolist()


def write_video(path, images, stamps, codec="libx264", keyframes=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        options = {"crf": "14", "g": "4", "preset": "veryfast", "x265-params": "log-level=none"}
        stream = container.add_stream(codec, 60, options)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        for number, (image, stamp) in enumerate(zip(images, stamps, strict=True)):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = stamp, Fraction(1, 60)
            if number in keyframes:
                frame.pict_type = av.video.frame.PictureType.I
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def stray(folder, frames, columns=15, dropped=(), first_stamp=-1, codec="libx264"):
    header = "timestamp, frame, x, y, z, qx, qy, qz, qw, fx, fy, cx, cy, distortion_center_x, distortion_center_y"
    rows = [header.split(", ")]
    for n, frame in enumerate(frames):
        rows.append(
            [frame.timestamp, f"{n:06}", *frame.pose[:3, 3], *quaternion(frame.pose), *pinhole_values(frame), "", ""]
        )
        save(folder / f"depth/{n:06}.png", mm(frame))
        save(folder / f"confidence/{n:06}.png", frame.confidence)
    kept = slice(2, 9) if columns == 7 else slice(columns)
    save(folder / "odometry.csv", "".join(", ".join(map(str, row[kept])) + "\n" for row in rows))
    save(folder / "camera_matrix.csv", "\n".join(", ".join(map(str, row)) for row in frames[-1].intrinsics))
    numbers = [n for n in range(len(frames)) if n not in dropped]
    write_video(folder / "rgb.mp4", [frames[n].image for n in numbers], [12 * n + first_stamp for n in numbers], codec)


def record3d(folder, frames, exr=False, world=None):
    poses = [(np.eye(4) if world is None else world) @ frame.pose @ GL for frame in frames]
    metadata = {
        "w": frames[0].image.shape[1],
        "h": frames[0].image.shape[0],
        "fps": 5,
        "K": frames[0].intrinsics.T.ravel().tolist(),
        "perFrameIntrinsicCoeffs": [pinhole_values(frame) for frame in frames],
        "poses": [quaternion(pose) + pose[:3, 3].tolist() for pose in poses],
    }
    save(folder / ("metadata.json" if exr else "metadata"), metadata)
    for n, frame in enumerate(frames):
        save(folder / ("rgb" if exr else "rgbd") / f"{n}.jpg", frame.image)
        if exr:
            (folder / "depth").mkdir(exist_ok=True)
            OpenEXR.File({}, {"R": frame.depth}).write(str(folder / f"depth/{n}.exr"))
        else:
            save(folder / f"rgbd/{n}.depth", lzfse.compress(frame.depth.tobytes()))
            save(folder / f"rgbd/{n}.conf", lzfse.compress(frame.confidence.tobytes()))


def polycam(folder, frames, corrected=0):
    for n, frame in enumerate(frames):
        name, keyframes = round(frame.timestamp * 1e6), folder / "keyframes"
        camera = dict(zip(("fx", "fy", "cx", "cy"), pinhole_values(frame), strict=True))
        camera |= dict(zip(("height", "width"), frame.image.shape[:2], strict=True))
        camera |= {f"t_{i}{j}": (frame.pose @ GL)[i, j] for i in range(3) for j in range(4)}
        save(keyframes / f"cameras/{name}.json", camera)
        if n < corrected:
            moved = {"t_03": camera["t_03"] + 1, "fx": camera["fx"] + 2}
            save(keyframes / f"corrected_cameras/{name}.json", camera | moved)
            save(keyframes / f"corrected_images/{name}.jpg", 255 - frame.image)
        save(keyframes / f"images/{name}.jpg", frame.image)
        save(keyframes / f"depth/{name}.png", mm(frame))
        save(keyframes / f"confidence/{name}.png", np.array([0, 127, 255], np.uint8)[frame.confidence])


def scanner_app(folder, frames, photos=None):
    for n, frame in enumerate(frames):
        camera = {
            "cameraPoseARFrame": (frame.pose @ GL).ravel().tolist(),
            "intrinsics": frame.intrinsics.ravel().tolist(),
        }
        save(folder / f"frame_{n:05}.json", camera | {"time": frame.timestamp, "gpsLatitude": 48.858371})
        save(folder / f"depth_{n:05}.png", mm(frame))
        save(folder / f"conf_{n:05}.png", frame.confidence)
        if photos is None or n in photos:
            exif = Image.Exif()
            exif[0x010F] = "secret maker"
            Image.fromarray(frame.image).save(folder / f"frame_{n:05}.jpg", quality=95, exif=exif)


def arkitscenes(folder, frames):
    lines = []
    for frame in frames:
        name, (height, width) = f"41069021_{frame.timestamp:.3f}", frame.image.shape[:2]
        save(folder / f"vga_wide/{name}.png", frame.image)
        save(folder / f"lowres_depth/{name}.png", mm(frame))
        save(folder / f"confidence/{name}.png", frame.confidence)
        off_by_one = f"41069021_{frame.timestamp + 0.001:.3f}"
        save(
            folder / f"vga_wide_intrinsics/{off_by_one}.pincam",
            " ".join(map(str, [width, height, *pinhole_values(frame)])),
        )
        to_camera = np.linalg.inv(Z_UP @ frame.pose)
        lines.append(
            " ".join(
                map(str, [frame.timestamp, *Rotation.from_matrix(to_camera[:3, :3]).as_rotvec(), *to_camera[:3, 3]])
            )
        )
    save(folder / "lowres_wide.traj", "\n".join(lines))


def deflate(data):
    return zlib.compress(data, 1, -15)


def scannetpp(folder, frames, encoding="lz4"):
    folder = folder / "iphone"
    scaled = np.diag([1.002, 1.002, 1.002, 1])
    entries = {
        f"frame_{n:06}": {
            "intrinsic": f.intrinsics.tolist(),
            "pose": np.eye(4).tolist(),
            "aligned_pose": (Z_UP @ f.pose @ scaled).tolist(),
            "timestamp": f.timestamp,
        }
        for n, f in enumerate(frames)
    }
    save(folder / "pose_intrinsic_imu.json", entries)
    write_video(folder / "rgb.mkv", [frame.image for frame in [*frames, frames[0]]], range(len(frames) + 1))
    packed = [
        lz4.block.compress(mm(f).tobytes(), store_size=False) if encoding == "lz4" else deflate(f.depth.tobytes())
        for f in frames
    ]
    records = b"".join(len(data).to_bytes(4, "little") + data for data in packed)
    save(
        folder / "depth.bin", deflate(b"".join(f.depth.tobytes() for f in frames)) if encoding == "stream" else records
    )


def nerfstudio(folder, frames):
    entries = []
    for n, frame in enumerate(frames):
        save(folder / f"images/frame_{n}.png", frame.image)
        save(folder / f"depths/{n}.png", mm(frame))
        entry = dict(zip(("fl_x", "fl_y", "cx", "cy"), pinhole_values(frame), strict=True))
        paths = {"file_path": f"./images/frame_{n}", "depth_file_path": f"depths\\{n}.png"}
        entries.append(entry | paths | {"transform_matrix": (Z_UP @ frame.pose @ GL).tolist()})
    save(folder / "transforms.json", {"w": frame.image.shape[1], "h": frame.image.shape[0], "frames": entries[::-1]})


def demo_app(folder, frames):
    for n, frame in enumerate(frames):
        shot = folder / f"captures/20261006_0802{n:02}_000"
        save(shot / "rgb.jpg", frame.image)
        save(shot / "lidar_depth.bin", frame.depth.tobytes())
        save(
            shot / "meta.json",
            {"image": frame.image.shape[:2], "lidar": frame.depth.shape, "intrinsics": frame.intrinsics.tolist()},
        )


def plain(folder, frames, photo="Color/{}.JPG", depth="depth/{:04}.png", confidence="conf/{}.png"):
    cameras = []
    for n, frame in enumerate(frames):
        save(folder / photo.format(n), frame.image)
        save(folder / depth.format(n), mm(frame))
        save(folder / confidence.format(n), frame.confidence)
        name = (folder / photo.format(n)).stem
        cameras.append({"name": name, "intrinsics": frame.intrinsics.tolist(), "pose": frame.pose.tolist()})
    save(folder / "cameras.json", {"frames": cameras})
