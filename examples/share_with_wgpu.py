"""One GPU and two buffers, shared between a plain wgpu-py program and Ingle with no copy.

The application's shader makes a wave, Ingle normalises it, and the application reads the result.
"""

import numpy as np
import wgpu

import ingle

SAMPLES = 1024
WAVE = """
@group(0) @binding(0) var<storage, read_write> wave: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    wave[id.x] = 10.0 + 3.0 * sin(f32(id.x) * 0.05);
}
"""


def make_wave(gpu: wgpu.GPUDevice) -> wgpu.GPUBuffer:
    """The application's own work, which knows nothing of Ingle."""
    buffer = gpu.create_buffer(size=4 * SAMPLES, usage="STORAGE|COPY_SRC")
    module = gpu.create_shader_module(code=WAVE)
    pipeline = gpu.create_compute_pipeline(layout="auto", compute={"module": module})
    bind_group = gpu.create_bind_group(
        layout=pipeline.get_bind_group_layout(0), entries=[{"binding": 0, "resource": buffer}]
    )
    encoder = gpu.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(0, bind_group)
    compute.dispatch_workgroups(SAMPLES // 64)
    compute.end()
    gpu.queue.submit([encoder.finish()])
    return buffer


def main() -> None:
    adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    gpu = adapter.request_device_sync()
    device = ingle.Device.wgpu_options().setup(ingle.WgpuSetup(adapter, gpu, gpu.queue)).init()

    wave = ingle.wgpu.from_buffer(make_wave(gpu), SAMPLES, ingle.float32, device=device)
    shared = ingle.wgpu.as_buffer((wave - wave.mean()) / wave.std())

    values = np.frombuffer(gpu.queue.read_buffer(shared.buffer, shared.offset, shared.size), "f4")
    print(f"on {adapter.info['device']}")
    print(f"Ingle sees a mean of {wave.mean().item():.1f}")
    print(f"wgpu sees a mean of {abs(values.mean()):.3f} and a deviation of {values.std():.3f}")


if __name__ == "__main__":
    main()
