"""Floor plans: their geometry on meshes whose walls are known, their files, and the command."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import apps
import ezdxf
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from rooms import mesh_of
from scans import ceiling_of, run
from scipy.spatial.transform import Rotation

from promptmoge.geometry.camera import typical_phone
from promptmoge.io.meshes import write_surface
from promptmoge.plans.files import read_plan
from promptmoge.plans.plan import floor_plan, summary
from promptmoge.plans.units import FOOT, length_text
from promptmoge.simulation import layouts, walks
from promptmoge.simulation.interiors import interior
from promptmoge.simulation.living_room import LAYOUT
from promptmoge.simulation.render import render
from promptmoge.types.exceptions import InputError
from promptmoge.types.surface import Surface

BOX = layouts.Layout([layouts.rectangle(0, 0, 5, 4)], [], np.array([(2, 2), (3, 2.0)]), 2.5)
WARDROBE, SOFA, ISLAND = (
    ((1.5, 2, 0.6), (2.5, 1, 0.32)),
    ((0.9, 0.8, 3.8), (0.47, 0.4, 2)),
    ((1, 2, 0.5), (3.2, 1, 2.8)),
)


def lengths(segments):
    return sorted(segment.length for segment in segments)


def assert_matches(plan, layout, metres=0.015):
    assert lengths(plan.walls) == pytest.approx(
        np.sort(np.linalg.norm(np.diff(layout.walls(), axis=1)[:, 0], axis=1)), abs=metres
    )
    assert plan.floor_area == pytest.approx(layout.floor_area(), rel=metres / 3)
    assert len(plan.rooms) == len(layout.rooms)


def saved(path, surface):
    write_surface(path, surface)
    return path


@pytest.mark.parametrize("kind", layouts.KINDS)
def test_every_kind_of_layout_is_recovered_at_any_heading(kind):
    rng = np.random.default_rng(layouts.KINDS.index(kind))
    layout = kind(rng).turned(rng.uniform(0, 2 * np.pi))
    plan = floor_plan(mesh_of(layout, cameras=True))
    assert_matches(plan, layout)
    assert plan.ceiling_height == pytest.approx(layout.height, abs=0.002)
    corners = plan.to_world(np.vstack([room.outlines[0] for room in plan.rooms]))[:, ::2]
    assert np.linalg.norm(corners[:, None] - np.vstack(layout.rooms), axis=2).min(0).max() < 0.01
    assert sum(np.abs(wall.direction).min() > 1e-6 for wall in plan.walls) == (2 if kind is layouts.slanted_room else 0)


@pytest.mark.parametrize("scanned_to", [1.9, 3.0])
def test_walls_are_found_behind_the_furniture(scanned_to):
    def is_seen(centres):
        behind_wardrobe = (np.abs(centres[:, 0] - 2.5) < 0.75) & (centres[:, 2] < 0.5) & (centres[:, 1] < 2.1)
        return ~behind_wardrobe & (centres[:, 1] < scanned_to)

    plan = floor_plan(mesh_of(BOX, [WARDROBE, SOFA, ISLAND], cameras=True, keep=is_seen))
    assert_matches(plan, BOX)
    assert plan.ceiling_height == (pytest.approx(2.5, abs=0.002) if scanned_to > 2.5 else None)


def test_a_corridor_ends_at_its_glass_though_it_is_bent():
    layout = layouts.corridor(np.random.default_rng(3))
    mesh = mesh_of(layout, cameras=True)
    bend = 0.04 * np.sin(mesh.vertices[:, :1] / 1.5) * (0, 0.3, 1)
    plan = floor_plan(replace(mesh, vertices=mesh.vertices + bend))
    assert_matches(plan, layout, metres=0.06)
    assert plan.rooms[0].width == pytest.approx(layout.rooms[0][2, 1], abs=0.04)
    panes = [opening.width for opening in layout.openings if opening.bottom]
    assert panes and lengths(plan.segments("glazing")) == pytest.approx(panes, abs=0.12)


def test_without_cameras_a_room_that_was_only_looked_into_is_left_out():
    hall_side = 4 + layouts.WALL_THICKNESS
    assert len(floor_plan(mesh_of(LAYOUT)).rooms) == 2
    assert_matches(floor_plan(mesh_of(LAYOUT, keep=lambda centres: ~np.isclose(centres[:, 2], hall_side))), LAYOUT)


def test_what_was_not_seen_is_not_a_wall():
    plan = floor_plan(mesh_of(BOX, cameras=True, keep=lambda centres: centres[:, 0] < 4.99))
    assert lengths(plan.walls) == pytest.approx([4, 5, 5], abs=0.12)
    assert sum(lengths(plan.segments("unseen"))) == pytest.approx(4, abs=0.3)
    assert "of the outline was not seen" in plan.describe()


def test_a_wall_that_is_nearly_square_is_squared():
    plan = floor_plan(mesh_of(replace(BOX, rooms=[np.array([(0, 0), (5, 0), (5.06, 4), (0, 4)])])))
    assert all(np.abs(wall.direction).min() < 1e-6 for wall in plan.walls)
    assert plan.floor_area == pytest.approx(20.12, abs=0.05)


@pytest.mark.parametrize("way", ["z up", "tilted", "inside out", "far away"])
def test_a_mesh_from_elsewhere_gives_the_same_plan(way):
    mesh = mesh_of(BOX, [SOFA], keep=lambda centres: (centres[:, 1] < 2.49) | (centres[:, 0] < 2))
    turn = Rotation.from_euler("x", {"z up": 90, "tilted": 1.5}.get(way, 0), degrees=True)
    vertices = turn.apply(mesh.vertices) + (4e5 if way == "far away" else 0)
    plan = floor_plan(
        replace(mesh, vertices=vertices, faces=mesh.faces[:, ::-1] if way == "inside out" else mesh.faces), up="auto"
    )
    assert_matches(plan, BOX)
    assert plan.ceiling_height == pytest.approx(2.5, abs=0.005)


def test_the_three_formats_agree(tmp_path, capsys):
    mesh = saved(tmp_path / "room.glb", mesh_of(LAYOUT, cameras=True))
    said = run(capsys, "plan", mesh, "--out", tmp_path / "plan.json")
    assert "Floor area: 18.0 m²" in said and "Ceiling height: 2.55 m" in said
    record = json.loads((tmp_path / "plan.json").read_text())
    assert (record["format_version"], record["floor_area"], record["ceiling_height"]) == pytest.approx(
        (1, 18, 2.55), abs=0.01
    )
    walls = np.array([(wall["start"], wall["end"]) for wall in record["walls"]])
    assert_matches(read_plan(tmp_path / "plan.json"), LAYOUT)
    assert str(tmp_path) not in json.dumps(record)

    run(capsys, "plan", mesh, "--out", tmp_path / "cad.dxf", "--units", "feet")
    drawing = ezdxf.readfile(tmp_path / "cad.dxf")
    assert drawing.units == ezdxf.units.FT and not drawing.audit().has_errors
    lines = [(line.dxf.start.vec2, line.dxf.end.vec2) for line in drawing.query('LINE[layer=="WALLS"]')]
    np.testing.assert_allclose(np.array(lines) * FOOT, walls, atol=1e-3)
    assert all(
        each.dxf.text == length_text(each.get_measurement() * FOOT, "feet") for each in drawing.query("DIMENSION")
    )

    run(capsys, "plan", mesh, "--out", tmp_path / "<b>&.svg")
    page = ElementTree.parse(tmp_path / "<b>&.svg").getroot()
    texts = [text.text for text in page.findall("{*}text")]
    assert {"<b>&", "4.80 m", "1.20 m", "0.85 m", "18.0 m²"} <= set(texts)
    outline = page.find("{*}path[@class='floor']").get("d")[1:-2].replace("L", "").split()
    scale = int(next(text for text in texts if text.startswith("Scale")).split()[1][2:])
    assert page.get("width") == "297mm" and page.get("viewBox") == "0 0 297 210"
    assert np.ptp([float(point.split(",")[0]) for point in outline]) * scale == pytest.approx(4800, abs=5)


@given(st.floats(0, 100))
def test_feet_and_inches_are_within_a_quarter_of_an_inch(metres):
    feet, inches, half = re.fullmatch(r"(\d+)'-(\d+)(½?)\"", length_text(metres, "feet")).groups()
    assert int(inches) < 12 and 12 * int(feet) + int(inches) + len(half) / 2 == pytest.approx(
        metres / 0.0254, abs=0.251
    )


def test_a_plan_replaces_only_its_own_earlier_self(tmp_path):
    plan, other = floor_plan(mesh_of(BOX)), floor_plan(mesh_of(LAYOUT))
    for _ in range(2):
        plan.save(tmp_path / "plan.svg")
    with pytest.raises(InputError, match="another input"):
        other.save(tmp_path / "plan.svg")
    other.save(tmp_path / "plan.svg", overwrite=True)
    with pytest.raises(InputError, match=r"\.svg, \.dxf or \.json"):
        plan.save(tmp_path / "plan.pdf")


def test_what_is_not_a_room_gets_a_clear_error(tmp_path, capsys):
    ball, room = trimesh.creation.icosphere(3, 0.6), mesh_of(BOX)
    cases = [
        (
            "no walls",
            mesh_of(
                BOX, [SOFA], keep=lambda centres: (centres[:, 1] < 0.9) & (centres[:, 0] % 5 * (centres[:, 2] % 4) > 0)
            ),
        ),
        ("no walls", Surface(ball.vertices, ball.faces, np.zeros(ball.vertices.shape, np.uint8))),
        ("Is it in metres", replace(room, vertices=1000 * room.vertices)),
    ]
    for message, mesh in cases:
        with pytest.raises(SystemExit, match=rf"mesh\.ply: .*{message}"):
            run(capsys, "plan", saved(tmp_path / "mesh.ply", mesh), "--out", tmp_path / "out/plan.svg")
        assert not (tmp_path / "out").exists()
    assert summary(cases[0][1]) == ""


def test_a_scan_of_a_furnished_room(room, tour, tmp_path, capsys):
    apps.scanner_app(tmp_path / "scan", tour[::2])
    said = run(capsys, "plan", tmp_path / "scan", "--out", tmp_path / "plan.json", "--single-frame", "--no-refine")
    assert re.search(r"Wrote the plan to .*\n.*agree", said)
    width, _, depth = np.ptp(room.mesh.vertices[room.mesh.faces[room.face_material == 0]], axis=(0, 1))
    plan = read_plan(tmp_path / "plan.json")
    assert lengths(plan.walls) == pytest.approx(sorted([width, depth] * 2), abs=0.02)
    assert plan.ceiling_height == pytest.approx(ceiling_of(room), abs=0.015)


def test_rendered_furniture_keeps_out_of_the_walk():
    rng = np.random.default_rng(0)
    layout = layouts.l_shaped_room(rng)
    scene = interior(rng, layout)
    assert len(scene.subjects) > 5
    for pose in walks.look_around(layout.route)[::8]:
        assert render(scene, pose, typical_phone((24, 32)), (24, 32)).depth.min() > 0.15
