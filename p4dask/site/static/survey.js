"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000", "#777"];

// Leaflet takes a string for HTML, so names reach it only as elements.
function asText(text) {
  return Object.assign(document.createElement("span"), { textContent: text });
}

function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const rows = [...table.tBodies[0].rows].sort((one, other) => {
    const [a, b] = [one, other].map((row) => row.cells[heading.cellIndex]);
    if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent; // blanks last
    return sign * (a.dataset.number - b.dataset.number || a.textContent.localeCompare(b.textContent));
  });
  table.tBodies[0].append(...rows);
}

function drawMap() {
  const options = { crs: L.CRS.Simple, minZoom: -3, maxZoom: 8, zoomSnap: 0.25 };
  const map = L.map("map", { ...options, attributionControl: false, scrollWheelZoom: false });
  const grid = { color: "#bbb", weight: 1, fill: false, interactive: false };
  const label = { permanent: true, direction: "right", className: "label" };
  const all = L.latLngBounds([[0, 0]]);
  const years = [...new Set(data.footprints.map((each) => each.year))].sort();
  const regions = new Map();
  const strips = data.footprints.map(({ name, link, region, year, corners }) => {
    const color = COLOURS[years.indexOf(year) % COLOURS.length];
    const strip = L.polygon(corners.map(([x, y]) => [y, x]), { color, weight: 1, fillOpacity: 0.1 });
    strip.bindTooltip(asText(`${name}, Mars year ${year}`), { sticky: true });
    strip.on("click", () => location.assign(link));
    all.extend(strip.getBounds());
    if (region) regions.set(region, strip.getBounds().extend(regions.get(region)));
    return strip;
  });
  map.fitBounds(all.pad(0.1));
  for (const [latitude, radius] of Object.entries(data.parallels)) {
    L.circle([0, 0], { ...grid, radius }).addTo(map);
    L.tooltip([radius, 0], label).setContent(`${latitude}° S`).addTo(map);
  }
  const reach = Math.max(...Object.values(data.parallels));
  for (let angle = 0; angle < 6.2; angle += Math.PI / 6) {
    L.polyline([[0, 0], [reach * Math.cos(angle), reach * Math.sin(angle)]], grid).addTo(map);
  }
  for (const strip of strips) strip.addTo(map);
  for (const [region, bounds] of regions) {
    L.circleMarker(bounds.getCenter(), { radius: 4, color: "#222", weight: 1, fillOpacity: 0.8 })
      .bindTooltip(asText(region), label)
      .on("click", () => map.fitBounds(bounds))
      .addTo(map);
  }
}

for (const heading of document.querySelectorAll("#observations th")) {
  heading.addEventListener("click", () => sortBy(heading));
}
if (data.footprints.length) drawMap();
