"""Research data sets, loose camera files, and the mishaps of handing a scan over: each must give the right values."""

import json
import shutil
import tarfile
from dataclasses import replace

import apps
import numpy as np
import OpenEXR
import pytest
from apps import save
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from promptmoge import Frame, InputError, open_capture
from promptmoge.datasets.detect import open_datasets
from promptmoge.geometry.camera import pinhole
from promptmoge.geometry.poses import rigid
from promptmoge.io.fingerprints import frame_fingerprint, scan_fingerprint
from promptmoge.io.outputs import claim

K = pinhole(50, 50.5, 32.5, 23.5)


def made_up(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        Frame(
            str(n),
            np.full((48, 64, 3), 20 * n + seed, np.uint8),
            rng.uniform(1, 3, (12, 16)).astype(np.float32),
            np.full((12, 16), 2, np.uint8),
            K,
            timestamp=100 + n / 5,
            pose=rigid(Rotation.random(random_state=rng), rng.normal(size=3)),
        )
        for n in range(count)
    ]


FRAMES = made_up(4)


def table(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def tum_row(stamp, pose):
    return [stamp, *pose[:3, 3], *apps.quaternion(pose)]


def pictures(folder, photo="rgb/{}.png", depth="depth/{}.png", per_metre=1000, names=None, frames=FRAMES):
    for name, frame in zip(names or range(len(frames)), frames, strict=True):
        save(folder / photo.format(name), frame.image)
        save(folder / depth.format(name), np.rint(per_metre * frame.depth).astype(np.uint16))


def assert_read(capture, intrinsics=K, frames=FRAMES):
    for read, written in zip(capture, frames, strict=True):
        assert np.abs(read.image.astype(int) - written.image).max() < 3
        np.testing.assert_allclose(read.depth, written.depth, atol=6e-4)
        np.testing.assert_allclose(read.pose, written.pose, atol=1e-6)
        if intrinsics is not None:
            np.testing.assert_allclose(read.intrinsics, intrinsics)


def said(capture):
    return "; ".join(capture.assumptions)


@pytest.mark.parametrize("numbered", [False, True])
def test_tum_has_its_own_unit_and_camera_even_when_renamed(tmp_path, numbered):
    for kind, late in (("rgb", 0), ("depth", 0.008)):
        times = [f"{frame.timestamp + late:.6f}" for frame in FRAMES]
        names = range(4) if numbered else times
        for name, frame in zip(names, FRAMES, strict=True):
            picture = frame.image if kind == "rgb" else np.rint(5000 * frame.depth).astype(np.uint16)
            save(tmp_path / f"{kind}/{name}.png", picture)
        lines = table((time, f"{kind}/{name}.png") for time, name in zip(times, names, strict=True))
        save(tmp_path / f"{kind}.txt", f"# file: 'rgbd_dataset_freiburg2_xyz.bag'\n{lines}")
    rows = [tum_row(frame.timestamp + late, frame.pose) for frame in FRAMES for late in (-0.01, 0.02)]
    save(tmp_path / "groundtruth.txt", "# timestamp tx ty tz qx qy qz qw\n" + table(rows))
    capture = open_capture(tmp_path)
    assert_read(capture, pinhole(52.09, 52.1, 32.51, 24.97))
    assert capture.app == "TUM RGB-D" and capture.depth_unit_known and not capture.poses_from_device
    np.testing.assert_allclose(open_capture(tmp_path, depth_unit=0.001)[0].depth, 5 * FRAMES[0].depth, atol=1e-3)

    save(tmp_path / "rgb.txt", (tmp_path / "rgb.txt").read_text().replace("freiburg2", "mine"))
    unknown = open_capture(tmp_path)
    assert unknown[0].intrinsics_source == "typical phone"
    assert not unknown.depth_unit_known and "5000 to the metre" in said(unknown)


def test_replica_takes_its_camera_from_above_the_scene_in_a_tar(tmp_path):
    scene = tmp_path / "Replica/room0"
    pictures(scene, "results/frame{:06}.jpg", "results/depth{:06}.png", 6553.5, names=(0, 2, 4, 6))
    save(scene / "traj.txt", table(frame.pose.ravel() for frame in FRAMES for _ in range(2)))
    assert_read(open_capture(scene), None)
    camera = {"w": 64, "h": 48, "fx": 50, "fy": 50.5, "cx": 32.5, "cy": 23.5, "scale": 6553.5}
    save(scene.parent / "cam_params.json", {"camera": camera})
    archive = tmp_path / "Replica.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(scene.parent, "./Replica")
    for path in (scene, archive):
        assert_read(capture := open_capture(path))
        assert capture.app == "Replica" and capture.depth_unit_known and not capture.assumptions
    assert scan_fingerprint(open_capture(scene)) == scan_fingerprint(capture)
    for kept in (100, -100, -4):
        (tmp_path / "cut.tgz").write_bytes(archive.read_bytes()[:kept])
        with pytest.raises(InputError, match=r"cut\.tgz: .*(cut short|truncated)"):
            open_capture(tmp_path / "cut.tgz")


@pytest.mark.parametrize("photos_shrunk", [1, 2])
def test_scannet_names_a_lost_pose_and_survives_resized_photos(tmp_path, photos_shrunk):
    pictures(tmp_path, "color/{}.jpg")
    for n, frame in enumerate(FRAMES):
        save(tmp_path / f"pose/{n}.txt", table(np.full((4, 4), -np.inf) if n == 3 else frame.pose))
    for kind, factor in (("color", photos_shrunk), ("depth", 1 / 4)):
        matrix = np.eye(4)
        matrix[:2, :3] = factor * K[:2]
        save(tmp_path / f"intrinsic/intrinsic_{kind}.txt", table(matrix))
        save(tmp_path / f"intrinsic/extrinsic_{kind}.txt", table(np.eye(4)))
    capture = open_capture(tmp_path)
    assert_read(capture[:3], frames=FRAMES[:3])
    assert capture.app == "ScanNet" and capture[3].pose is None and list(capture.dropped) == ["3"]
    assert ("intrinsic_color.txt" in said(capture)) == (photos_shrunk == 2) and "extrinsic" not in said(capture)


def each(pattern, content):
    def write(folder):
        for n, frame in enumerate(FRAMES):
            path = folder / pattern.format(n)
            path.parent.mkdir(exist_ok=True)
            (np.save if path.suffix == ".npy" else save)(path, content(frame))

    return write


def one(name, content):
    return lambda folder: (np.save if name.endswith(".npy") else save)(folder / name, content)


WXYZ = [[f.timestamp, *f.pose[:3, 3], *np.roll(apps.quaternion(f.pose), 1)] for f in FRAMES]
POSE_FILES = {
    "a folder": each("poses/{:05}.txt", lambda f: table(f.pose)),
    "7-Scenes": each("frame-{:06}.pose.txt", lambda f: table(f.pose, "\t")),
    "beside the photos": each("rgb/{}.txt", lambda f: table(f.pose[:3], ",")),
    "arrays": each("pose/{}.npy", lambda f: f.pose),
    "JSON, by columns": each("cam/frame_{}.json", lambda f: {"pose": f.pose.T.ravel().tolist()}),
    "numbered": one("trajectory.txt", table(tum_row(n, f.pose) for n, f in enumerate(FRAMES))),
    "numbered from 1": one("trajectory.txt", table(tum_row(n, f.pose) for n, f in enumerate(FRAMES, 1))),
    "timed": one("CameraTrajectory.txt", table(tum_row(f.timestamp, f.pose) for f in FRAMES)),
    "a header": one("poses.csv", "time,x,y,z,qw,qx,qy,qz\n" + table(WXYZ, ",")),
    "a header in a comment": one("poses.txt", "# time x y z qw qx qy qz\n" + table(WXYZ)),
    "other names": one("poses.csv", "t,pos_x,pos_y,pos_z,rot_w,rot_x,rot_y,rot_z\n" + table(WXYZ, ",")),
    "a time missing": one("poses.csv", "t,x,y,z,qw,qx,qy,qz\n" + table([["", *WXYZ[0][1:]], *WXYZ[1:]], ",")),
    "KITTI": one("poses.txt", table(f.pose[:3].ravel() for f in FRAMES)),
    "stacked": one("poses.txt", "".join(table(f.pose) for f in FRAMES)),
    "Redwood": one("odometry.log", "".join(table([[n, n, n + 1], *f.pose]) for n, f in enumerate(FRAMES))),
    "one array": one("poses.npy", np.stack([f.pose for f in FRAMES])),
    "a list under another name": one(
        "rig.json", {"frames": [{"name": f"rgb/{n:03}.png", "pose": f.pose.tolist()} for n, f in enumerate(FRAMES)]}
    ),
}


@pytest.mark.parametrize("kind", POSE_FILES)
def test_poses_in_any_usual_file(tmp_path, kind):
    pictures(tmp_path / "scan")
    save(tmp_path / "readme.txt", "The scan is one folder down.")
    save(tmp_path / "scan/intrinsics.txt", table(K))
    POSE_FILES[kind](tmp_path / "scan")
    assert_read(capture := open_capture(tmp_path))
    assert "unread" not in said(capture) and not capture.dropped


def test_a_camera_list_overrules_pose_files_only_if_it_has_poses(tmp_path):
    pictures(tmp_path)
    POSE_FILES["a folder"](tmp_path)
    entries = [{"name": n, "intrinsics": K.tolist()} for n in range(4)]
    for cameras in ({"frames": entries}, {"K": K.tolist()}):
        save(tmp_path / "cameras.json", cameras)
        assert_read(open_capture(tmp_path))
    save(tmp_path / "cameras.json", {"frames": [entry | {"pose": np.eye(4).tolist()} for entry in entries]})
    capture = open_capture(tmp_path)
    assert np.array_equal(capture[1].pose, np.eye(4)) and "poses/00000.txt" in said(capture)


def test_poses_given_as_a_folder_or_from_inside_the_scan(tmp_path):
    pictures(tmp_path / "scan")
    POSE_FILES["a folder"](tmp_path)
    assert_read(open_capture(tmp_path / "scan", tmp_path / "poses"), None)
    POSE_FILES["KITTI"](tmp_path / "scan")
    POSE_FILES["timed"](tmp_path / "scan")
    undecided = open_capture(tmp_path / "scan")
    assert undecided[0].pose is None and "several" in undecided.no_poses
    assert "CameraTrajectory.txt, poses.txt" in said(undecided)
    assert_read(open_capture(tmp_path / "scan", tmp_path / "scan/poses.txt"), None)
    save(tmp_path / "short.txt", table(f.pose.ravel() for f in FRAMES[:3]))
    with pytest.raises(InputError, match=r"short\.txt: its 3 poses match the 4 frames by neither"):
        open_capture(tmp_path / "scan", tmp_path / "short.txt")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("time,x,y,z,qw,qx,qy\n" + table((row[:-1] for row in WXYZ), ","), "header must name"),
        (table([["n/a", *WXYZ[0][1:]], *WXYZ[1:]]), "line 1: 'n/a' is not a number"),
    ],
)
def test_a_spoiled_trajectory_never_shifts_rows_or_columns(tmp_path, content, cause):
    pictures(tmp_path)
    save(tmp_path / "trajectory.txt", content)
    with pytest.raises(InputError, match=cause):
        open_capture(tmp_path)


def test_other_numbers_beside_each_frame_are_not_taken_for_cameras(tmp_path):
    pictures(tmp_path)
    each("boxes/{}.txt", lambda _: "0.1 0.2 0.5 0.6")(tmp_path)
    save(tmp_path / "crop.txt", "10 10 50 20")
    assert open_capture(tmp_path)[0].intrinsics_source == "typical phone"


INTRINSICS_FILES = {
    "camera-intrinsics.txt": table(K),
    "calib/K.txt": table(K),
    "cam0.txt": table(K),
    "lens.txt": table(K),
    "calibration.txt": "fx fy cx cy\n50 50.5 32.5 23.5\n",
    "open3d.json": {"width": 128, "height": 96, "intrinsic_matrix": (K * [[2], [2], [1]]).T.ravel().tolist()},
    "realsense.json": {"intrinsics": {"width": 64, "height": 48, "fx": 50, "fy": 50.5, "ppx": 32.5, "ppy": 23.5}},
}


@pytest.mark.parametrize("name", INTRINSICS_FILES)
def test_intrinsics_under_any_name(tmp_path, name):
    pictures(tmp_path)
    save(tmp_path / name, INTRINSICS_FILES[name])
    np.testing.assert_allclose(open_capture(tmp_path)[2].intrinsics, K)


def test_camera_files_left_unread_are_named_and_never_guessed_between(tmp_path):
    pictures(tmp_path / "plain")
    files = {"camera.yaml": "fx: 50", "left_cam.txt": table(K), "right_cam.txt": table(K + np.diag([1, 1, 0]))}
    files |= {"slam.txt": table(tum_row(n, f.pose) for n, f in enumerate(FRAMES)), "sparse/0/cameras.bin": "?"}
    for name, content in (files | {"notes.txt": "1 2 3"}).items():
        save(tmp_path / "plain" / name, content)
    capture = open_capture(tmp_path / "plain")
    assert capture[0].intrinsics_source == "typical phone" and capture[0].pose is None
    assert all(name in said(capture) for name in files) and "notes.txt" not in said(capture)
    assert "millimetres" in said(capture) and not capture.depth_unit_known and str(tmp_path) not in said(capture)
    apps.scanner_app(tmp_path / "app", FRAMES)
    assert not open_capture(tmp_path / "app").assumptions
    save(tmp_path / "app/trajectory.txt", files["slam.txt"])
    assert "trajectory.txt" in said(open_capture(tmp_path / "app"))
    assert not open_capture(tmp_path / "app", tmp_path / "app/trajectory.txt").assumptions


def test_an_earlier_runs_guess_is_not_read_back_as_a_known_camera(tmp_path):
    pictures(tmp_path)
    entries = [{"name": n, "intrinsics": K.tolist(), "intrinsics_source": "typical phone"} for n in range(4)]
    save(tmp_path / "cameras.json", {"frames": entries})
    assert open_capture(tmp_path)[0].intrinsics_source == "typical phone"


@pytest.mark.parametrize("stated", [{"integer_depth_scale": 10 / 65535}, {}])
def test_splatam(tmp_path, stated):
    pictures(tmp_path, per_metre=6553.5)
    entries = [
        {"file_path": f"rgb/{n}.png", "depth_path": f"depth/{n}.png", "transform_matrix": (f.pose @ apps.GL).tolist()}
        for n, f in enumerate(FRAMES)
    ]
    camera = {"fl_x": 50, "fl_y": 50.5, "cx": 32.5, "cy": 23.5, "w": 64, "h": 48}
    save(tmp_path / "transforms.json", camera | stated | {"frames": entries})
    assert_read(capture := open_capture(tmp_path))
    assert capture.depth_unit_known == bool(stated) == (not capture.assumptions)


def test_scanner_app_with_exr_depth(tmp_path):
    apps.scanner_app(tmp_path, FRAMES)
    for n, frame in enumerate(FRAMES):
        (tmp_path / f"depth_{n:05}.png").unlink()
        OpenEXR.File({}, {"Y": frame.depth}).write(str(tmp_path / f"frame_{n:05}.exr"))
    assert_read(open_capture(tmp_path))


def test_small_arkitscenes_photos_are_noted_for_the_scan_and_the_data_set(tmp_path):
    apps.arkitscenes(tmp_path / "41069021", FRAMES)
    shutil.copytree(tmp_path / "41069021/lowres_depth", tmp_path / "41069021/highres_depth")
    for notes in (open_capture(tmp_path).notes, open_datasets(tmp_path, "validation")[0].notes):
        assert "vga_wide (640×480)" in notes[0]
    (tmp_path / "41069021/vga_wide").rename(tmp_path / "41069021/wide")
    assert not open_capture(tmp_path).notes


@pytest.mark.parametrize("second", [apps.plain, apps.scanner_app, lambda folder, frames: pictures(folder)])
def test_two_scans_are_refused_as_one_and_are_two_rooms_to_train_on(tmp_path, second):
    apps.plain(tmp_path / "both/a/scan", made_up(4, seed=1))
    second(tmp_path / "both/b/scan", FRAMES)
    archive = shutil.make_archive(tmp_path / "both", "zip", tmp_path / "both")
    with pytest.raises(InputError, match="holds 2 scans"):
        open_capture(archive)
    shutil.make_archive(tmp_path / "both/b/scan", "zip", tmp_path / "both/b/scan")
    shutil.make_archive(tmp_path / "both/copy of a", "gztar", tmp_path / "both/a")
    (dataset,) = open_datasets(tmp_path / "both", "training")
    assert len(dataset.entries) == 12 and len({entry.room for entry in dataset.entries}) == 2


@pytest.mark.parametrize("write", [apps.plain, apps.scanner_app, apps.polycam, apps.nerfstudio])
def test_one_nan_pose_costs_that_pose_alone(tmp_path, write):
    write(tmp_path, [*FRAMES[:3], replace(FRAMES[3], pose=np.full((4, 4), np.nan))])
    capture = open_capture(tmp_path)
    assert [frame.pose is None for frame in capture] == [False, False, False, True]
    assert list(capture.dropped) == [capture[3].name]


@pytest.mark.parametrize("write", [apps.plain, apps.scanner_app, apps.polycam, apps.record3d])
def test_a_frame_whose_confidence_file_is_missing_is_doubted_and_counted(tmp_path, write):
    far = FRAMES[0].depth.copy()
    far[0] = 9
    write(tmp_path, [replace(FRAMES[0], depth=far), *FRAMES[1:]])
    min(path for path in tmp_path.rglob("*.*") if "conf" in str(path.relative_to(tmp_path))).unlink()
    capture = open_capture(tmp_path)
    np.testing.assert_array_equal(capture[0].confidence, far < 9)
    assert (capture[1].confidence == 2).all() and f"1 frame with no confidence: {capture[0].name}" in said(capture)


def test_a_second_keyframe_near_a_videos_start_hides_no_frame(tmp_path):
    frames = made_up(12)
    apps.stray(tmp_path, frames)
    apps.write_video(tmp_path / "rgb.mp4", [frame.image for frame in frames], range(-1, 11), keyframes=[2])
    capture = open_capture(tmp_path)
    for number in (0, 1, 2, 11, 1, 0):
        assert abs(capture[number].image.mean() - 20 * number) < 3


def test_files_that_icloud_has_evicted_are_named(tmp_path):
    apps.scanner_app(tmp_path / "scan", FRAMES)
    save(tmp_path / "scan/.export.obj.icloud", "placeholder")
    assert len(open_capture(tmp_path / "scan")) == 4
    (tmp_path / "scan/depth_00002.png").rename(tmp_path / "scan/.depth_00002.png.icloud")
    save(tmp_path / ".scan.zip.icloud", "placeholder")
    for path, evicted in (("scan", "depth_00002.png"), ("scan.zip", "scan.zip"), (".scan.zip.icloud", "scan.zip")):
        with pytest.raises(InputError, match=f"{evicted}: is in iCloud"):
            open_capture(tmp_path / path)


def test_our_results_inside_a_scan_do_not_change_it_yet_open_by_themselves(tmp_path):
    pictures(tmp_path, depth="lidar/{}.png")
    before = scan_fingerprint(open_capture(tmp_path), with_cameras=True)
    with claim(tmp_path / "splat/export.json", source=before) as output, output.staged() as scratch:
        apps.nerfstudio(scratch, FRAMES)
    with claim(tmp_path / "room.json", source=before) as output, output.staged() as scratch:
        save(scratch / "0.png", FRAMES[0].image)
    save(tmp_path / "run.json", {"format_version": 1, "identity": {}})
    apps.plain(tmp_path, FRAMES, "preview/{}.png", "depth/{}.png", "uncertainty/{}.png")
    capture = open_capture(tmp_path)
    assert capture.app == "plain folder" and scan_fingerprint(capture, with_cameras=True) == before
    assert "unread" not in said(capture) and not capture.dropped
    assert open_capture(tmp_path / "splat").app == "nerfstudio"


@pytest.mark.parametrize("write", [apps.plain, apps.stray, apps.record3d, apps.scannetpp, apps.nerfstudio])
def test_fingerprints_follow_every_input(tmp_path, write):
    def prints(name, **change):
        write(tmp_path / name, [*FRAMES[:3], replace(FRAMES[3], **change)])
        capture = open_capture(tmp_path / name)
        return scan_fingerprint(capture), frame_fingerprint(capture.records[3])

    scan, frame = prints("first")
    for name in ("image", "depth"):
        assert not {scan, frame} & set(prints(name, **{name: getattr(FRAMES[0], name)}))
    assert prints("pose", pose=FRAMES[0].pose)[1] != frame


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=5,
)


def places(value):
    """Every (container, key) in parsed JSON, but only the ends of a list."""
    keys = list(value) if isinstance(value, dict) else [0, -1] if isinstance(value, list) and value else []
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (apps.plain, "cameras.json"),
        (apps.nerfstudio, "transforms.json"),
        (apps.record3d, "metadata"),
        (apps.scanner_app, "frame_00000.json"),
        (apps.polycam, "keyframes/cameras/100000000.json"),
        (apps.demo_app, "captures/20261006_080200_000/meta.json"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_json_of_the_wrong_type_is_the_files_fault_and_never_a_traceback(tmp_path, write, name):
    write(tmp_path, FRAMES[:1])
    sound = (tmp_path / name).read_text()

    @given(st.data(), JSON_VALUES)
    def spoil(data, value):
        content = json.loads(sound)
        container, key = (spots := places(content))[data.draw(st.integers(0, len(spots) - 1))]
        container[key] = value
        save(tmp_path / name, content)
        try:
            list(open_capture(tmp_path))
        except InputError as error:
            assert str(tmp_path) in str(error)

    spoil()
