import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PLACES = {
    "sdkt_plugin": "sdkt_plugin",
    "adapters": "sdkt_adapters",
    "tune_configs": "sdkt_plugin/tune_configs",
}


def test_the_wheel_holds_every_source_file_under_two_top_level_names(tmp_path):
    for folder in PLACES:
        shutil.copytree(
            ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    expected = {
        f"{place}/{path.relative_to(tmp_path / folder).as_posix()}"
        for folder, place in PLACES.items()
        for path in (tmp_path / folder).rglob("*.*")
    }
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "."]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    (wheel,) = tmp_path.glob("*.whl")
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert shipped == expected
    assert shipped >= {"sdkt_plugin/py.typed", "sdkt_adapters/py.typed"}
