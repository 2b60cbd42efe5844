"""`open_capture` on a rendered walk in every app's format, as users really hand it over, and on real scans."""

import json
import shutil
import zipfile
from dataclasses import replace
from functools import partial

import apps
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from promptmoge import ARKITSCENES_TABLE, InputError, infer_frame, load_model, open_capture
from promptmoge.geometry.depth_map import DepthMap
from promptmoge.geometry.orientation import Orientation
from promptmoge.geometry.poses import pick_keyframes, pose_at, rigid
from promptmoge.io.captures.text import read_columns
from promptmoge.reconstruction.consistency import differences

Y, Z = np.eye(4), apps.Z_UP
# The writer, the app's name, its world (None if it has no poses), and whether it saves confidence.
FORMATS = {
    "stray": (apps.stray, "Stray Scanner", Y, True),
    "stray hevc": (partial(apps.stray, codec="libx265"), "Stray Scanner", Y, True),
    "r3d": (apps.record3d, "Record3D", Y, True),
    "record3d exr": (partial(apps.record3d, exr=True), "Record3D", Y, False),
    "polycam": (apps.polycam, "Polycam", Y, True),
    "scanner app": (apps.scanner_app, "3D Scanner App", Y, True),
    "arkitscenes": (apps.arkitscenes, "ARKitScenes", Z, True),
    "scannet lz4": (apps.scannetpp, "ScanNet++", Z, False),
    "scannet deflate": (partial(apps.scannetpp, encoding="deflate"), "ScanNet++", Z, False),
    "scannet stream": (partial(apps.scannetpp, encoding="stream"), "ScanNet++", Z, False),
    "nerfstudio": (apps.nerfstudio, "nerfstudio", Z, False),
    "demo app": (apps.demo_app, "PromptMoGe demo", None, False),
    "plain": (apps.plain, "plain folder", Y, True),
    "plain flat": (
        partial(apps.plain, photo="IMG_{}.png", depth="IMG_{}_depth.png", confidence="IMG_{}_depth_confidence.png"),
        "plain folder",
        Y,
        True,
    ),
}


def assert_same(read, written, world=Y, with_confidence=True):
    assert np.abs(read.image.astype(int) - written.image).mean() < 5
    np.testing.assert_allclose(read.depth, written.depth, atol=5.1e-4)
    np.testing.assert_array_equal(read.confidence, written.confidence if with_confidence else 2)
    np.testing.assert_allclose(read.intrinsics, written.intrinsics, rtol=1e-6)
    assert read.pose is None if world is None else np.allclose(read.pose, world @ written.pose, atol=1e-6)


def zip_up(folder, archive, rename=str):
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for path in folder.rglob("*"):
            if path.is_file():
                file.writestr(rename(path.relative_to(folder).as_posix()), path.read_bytes())
                file.writestr(f"__MACOSX/{path.parent.relative_to(folder)}/._{path.name}", b"litter")
    return archive


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_as_a_folder_and_in_nested_zips(name, walk, tmp_path):
    write, app, world, with_confidence = FORMATS[name]
    write(tmp_path / "scan", walk)
    (tmp_path / "outer").mkdir()
    inner = zip_up(
        tmp_path / "scan", tmp_path / "outer/my scan.v2.zip", lambda p: f"a/B c/{p}".upper().replace("/", "\\")
    )
    for path in (tmp_path / "scan", inner, zip_up(tmp_path / "outer", tmp_path / "mail attachment")):
        capture = open_capture(path)
        assert (capture.app, len(capture)) == (app, 12)
        assert (capture.calibration is ARKITSCENES_TABLE) == (app == "ARKitScenes")
        for number in (0, 1, 2, 10, 5, -1, 0):
            assert_same(capture[number], walk[number], world, with_confidence)
    assert [frame.name for frame in capture[3:5]] == [capture[3].name, capture[4].name]


@pytest.mark.parametrize("name", FORMATS)
def test_any_damaged_file_gives_an_input_error_or_costs_only_its_frame(name, walk, tmp_path):
    FORMATS[name][0](tmp_path, walk[:3])
    for path in sorted(path for path in tmp_path.rglob("*") if path.is_file()):
        whole = path.read_bytes()
        for damaged in (whole[: len(whole) // 2], b"", b"[]"):
            path.write_bytes(damaged)
            try:
                capture = open_capture(tmp_path)
                for record in capture.photo_records:
                    capture.read(record)
            except InputError as error:
                assert str(tmp_path) in str(error)
        path.write_bytes(whole)


@pytest.mark.parametrize("columns", [7, 9])
def test_stray_older_odometry(walk, tmp_path, columns):
    apps.stray(tmp_path, walk, columns, first_stamp=0)
    assert_same(open_capture(tmp_path)[4], replace(walk[4], intrinsics=walk[-1].intrinsics))


@pytest.mark.parametrize("dropped", [(6,), (3, 11)])
def test_stray_streams_stay_in_step(walk, tmp_path, dropped):
    apps.stray(tmp_path, walk, dropped=dropped)
    (tmp_path / "depth/000002.png").unlink()
    capture = open_capture(tmp_path)
    assert [int(frame.name) for frame in capture] == [n for n in range(12) if n not in (2, *dropped)]
    assert [int(frame.name) for frame in capture.depth_only] == list(dropped)
    for frame in capture:
        assert_same(frame, walk[int(frame.name)])
    np.testing.assert_allclose(capture.depth_only[0].intrinsics[:2], 0.8 * walk[dropped[0]].intrinsics[:2])
    assert "skipped 1 frame with no depth" in capture.notes


def test_a_video_that_lost_an_unknown_end_is_refused(walk, tmp_path):
    apps.stray(tmp_path, walk, dropped=(0,), first_stamp=-12)
    with pytest.raises(InputError, match=r"rgb\.mp4: has 11 frames for 12 rows"):
        open_capture(tmp_path)


def test_a_playlist_is_not_opened_as_video(walk, tmp_path):
    apps.stray(tmp_path, walk[:2])
    (tmp_path / "rgb.mp4").rename(tmp_path / "other.mp4")
    (tmp_path / "rgb.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match="not MP4 or Matroska"):
        open_capture(tmp_path)


@given(
    st.sampled_from([",", ", ", ";", "\t", " "]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.permutations(["x", "y", "extra"]),
    st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=5),
    st.booleans(),
)
def test_tables_as_spreadsheets_save_them(tmp_path_factory, separator, line_end, names, values, dressed_up):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    rows = [[name.upper() if dressed_up else name for name in names]]
    rows += [[str({"x": value, "y": -value, "extra": "note"}[name]) for name in names] for value in values]
    lines = [separator.join(row) for row in rows]
    if separator == ";":
        lines = [line.replace(".", ",") for line in lines]
    if dressed_up:
        lines = ["\ufeffMy scan", "", lines[0], separator * 2, *lines[1:], ""]
    path.write_bytes(line_end.join(lines).encode())
    table = read_columns(path, "table", ("x", "y"), ("z",))
    assert list(table) == ["x", "y"] and table["x"].tolist() == values and (-table["y"]).tolist() == values


@pytest.mark.parametrize(("corrected", "with_photos"), [(0, True), (2, True), (3, False), (3, True)])
def test_polycam_never_mixes_the_raw_and_the_corrected_set(walk, tmp_path, corrected, with_photos):
    apps.polycam(tmp_path, walk[:3], corrected)
    if not with_photos:
        shutil.rmtree(tmp_path / "keyframes/corrected_images")
    capture, whole = open_capture(tmp_path), corrected == 3 and with_photos
    for frame, written in zip(capture, walk[:3], strict=True):
        if whole:
            longer = written.intrinsics + np.diag([2, 0, 0])
            written = replace(written, image=255 - written.image, intrinsics=longer)
        assert_same(frame, written, rigid(Rotation.identity(), (whole, 0, 0)))
    assert ("raw poses" in capture.notes[0]) != whole


def test_scannet_counts_what_it_skips_and_names_its_poses(walk, tmp_path):
    apps.scannetpp(tmp_path, walk[:5])
    assert open_capture(tmp_path).notes == [
        "using aligned_pose, in the laser scan's frame",
        "skipped 1 frame with no depth or no camera",
    ]


def test_face_id_depth_is_recognised(tmp_path, walk):
    depth = np.full((640, 480), 0.4, np.float32)
    depth[:50] = np.nan
    frame = replace(
        walk[0],
        image=np.zeros((640, 480, 3), np.uint8),
        depth=depth,
        intrinsics=np.array([[430.0, 0, 240], [0, 430, 320], [0, 0, 1]]),
    )
    apps.record3d(tmp_path, [frame, frame])
    for path in tmp_path.glob("rgbd/*.conf"):
        path.unlink()
    apps.save(tmp_path / "metadata", json.loads((tmp_path / "metadata").read_text()) | {"dw": 480, "dh": 640})
    capture = open_capture(tmp_path)
    assert "TrueDepth" in capture.sensor and capture[0].pose is None
    assert (
        capture[0].depth.shape == (640, 480)
        and not capture[0].depth[:50].any()
        and not capture[0].confidence[:50].any()
    )


def test_intrinsics_for_another_size_are_rescaled_or_refused(walk, tmp_path):
    apps.record3d(tmp_path, walk[:2])
    apps.save(tmp_path / "rgbd/0.jpg", walk[0].image[::2, ::2].copy())
    np.testing.assert_allclose(open_capture(tmp_path)[0].intrinsics[:2], walk[0].intrinsics[:2] / 2)
    apps.scanner_app(tmp_path / "other", [replace(walk[0], intrinsics=walk[0].intrinsics * [[6], [6], [1]])])
    with pytest.raises(InputError, match="do not suit"):
        open_capture(tmp_path / "other")[0]


def test_poses_are_interpolated_but_not_across_long_gaps():
    poses = [rigid(Rotation.from_euler("y", angle, degrees=True), (angle / 10, 0, 0)) for angle in (0, 10, 20)]
    times = np.array([0.083, 0.183, 2.0])
    np.testing.assert_allclose(
        pose_at(0.167, times, poses), rigid(Rotation.from_euler("y", 8.4, degrees=True), (0.84, 0, 0)), atol=1e-9
    )
    assert (
        pose_at(1, times, poses) is None
        and pose_at(0, times, poses) is None
        and pose_at(2.004, times, poses) is poses[2]
    )


def test_keyframes_follow_motion_or_else_time():
    poses = [rigid(Rotation.identity(), (min(n, 50) * 0.011, 0, 0)) for n in range(3600)]
    assert pick_keyframes(poses, [None] * 3600) == [0, 8, 16, 24, 32, 40, 48]
    assert pick_keyframes([None] * 64, [n / 32 for n in range(64)]) == [0, 16, 32, 48]


@pytest.mark.parametrize("tag", [6, 3, 8])
def test_a_turned_phone_gives_the_same_geometry_whatever_its_label(tour, tmp_path, tag):
    upright, store = tour[0], Orientation.from_exif(tag).inverse()
    axes = np.eye(4)
    axes[:2, :2] = {6: [[0, -1], [1, 0]], 3: [[-1, 0], [0, -1]], 8: [[0, 1], [-1, 0]]}[tag]  # stored to upright
    maps = {name: store.map(getattr(upright, name)) for name in ("image", "depth", "confidence")}
    stored = replace(
        upright, **maps, intrinsics=store.intrinsics(upright.intrinsics, (384, 512)), pose=upright.pose @ axes
    )
    apps.arkitscenes(tmp_path / "Validation/41069021", [stored])
    apps.save(tmp_path / "metadata.csv", "video_id,sky_direction\n41069021,Up\n")
    frame, model = open_capture(tmp_path)[0], load_model(precision="float32")
    assert frame.orientation == Orientation.from_exif(tag) and np.array_equal(frame.image, stored.image)

    ours, expected = (
        infer_frame(model, frame),
        infer_frame(model, replace(upright, depth=np.float32(apps.mm(upright) / 1000))),
    )
    for name in ("points", "normal"):
        np.testing.assert_allclose(
            frame.orientation.map(ours[name].numpy()) @ axes[:3, :3].T, expected[name], atol=1e-3
        )
    np.testing.assert_allclose(
        ours["intrinsics"].numpy() * [[frame.image.shape[1]], [frame.image.shape[0]], [1]], stored.intrinsics, rtol=1e-5
    )

    (tmp_path / "Validation/41069021/lowres_wide.traj").unlink()
    label = {6: "Left", 3: "Down", 8: "Right"}[tag]
    apps.save(tmp_path / "metadata.csv", f"video_id,sky_direction\n41069021,{label}\n")
    assert open_capture(tmp_path / "Validation/41069021")[0].orientation == frame.orientation


def test_outside_poses_replace_the_apps_and_keep_gravity(walk, tmp_path):
    apps.scanner_app(tmp_path / "scan", walk)
    lines = [" ".join(map(str, [f.timestamp, *(Z @ f.pose)[:3, 3], *apps.quaternion(Z @ f.pose)])) for f in walk[:8]]
    apps.save(tmp_path / "poses.txt", "# time x y z qx qy qz qw\n" + "\n".join(lines))
    capture = open_capture(tmp_path / "scan", tmp_path / "poses.txt")
    assert_same(capture[7], walk[7], Z)
    assert capture[8].pose is None and np.allclose(capture.up, (0, 0, 1))


def test_plain_streams_with_different_clocks_pair_by_time(walk, tmp_path):
    for frame in walk[:4]:
        apps.save(tmp_path / f"rgb/{frame.timestamp:.6f}.png", frame.image)
    for frame in walk[1:5]:
        apps.save(tmp_path / f"depth/{frame.timestamp + 0.011:.6f}.png", apps.mm(frame))
    np.testing.assert_allclose(open_capture(tmp_path, depth_unit=1 / 5000)[0].depth, walk[1].depth / 5, atol=2e-4)
    capture = open_capture(tmp_path)
    assert len(capture) == 3 and np.array_equal(capture[0].image, walk[1].image)
    assert np.abs(capture[0].depth - walk[1].depth).max() < 1e-3 and capture[0].intrinsics_source == "typical phone"


@pytest.mark.parametrize(
    ("photo", "depth"),
    [
        ("lidar test/7.jpg", "lidar test/7.npy"),
        ("depths/7_rgb.png", "depths/7.png"),
        ("images/img_7.png", "depth/img_007.png"),
    ],
)
def test_plain_names(walk, tmp_path, photo, depth):
    apps.save(tmp_path / "notes.txt", "not part of the scan")
    for number in "78":
        apps.save(tmp_path / photo.replace("7", number), walk[int(number)].image)
        apps.save(tmp_path / f"masks/{number}.jpg", walk[0].image)
        path = tmp_path / depth.replace("7", number)
        (np.save if depth.endswith(".npy") else apps.save)(path, apps.mm(walk[int(number)]))
    for frame, written in zip(open_capture(tmp_path), walk[7:9], strict=True):
        assert_same(replace(frame, intrinsics=written.intrinsics), written, None, with_confidence=False)


def test_distorted_nerfstudio_photos_are_straightened(walk, tmp_path):
    frame = walk[0]
    rays = (np.stack(np.indices((192, 256))[::-1], -1) + 0.5 - 0.8 * frame.intrinsics[:2, 2]) / (
        0.8 * frame.intrinsics.diagonal()[:2]
    )
    radius = np.linalg.norm(rays, axis=-1)
    apps.nerfstudio(tmp_path, [replace(frame, depth=1 + radius)])
    apps.save(tmp_path / "transforms.json", json.loads((tmp_path / "transforms.json").read_text()) | {"k1": -0.1})
    np.testing.assert_allclose(open_capture(tmp_path)[0].depth, 1 + radius * (1 - 0.1 * radius**2), atol=0.006)


def test_what_is_not_one_metric_scan_is_refused(walk, tmp_path):
    def refused(path, cause):
        with pytest.raises(InputError, match=cause):
            open_capture(path)

    apps.save(
        tmp_path / "nerfcapture/transforms.json",
        {"frames": [{"file_path": "images/0", "depth_path": "images/0.depth.png"}]},
    )
    refused(tmp_path / "nerfcapture", "NeRFCapture.*not metric.*Stray Scanner")
    apps.save(tmp_path / "photos/a.jpg", walk[0].image)
    refused(tmp_path / "photos", "no frame with both.*Record3D")
    refused(tmp_path / "photos/a.jpg", "not metric")
    refused(tmp_path / "absent", "absent.*No such file")
    for name in ("two/a", "two/b"):
        apps.scanner_app(tmp_path / name, walk[:1])
    refused(tmp_path / "two", "2 scans")
    archive = zip_up(tmp_path / "two/a", tmp_path / "cut.zip")
    archive.write_bytes(archive.read_bytes()[:-100])
    refused(archive, r"cut\.zip.*whole zip")
    shutil.copytree(tmp_path / "two/a", tmp_path.joinpath("deep", *"d" * 40))
    refused(tmp_path / "deep", "nested over 32")
    inner = tmp_path / "two/a"
    for level in range(4):
        (tmp_path / f"level{level}").mkdir()
        inner = zip_up(inner, tmp_path / f"level{level}/scan.zip").parent
    refused(inner, "nested more than 3")


def test_a_photo_tag_does_not_turn_an_apps_frame(walk, tmp_path):
    apps.scanner_app(tmp_path, walk[:1])
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(walk[0].image).save(tmp_path / "frame_00000.jpg", exif=exif, quality=95)
    assert_same(open_capture(tmp_path)[0], walk[0])


@pytest.mark.parametrize(("name", "photos", "others"), [("chair", 24, 46), ("charuco", 20, 40)])
def test_real_scans_agree_with_themselves(shared, name, photos, others):
    capture = open_capture(shared / f"data/captures/3dscannerapp__{name}")
    assert (len(capture), len(capture.depth_only), capture.calibration) == (photos, others, None)
    first, later = (DepthMap(f.depth, f.intrinsics, f.pose) for f in (capture.depth_only[10], capture.depth_only[18]))
    assert np.median(differences(first, later)) < 0.02  # with the wrong axes it is ten times this


def test_the_real_loose_pair(shared):
    (frame,) = open_capture(shared / "data/captures/arkit__promptda_example")
    assert frame.image.shape == (1440, 1920, 3) and frame.depth.max() == pytest.approx(3.512)
