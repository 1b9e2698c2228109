// The picture that the network learns. Each painter returns its pixels.

function gradient(pen, top, bottom, ...colours) {
  const fill = pen.createLinearGradient(0, top, 0, bottom);
  colours.forEach((colour, i) => fill.addColorStop(i / (colours.length - 1), colour));
  return fill;
}

// The coordinates run from 0 to 100.
export function paintLandscape(pen) {
  const fill = (style, path) => {
    pen.fillStyle = style;
    pen.fill(new Path2D(path));
  };
  const pine = (x, y, size) =>
    [0, 1, 2].map((i) => `M${x} ${y + i * size}l${size * (1 + i / 3)} ${size * 2}h${-size * (2 + (2 * i) / 3)}z`).join("");
  pen.save();
  pen.scale(pen.canvas.width / 100, pen.canvas.height / 100);
  fill(gradient(pen, 0, 66, "#241b52", "#8a3a7a", "#f2694b", "#ffc971"), "M0 0h100v100H0z");
  fill(gradient(pen, 20, 52, "#fff6cf", "#ffd27a"), "M46 37a16 16 0 1 0 0-.01z");
  fill(gradient(pen, 34, 70, "#7b3a78", "#c9596a"), "M0 52L20 35L36 52L47 46L66 60L84 44L100 55V70H0z");
  fill(gradient(pen, 50, 72, "#3c2660", "#66336d"), "M0 60L14 52L40 66L58 68L80 58L100 64V72H0z");
  fill(gradient(pen, 71, 100, "#f08a5d", "#6a3a78", "#1f2352"), "M0 71h100v29H0z");
  fill("#ffe0a0", "M49 74h26v2.4H49zM53 80h18v2.4H53zM57 86h10v2.4H57z");
  fill("#130f26", `M0 84Q24 84 44 100H0z${pine(12, 62, 6)}${pine(26, 75, 4.4)}`);
  pen.restore();
  return pen.getImageData(0, 0, pen.canvas.width, pen.canvas.height);
}

// Its middle square.
export function paintPhoto(pen, photo) {
  const side = Math.min(photo.width, photo.height);
  const { width, height } = pen.canvas;
  Object.assign(pen, { fillStyle: "white", imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, width, height);
  const [left, top] = [(photo.width - side) / 2, (photo.height - side) / 2];
  pen.drawImage(photo, left, top, side, side, 0, 0, width, height);
  return pen.getImageData(0, 0, width, height);
}
