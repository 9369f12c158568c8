"""A web server on loopback with the HiRISE archive's layout, which fails on request."""

import threading
import time
from collections import defaultdict
from datetime import datetime, timedelta
from email.utils import formatdate
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from p4dask import mars
from tests.helpers import fan, save, scene

LABEL = """PDS_VERSION_ID = PDS3
OBSERVATION_ID = "{obsid}"
OBJECT = IMAGE_MAP_PROJECTION
    MAP_SCALE = 0.25 <METERS/PIXEL>
    MAXIMUM_LATITUDE = -85.05 <DEG>
    MINIMUM_LATITUDE = -85.25 <DEG>
    EASTERNMOST_LONGITUDE = 181.2 <DEG>
    WESTERNMOST_LONGITUDE = 180.4 <DEG>
END_OBJECT = IMAGE_MAP_PROJECTION
GROUP = TIME_PARAMETERS
    START_TIME = 2024-03-01T10:00:00.500
END_GROUP = TIME_PARAMETERS
GROUP = INSTRUMENT_SETTING_PARAMETERS
    MRO:BINNING = (-9998, -9998, -9998, -9998, -9998, 4, -9998, -9998, -9998, -9998, 4, 4, 4, 4)
END_GROUP = INSTRUMENT_SETTING_PARAMETERS
GROUP = VIEWING_PARAMETERS
    SOLAR_LONGITUDE = 209.25 <DEG>
    NORTH_AZIMUTH = 90.8 <DEG>
END_GROUP = VIEWING_PARAMETERS
END
"""
_COLUMNS = {
    "OBSERVATION_ID": 15,
    "PRODUCT_ID": 21,
    "START_TIME": 24,
    "SOLAR_LONGITUDE": 10,
    **{f"{end}_{axis}": 10 for axis in ("LATITUDE", "LONGITUDE") for end in ("MINIMUM", "MAXIMUM")},
}


class Archive(ThreadingHTTPServer):
    """`faults[name]` lists what the next GETs of a file get: a status, "cut", "page" or "slow"."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), lambda *args: _Handler(*args, directory=folder))
        self.folder, self.url = Path(folder), f"http://127.0.0.1:{self.server_port}"
        self.faults, self.gets = defaultdict(list), defaultdict(list)
        self.ranges, self.retry_after = True, "0"
        self.busy = self.most_busy = 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def put(self, path, data):
        target = self.folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)
        return f"{self.url}/{path}"

    def add(self, image, label=True):
        obsid = image.name[:15]
        orbits = f"ORB_{obsid[4:8]}00_{obsid[4:8]}99"
        if label:
            self.put(
                f"RDR/ESP/{orbits}/{obsid}/{obsid}_COLOR.LBL", LABEL.format(obsid=obsid).encode()
            )
        return self.put(f"EXTRAS/RDR/ESP/{orbits}/{obsid}/{image.name}", image.read_bytes())

    def ithaca(self, scratch):
        """Two synthetic images in each of Mars years 36 and 37, with fans at 40 degrees."""
        rows = []
        for seed, day in enumerate(["2022-04-01", "2022-05-01", "2024-02-17", "2024-03-18"]):
            start = datetime.fromisoformat(day)
            when = start + timedelta(
                hours=(17.2 - mars.mean_solar_time(start, 180.8)) % 24 * 1.0275
            )
            obsid, ls = f"ESP_0{73500 + 400 * seed + 8000 * (seed > 1)}_0950", mars.season(when)[1]
            fans = [fan(x, y, 40, 110, 30) for x in (90, 420, 750) for y in range(50, 1300, 250)]
            pixels = scene((1400, 1012), seed, radius=22, extra=fans)[0].astype("uint16") * 4
            self.add(save(scratch / f"{obsid}_RGB.NOMAP.JP2", pixels, cratios=[20]))
            (label,) = self.folder.rglob(f"{obsid}_COLOR.LBL")
            time, text = when.isoformat(timespec="seconds"), label.read_text()
            label.write_text(
                text.replace("2024-03-01T10:00:00", time).replace("209.25", f"{ls:.2f}")
            )
            rows.append((f"{obsid}_COLOR", time, round(ls, 2), -85.15, 180.8))
        self.index(rows)

    def index(self, rows):
        """Each row is a product id, a time, Ls, a latitude and a longitude."""
        label, start = ["OBJECT = RDR_INDEX_TABLE"], 1
        for name, size in _COLUMNS.items():
            label += ["OBJECT = COLUMN", f"NAME = {name}", f"START_BYTE = {start}"]
            label += [f"BYTES = {size}", "END_OBJECT"]
            start += size + 1
        self.put("INDEX/RDRCUMINDEX.LBL", "\r\n".join([*label, "END_OBJECT", "END"]).encode())
        lines = []
        for product, when, ls, lat, lon in rows:
            box = (round(n, 3) for n in (lat - 0.1, lat + 0.1, lon - 0.3, lon + 0.3))
            cells = zip((product[:15], product, when, ls, *box), _COLUMNS.values(), strict=True)
            lines.append(",".join(str(cell).ljust(size) for cell, size in cells) + "\r\n")
        self.put("INDEX/RDRCUMINDEX.TAB", "".join(lines).encode())


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        server, path = self.server, Path(self.translate_path(self.path))
        if not path.is_file():
            return super().do_GET()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        server.gets[path.name].append((start, time.monotonic()))
        fault = server.faults[path.name].pop(0) if server.faults[path.name] else None
        if fault == "slow":
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
            time.sleep(0.3)
            server.busy -= 1
        data = path.read_bytes()
        status, body = 206 if start else 200, data[start:]
        headers = {"Last-Modified": formatdate(path.stat().st_mtime, usegmt=True)}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        if isinstance(fault, int) or not body:
            status, body, headers = fault or 416, b"", {"Retry-After": server.retry_after}
        elif fault in ("page", "unmarked page"):
            status, body = 200, b"<html>Down for maintenance</html>"
            headers = {"Content-Type": "text/html"} if fault == "page" else {}
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(body[: min(len(body), len(data) // 3)] if fault == "cut" else body)
        return None
