"""Replays a manifest's GPU programs through wgpu, as the Swift package does through Metal."""

from functools import cache

import numpy as np
import pytest
import wgpu
from generate import Compiler


@cache
def device():
    if not (adapters := [a for a in wgpu.gpu.enumerate_adapters_sync() if a.info["backend_type"] != "OpenGL"]):
        pytest.skip("needs a GPU, or Mesa's Vulkan driver (mesa-vulkan-drivers)")
    return adapters[0].request_device_sync()


@cache
def compiler():
    return Compiler()


@cache
def pipeline(kernel):
    module = device().create_shader_module(code=compiler().compile(kernel, "wgsl"))
    return device().create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": kernel})


class Gpu:
    def __init__(self, buffers, weights):
        usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
        self.buffers = {
            name: device().create_buffer(size=entry["bytes"], usage=usage) for name, entry in buffers.items()
        }
        for name, entry in buffers.items():
            if "offset" in entry:
                self.write(**{name: np.frombuffer(weights, np.uint8, entry["bytes"], entry["offset"])})

    def write(self, **arrays):
        for name, array in arrays.items():
            device().queue.write_buffer(self.buffers[name], 0, np.ascontiguousarray(array))
        return self

    def read(self, name, count, dtype=np.float32):
        return np.frombuffer(device().queue.read_buffer(self.buffers[name]), dtype, count).copy()

    def run(self, *programs):
        encoder = device().create_command_encoder()
        for dispatch in (dispatch for program in programs for dispatch in program):
            numbers = np.pad(np.uint32(dispatch["numbers"]), (0, -len(dispatch["numbers"]) % 4))
            bound = [device().create_buffer_with_data(data=numbers, usage=wgpu.BufferUsage.UNIFORM)]
            bound += [self.buffers[name] for name in dispatch["buffers"]]
            entries = [{"binding": n, "resource": {"buffer": buffer}} for n, buffer in enumerate(bound)]
            kernel, work = pipeline(dispatch["kernel"]), encoder.begin_compute_pass()
            work.set_pipeline(kernel)
            work.set_bind_group(0, device().create_bind_group(layout=kernel.get_bind_group_layout(0), entries=entries))
            work.dispatch_workgroups(*dispatch["groups"])
            work.end()
        device().queue.submit([encoder.finish()])
        return self
