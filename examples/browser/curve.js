// The loss by step, on a log scale.

const MARGIN = { left: 48, right: 16, top: 10, bottom: 24 };

export class Curve {
  constructor(canvas) {
    this.canvas = canvas;
    this.points = [];
    canvas.oncontextrestored = () => this.draw();
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  clear() {
    this.points = [];
    this.draw();
  }

  add(step, loss) {
    if (loss > 0 && Number.isFinite(loss)) this.points.push([step, Math.log10(loss)]);
    if (this.points.length > 2000) this.points = this.points.filter((_, i) => i % 2 === 0);
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.draw());
  }

  draw() {
    const { canvas, points } = this;
    const { clientWidth: width, clientHeight: height } = canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);

    const levels = points.length ? points.map(([, level]) => level) : [-2.5, -0.5];
    const low = Math.floor(Math.min(...levels));
    const high = Math.max(Math.ceil(Math.max(...levels)), low + 1);
    const last = Math.max(points.at(-1)?.[0] ?? 0, 100);
    const x = (step) => MARGIN.left + (step / last) * (width - MARGIN.left - MARGIN.right);
    const y = (level) =>
      MARGIN.top + ((high - level) / (high - low)) * (height - MARGIN.top - MARGIN.bottom);

    pen.font = "11px Inter, system-ui, sans-serif";
    pen.textBaseline = "middle";
    pen.textAlign = "right";
    for (let level = high; level >= low; level -= Math.ceil((high - low) / 6)) {
      pen.fillStyle = "#322d33";
      pen.fillRect(x(0), Math.round(y(level)), x(last) - x(0), 1);
      pen.fillStyle = "#a59ba0";
      pen.fillText(Math.abs(level) > 4 ? `1e${level}` : Number(`1e${level}`), x(0) - 8, y(level));
    }
    pen.textAlign = "center";
    const unit = 10 ** Math.floor(Math.log10(last / 5));
    const gap = [1, 2, 5, 10].map((each) => each * unit).find((each) => last / each <= 6);
    for (let step = 0; step <= last; step += gap) {
      pen.fillText(step.toLocaleString("en"), x(step), height - 8);
    }
    if (!points.length) return;

    const line = new Path2D();
    for (const [step, level] of points) line.lineTo(x(step), y(level));
    Object.assign(pen, { strokeStyle: "#ff8f4d", lineWidth: 2, lineJoin: "round" });
    pen.stroke(line);
    line.lineTo(x(points.at(-1)[0]), y(low));
    line.lineTo(x(points[0][0]), y(low));
    pen.fillStyle = pen.createLinearGradient(0, y(high), 0, y(low));
    pen.fillStyle.addColorStop(0, "#ff8f4d50");
    pen.fillStyle.addColorStop(1, "#ff8f4d00");
    pen.fill(line);
  }
}
