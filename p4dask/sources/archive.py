"""Where things are in the HiRISE archive of the PDS, and where the catalogs are published."""

from p4dask.settings import setting
from p4dask.sources.locations import Location, Where
from p4dask.sources.products import orbit_of

# The Zenodo record of each catalog version, and its files with their MD5 sums.
CATALOGS = {
    "v1.1": (
        8102805,
        {
            "P4_catalog_v1.1_L1C_cut_0.5_fan.csv.zip": "71ff51ff79d6e975f704f19b1996d8ea",
            "P4_catalog_v1.1_L1C_cut_0.5_blotch.csv.zip": "f4d0c101f65abbaf34e092620133d56e",
            "P4_catalog_v1.1_metadata.csv.zip": "c0dc46e0fc3d259c30afaec412074eae",
            "P4_catalog_v1.1_tile_coords_final.csv.zip": "6b9a917a6997f1aa01cfef4322cabd81",
            "region_names.zip": "9101c7a0f8e248c9ffe9c07869da5635",
        },
    ),
    "v3.1": (
        21917907,
        {
            "P4_catalog_v3.1_L1C_cut_0.5_fan_meta_merged.csv": "a8c4b19b3e3a3b5899bf55bc597ac5d6",
            "P4_catalog_v3.1_L1C_cut_0.5_blotch_meta_merged.csv": (
                "2d6bd5d833244a224e3bc8f73aa5d6e0"
            ),
            "P4_catalog_v3.1_metadata.csv": "0245c87ebfa6afc30e4dc826c3c468b0",
            "P4_catalog_v3.1_tile_coords_final.csv": "2e206ba6bebf8d293c28bfc52886080c",
            "P4_catalog_v3.1_region_names.csv": "9090f80faeb215819215362d2800bec6",
        },
    ),
}


def root(archive: Where | None = None) -> Location:
    return Location.of(archive or setting("archive"))


def image(archive: Location, obsid: str, browse: bool = False) -> Location:
    """An observation's RGB.NOMAP product.

    >>> image(Location("/PDS"), "ESP_011296_0975")
    /PDS/EXTRAS/RDR/ESP/ORB_011200_011299/ESP_011296_0975/ESP_011296_0975_RGB.NOMAP.JP2
    """
    ending = "browse.jpg" if browse else "JP2"
    return archive / f"EXTRAS/{_folder(obsid)}/{obsid}_RGB.NOMAP.{ending}"


def label(archive: Location, obsid: str) -> Location:
    return archive / f"{_folder(obsid)}/{obsid}_COLOR.LBL"


def index(archive: Location) -> tuple[Location, Location]:
    """The label and the table of the cumulative index."""
    return archive / "INDEX/RDRCUMINDEX.LBL", archive / "INDEX/RDRCUMINDEX.TAB"


def root_of(file: Location, obsid: str) -> Location | None:
    """The archive, or copy of it, in which an observation's file lies; None if it lies in none."""
    top, found, _ = file.url.partition(f"/EXTRAS/{_folder(obsid)}/")
    return Location(top) if found and "?" not in file.url else None


def catalog_files(version: str) -> dict[Location, str]:
    record, sums = CATALOGS[version]
    files = Location.of(setting("catalog-records")) / f"{record}/files"
    return {files / name: md5 for name, md5 in sums.items()}


def _folder(obsid: str) -> str:
    first = (orbit_of(obsid) or 0) // 100 * 100
    return f"RDR/{obsid[:3]}/ORB_{first:06d}_{first + 99:06d}/{obsid}"
