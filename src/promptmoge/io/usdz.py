"""USDZ, for AR Quick Look on iPhones and iPads."""

from pathlib import Path

import numpy as np

from promptmoge.extras import needs_extra
from promptmoge.geometry.triangles import vertex_normals
from promptmoge.io.scratch import scratch_folder
from promptmoge.io.writers import linear_colours, texture_jpeg
from promptmoge.types.surface import Surface

with needs_extra("room"):
    from pxr import Sdf, Usd, UsdGeom, UsdShade, Vt

_TYPES = Sdf.ValueTypeNames
_LAYER, _ATLAS = "scan.usdc", "texture.jpg"


def _shader(material: UsdShade.Material, name: str, kind: str) -> UsdShade.Shader:
    shader = UsdShade.Shader.Define(material.GetPrim().GetStage(), material.GetPath().AppendChild(name))
    shader.CreateIdAttr(kind)
    return shader


def _bind_texture(mesh: UsdGeom.Mesh) -> None:
    """A matt surface, since Quick Look has no unlit one."""
    material = UsdShade.Material.Define(mesh.GetPrim().GetStage(), "/Scan/Photos")
    reader = _shader(material, "Coordinates", "UsdPrimvarReader_float2")
    reader.CreateInput("varname", _TYPES.String).Set("st")
    atlas = _shader(material, "Atlas", "UsdUVTexture")
    atlas.CreateInput("file", _TYPES.Asset).Set(_ATLAS)
    atlas.CreateInput("st", _TYPES.Float2).ConnectToSource(reader.CreateOutput("result", _TYPES.Float2))
    for name, value in (("wrapS", "clamp"), ("wrapT", "clamp"), ("sourceColorSpace", "sRGB")):
        atlas.CreateInput(name, _TYPES.Token).Set(value)
    matt = _shader(material, "Surface", "UsdPreviewSurface")
    matt.CreateInput("diffuseColor", _TYPES.Color3f).ConnectToSource(atlas.CreateOutput("rgb", _TYPES.Float3))
    matt.CreateInput("roughness", _TYPES.Float).Set(1.0)
    matt.CreateInput("metallic", _TYPES.Float).Set(0.0)
    material.CreateSurfaceOutput().ConnectToSource(matt.CreateOutput("surface", _TYPES.Token))
    UsdShade.MaterialBindingAPI.Apply(mesh.GetPrim()).Bind(material)


def _stage(surface: Surface) -> Usd.Stage:
    stage = Usd.Stage.CreateInMemory()
    UsdGeom.SetStageUpAxis(stage, UsdGeom.Tokens.y)
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    stage.SetDefaultPrim(UsdGeom.Xform.Define(stage, "/Scan").GetPrim())
    Usd.ModelAPI(stage.GetDefaultPrim()).SetKind("component")

    def vectors(array: np.ndarray) -> Vt.Vec3fArray:
        return Vt.Vec3fArray.FromNumpy(np.ascontiguousarray(array, np.float32))

    def integers(array: np.ndarray) -> Vt.IntArray:
        return Vt.IntArray.FromNumpy(array.astype(np.int32).ravel())

    mesh = UsdGeom.Mesh.Define(stage, "/Scan/Mesh")
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)
    mesh.CreateDoubleSidedAttr(surface.double_sided)
    mesh.CreatePointsAttr(vectors(surface.vertices))
    mesh.CreateExtentAttr(vectors(np.array([surface.vertices.min(0), surface.vertices.max(0)])))
    mesh.CreateNormalsAttr(vectors(vertex_normals(surface.vertices, surface.faces)))
    mesh.CreateFaceVertexCountsAttr(integers(np.full(len(surface.faces), 3)))
    mesh.CreateFaceVertexIndicesAttr(integers(surface.faces))
    if surface.texture is None:
        mesh.CreateDisplayColorPrimvar(UsdGeom.Tokens.vertex).Set(vectors(linear_colours(surface.colours)))
    else:
        _, uv, corners = surface.split_at_seams()
        st = UsdGeom.PrimvarsAPI(mesh).CreatePrimvar("st", _TYPES.TexCoord2fArray, UsdGeom.Tokens.faceVarying)
        st.Set(Vt.Vec2fArray.FromNumpy(np.column_stack([uv[:, 0], 1 - uv[:, 1]])))
        st.SetIndices(integers(corners))
        _bind_texture(mesh)
    return stage


def write_usdz(path: Path, surface: Surface) -> None:
    with scratch_folder(path.parent) as parts:
        stage = _stage(surface)
        if not stage.GetRootLayer().Export(str(parts / _LAYER)):
            raise OSError(f"could not write {path.name}")
        if surface.texture is not None:
            (parts / _ATLAS).write_bytes(texture_jpeg(surface.texture.image))
        with Sdf.ZipFileWriter.CreateNew(str(path)) as package:
            for name in (_LAYER, _ATLAS) if surface.texture else (_LAYER,):  # the layer must come first
                package.AddFile(str(parts / name), name)
