"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const [width, height] = data.size;
const byId = (id) => document.getElementById(id);

// At zoom 0 a stored pixel is one on the screen, and each step down is one halving.
const at = (x, y) => [-y, x];
const bounds = L.latLngBounds(at(0, 0), at(width, height));
const zooms = { minZoom: -data.halvings, maxZoom: 4 };
const map = L.map("viewer", { crs: L.CRS.Simple, attributionControl: false, ...zooms });
map.setMaxBounds(bounds.pad(0.5));

const layers = data.layers.map((folder, index) =>
  L.tileLayer(`${folder}/{level}_{x}_{y}.${index ? "png" : "jpg"}`, {
    ...zooms,
    level: ({ z }) => -z,
    maxNativeZoom: 0,
    tileSize: data.tile,
    zIndex: index,
    bounds,
  }),
);
layers[0].addTo(map);

const arrows = L.polyline(
  data.arrows.map(([x, y, tipX, tipY]) => {
    const [backX, backY] = [(x - tipX) / 4, (y - tipY) / 4];
    const barb = (side) => at(tipX + backX + side * backY, tipY + backY - side * backX);
    return [at(x, y), at(tipX, tipY), barb(0.5), at(tipX, tipY), barb(-0.5)];
  }),
  { color: "#fff", weight: 1.5, interactive: false, smoothFactor: 0, renderer: L.canvas() },
);

function follow(box, layer) {
  const update = () => (box.checked ? layer.addTo(map) : layer.remove());
  box.addEventListener("change", update);
  update();
}

function fade() {
  for (const layer of layers.slice(1)) layer.setOpacity(Number(byId("opacity").value));
}

// It opens at the top, as large as the strip's width allows.
const zoom = Math.min(Math.floor(Math.log2(map.getSize().x / width)), 1);
map.setView(at(width / 2, Math.min(map.getSize().y / 2 ** zoom, height) / 2), zoom);
for (const box of document.querySelectorAll("[data-layer]")) follow(box, layers[box.dataset.layer]);
follow(byId("arrows"), arrows);
fade();
byId("opacity").addEventListener("input", fade);
byId("whole").addEventListener("click", () => map.fitBounds(bounds));
byId("pixels").addEventListener("click", () => map.setZoom(3));

map.on("mousemove", ({ latlng }) => {
  byId("pointer").textContent = `x ${Math.floor(latlng.lng)}, y ${Math.floor(-latlng.lat)}`;
});
if (data.metres) {
  const distance = map.distance.bind(map);
  map.distance = (from, to) => distance(from, to) * data.metres;
  L.control.scale({ imperial: false }).addTo(map);
}
