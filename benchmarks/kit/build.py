"""Write the GPU kit: all that a machine without a network needs to test and time its GPU.

    python benchmarks/kit/build.py FOLDER [--features FOLDER] [--python VERSION]...

With SDKT_TEST_DATA set, the kit takes a part of Omniglot and miniImageNet along.
"""

import argparse
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from configparser import ConfigParser
from importlib import metadata
from pathlib import Path
from posixpath import dirname
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parents[2]
MAX_BYTES = 55 * 2**20
# Too large to carry, so the machine must have them.
LARGE = {"torch", "numba", "numpy", "scipy", "scikit-learn", "matplotlib", "h5py", "pillow"}
# For tracking and for users' own files, which the kit has no use for.
UNUSED = {"mlflow", "sqlalchemy", "pyarrow", "imagecodecs", "tifffile"}
TOOLS = ["pip", "pytest", "hypothesis", "tabulate", "threadpoolctl", "fastrvm", "sklearn-rvm"]
PACKAGE = ["sdkt_plugin", "adapters", "tune_configs", "setup.cfg", "README.md", "LICENSE"]
CHECKS = ["tests", "benchmarks", "pyproject.toml"]
# Each dataset's archive under SDKT_TEST_DATA, and how many classes and images a class to take.
IMAGES = {
    "omniglot": ("omniglot/images_background.zip", 300, 20),
    "miniimagenet": ("miniimagenet/miniimagenet_84_val.zip", 10, 80),
}
FEATURE_CLASSES, FEATURES_A_CLASS = 300, 200


def build(kit: Path, features: Path | None, pythons: list[str]) -> None:
    """Fill an empty folder."""
    copy(CHECKS, kit)
    shutil.copy(Path(__file__).with_name("run.sh"), kit)
    if folder := os.environ.get("SDKT_TEST_DATA"):
        for name, (archive, classes, each) in IMAGES.items():
            if (source := Path(folder, archive)).exists():
                take_images(source, kit / "data" / f"{name}.zip", classes, each)
            else:
                print(f"The kit goes without {name}, since there is no {source}")
    for path in features.glob("*.safetensors") if features else ():
        take_features(path, kit / "features" / path.name)

    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    needs = [Requirement(line) for line in config["options"]["install_requires"].split("\n")[1:]]
    pins = pinned([*needs, *map(Requirement, TOOLS)])
    with TemporaryDirectory() as scratch:
        copy([*PACKAGE, "pyproject.toml"], Path(scratch))
        name = fingerprint(pins, kit, Path(scratch))
        pip("wheel", "--no-build-isolation", "--wheel-dir", kit / "wheels", scratch)
    tags = [f"--platform=manylinux_2_{glibc}_{platform.machine()}" for glibc in range(28, 16, -1)]
    tags.append(f"--platform=manylinux2014_{platform.machine()}")
    for version in pythons:
        wanted = "--only-binary=:all:", f"--python-version={version}", *tags, *pins
        pip("download", "--dest", kit / "wheels", *wanted)
    contents = {
        "name": name,
        "pythons": pythons,
        "carried": ["sdkt-plugin", *pins],
        "expected": sorted(LARGE),
    }
    (kit / "kit.json").write_text(json.dumps(contents, indent=2))


def copy(names: list[str], folder: Path) -> None:
    litter = shutil.ignore_patterns("__pycache__", "fixtures")
    for name in names:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=litter)
        else:
            shutil.copy(ROOT / name, folder)


def pinned(needs: Iterable[Requirement]) -> list[str]:
    """These packages and all that they need, at the versions installed here, but no large one."""
    versions, waiting = {}, list(needs)
    while waiting:
        need = waiting.pop()
        name = canonicalize_name(need.name)
        applies = not need.marker or need.marker.evaluate({"extra": ""})
        if applies and name not in {*versions, *LARGE, *UNUSED}:
            versions[name] = metadata.version(name)
            waiting += map(Requirement, metadata.requires(name) or ())
    return sorted(f"{name}=={version}" for name, version in versions.items())


def pip(command: str, *arguments: str | Path) -> None:
    words = [sys.executable, "-m", "pip", command, "--quiet", "--no-deps", *arguments]
    finished = subprocess.run(words, capture_output=True, text=True)
    if finished.returncode:
        raise SystemExit(f"pip {command} failed:\n{finished.stderr}")


def fingerprint(pins: list[str], *folders: Path) -> str:
    """The same for the same sources and data, so that a kit that is built again can resume."""
    digest = hashlib.sha256(" ".join(pins).encode())
    for folder in folders:
        for path in filter(Path.is_file, sorted(folder.rglob("*"))):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:8]


def take_images(source: Path, target: Path, classes: int, each: int) -> None:
    target.parent.mkdir(exist_ok=True)
    with ZipFile(source) as whole, ZipFile(target, "w", ZIP_DEFLATED) as part:
        by_class = defaultdict(list)
        for name in sorted(whole.namelist()):
            if name.endswith((".png", ".jpg")):
                by_class[dirname(name)].append(whole.getinfo(name))
        for members in list(by_class.values())[:classes]:
            for member in members[:each]:
                part.writestr(member, whole.read(member))


def take_features(source: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    stored = load_file(source)
    labels = stored["labels"]
    members = ((labels == label).nonzero()[0] for label in sorted(set(labels))[:FEATURE_CLASSES])
    chosen = [item for items in members for item in items[:FEATURES_A_CLASS]]
    save_file({name: values[chosen] for name, values in stored.items()}, target)
    target.chmod(0o644)  # Another user may run the kit.


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--features", type=Path, help="as export_features.py writes them")
    parser.add_argument("--python", action="append", help="default: 3.12, and this Python's")
    options = parser.parse_args()
    kit, features = options.folder, options.features
    if features and not any(features.glob("*.safetensors")):
        parser.error(f"{features} holds no features; write them with export_features.py")
    if kit.exists() and not (kit / "kit.json").exists():
        parser.error(f"{kit} exists and is not a kit; name a new folder")
    pythons = options.python or sorted({"3.12", "{}.{}".format(*sys.version_info)})

    with TemporaryDirectory() as scratch:
        build(Path(scratch), features, pythons)
        size = sum(path.stat().st_size for path in Path(scratch).rglob("*"))
        if size > MAX_BYTES:
            parser.error(
                f"the kit would take {size / 2**20:.1f} MiB, past {MAX_BYTES // 2**20}; "
                "name one --python, or leave --features out"
            )
        # Results that were written into the kit stay.
        for name in ("wheels", "tests", "benchmarks", "data", "features"):
            shutil.rmtree(kit / name, ignore_errors=True)
        shutil.copytree(scratch, kit, dirs_exist_ok=True)
        kit.chmod(0o755)
    print(f"{kit}: {size / 2**20:.1f} MiB, for Python {' and '.join(pythons)}")


if __name__ == "__main__":
    main()
