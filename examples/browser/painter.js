// Draws a tensor of colours straight from its GPU buffer. Nothing passes through the CPU.

const shader = (width) => `
  @group(0) @binding(0) var<storage> colours: array<f32>;

  @vertex fn corner(@builtin(vertex_index) i: u32) -> @builtin(position) vec4f {
    return vec4f(f32(i & 1) * 4 - 1, f32(i & 2) * 2 - 1, 0, 1);
  }

  @fragment fn pixel(@builtin(position) at: vec4f) -> @location(0) vec4f {
    let i = 3 * (u32(at.y) * ${width} + u32(at.x));
    return vec4f(colours[i], colours[i + 1], colours[i + 2], 1);
  }`;

export function painter(device, width, height) {
  const canvas = new OffscreenCanvas(width, height);
  const context = canvas.getContext("webgpu");
  const format = navigator.gpu.getPreferredCanvasFormat();
  context.configure({ device, format });
  const module = device.createShaderModule({ code: shader(width) });
  const pipeline = device.createRenderPipeline({
    layout: "auto",
    vertex: { module },
    fragment: { module, targets: [{ format }] },
  });

  // It takes what `ingle.wgpu.as_buffer` gives.
  return ({ buffer, offset, size }) => {
    const entries = [{ binding: 0, resource: { buffer, offset, size } }];
    const view = context.getCurrentTexture().createView();
    const encoder = device.createCommandEncoder();
    const pass = encoder.beginRenderPass({
      colorAttachments: [{ view, loadOp: "clear", storeOp: "store" }],
    });
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }));
    pass.draw(3);
    pass.end();
    device.queue.submit([encoder.finish()]);
    return canvas.transferToImageBitmap();
  };
}

// Some set-ups compute well, but lose the device when it draws. Find out on a spare one.
export async function canPaint() {
  try {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice();
    const buffer = device.createBuffer({ size: 12, usage: GPUBufferUsage.STORAGE });
    const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    pen.drawImage(painter(device, 1, 1)({ buffer }), 0, 0);
    await device.queue.onSubmittedWorkDone();
    device.destroy();
    return pen.getImageData(0, 0, 1, 1).data[3] === 255;
  } catch {
    return false;
  }
}
