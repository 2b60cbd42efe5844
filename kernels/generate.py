"""Compiles the Slang kernels. Run this after changing one, to rewrite the Metal that exports carry.

python kernels/generate.py
"""

import ctypes
import re
from importlib.util import find_spec
from pathlib import Path

SOURCES = Path(__file__).parent
METAL = SOURCES.parent / "src/promptmoge/device/metal"
_POINTER = ctypes.c_void_p


def entry_points() -> dict[str, Path]:
    return {
        name: path
        for path in sorted(SOURCES.glob("*.slang"))
        for name in re.findall(r"\]\nvoid (\w+)\(", path.read_text())
    }


class Compiler:
    """slangpy's wheel has the compiler as a library only, so this calls its C interface."""

    def __init__(self) -> None:
        package = Path(find_spec("slangpy").origin).parent
        self.slang = slang = ctypes.CDLL(str(next(package.glob("libslang-compiler.*"))))
        slang.spCreateSession.restype = slang.spCreateCompileRequest.restype = _POINTER
        slang.spGetDiagnosticOutput.restype = slang.spGetEntryPointSource.restype = ctypes.c_char_p
        self.session = _POINTER(slang.spCreateSession(None))

    def compile(self, kernel: str, target: str) -> str:
        """`target` is metal or wgsl."""
        slang = self.slang
        request = _POINTER(slang.spCreateCompileRequest(self.session))
        words = [str(entry_points()[kernel]), "-target", target, "-entry", kernel, "-line-directive-mode", "none"]
        arguments = (ctypes.c_char_p * len(words))(*(word.encode() for word in words))
        if slang.spProcessCommandLineArguments(request, arguments, len(words)) or slang.spCompile(request):
            raise RuntimeError(slang.spGetDiagnosticOutput(request).decode())
        if target == "wgsl":
            return slang.spGetEntryPointSource(request, 0).decode()
        blob = _POINTER()
        slang.spGetTargetCodeBlob(request, 0, ctypes.byref(blob))
        # A COM object, whose methods 3 and 4 give the address and the size of its text.
        methods = ctypes.cast(blob, ctypes.POINTER(ctypes.POINTER(_POINTER)))[0]
        start, size = (ctypes.CFUNCTYPE(ctypes.c_size_t, _POINTER)(methods[slot])(blob) for slot in (3, 4))
        return f"// Generated from kernels/{entry_points()[kernel].name}.\n" + ctypes.string_at(start, size).decode()


if __name__ == "__main__":
    compiler = Compiler()
    for stale in METAL.glob("*.metal"):
        stale.unlink()
    for name in entry_points():
        (METAL / f"{name}.metal").write_text(compiler.compile(name, "metal"))
