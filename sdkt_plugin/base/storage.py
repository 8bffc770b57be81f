"""Stored files: written whole or not at all, and stamped with a format name and version."""

import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from sdkt_plugin.base.errors import SdktError

if TYPE_CHECKING:
    from torch import Tensor


def cache_dir() -> Path:
    """Return the folder for decoded inputs and frozen features. All in it can be made again."""
    return Path(os.environ.get("SDKT_CACHE") or platformdirs.user_cache_dir("sdkt"))


def default_data_root() -> Path:
    """Return the folder of prepared datasets that is used when none is given."""
    return Path(os.environ.get("SDKT_DATA_ROOT") or platformdirs.user_data_dir("sdkt"))


def fingerprint(content: Any) -> str:
    """Return a stable hexadecimal digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def tensor_fingerprint(tensors: Mapping[str, "Tensor"]) -> str:
    """Return a hexadecimal digest of the names, shapes, types and bytes of some tensors."""
    import torch

    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tuple(tensor.shape)} {tensor.dtype}".encode())
        # A tensor of one number counts as contiguous whatever its stride, which bytes cannot have.
        flat = tensor.detach().cpu().contiguous().as_strided((tensor.numel(),), (1,))
        digest.update(flat.view(torch.uint8).numpy().data)
    return digest.hexdigest()


def under(prefix: str, tensors: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Return the tensors whose names start with `prefix`, under their names without it."""
    return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}


@contextmanager
def atomic_path(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a hidden file beside `path` to write; it replaces `path` only if the block succeeds."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if overwrite:
                scratch.replace(path)
            else:
                _create(path, scratch)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from error


def _create(path: Path, scratch: Path) -> None:
    """Give `scratch` the name `path` unless that is taken: unlike a rename, a link then fails."""
    try:
        os.link(scratch, path)
    except OSError:  # The name is taken, or the file system has no links.
        require_writable(path, overwrite=False)
        scratch.replace(path)


def require_writable(path: Path, *, overwrite: bool = True) -> None:
    """Refuse a place for a file before any work is spent on what is to go there."""
    try:
        if path.is_dir():
            raise SdktError(f"{path} is a folder; give the name of a file")
        if path.exists() and not path.is_file():
            raise SdktError(f"{path} is a device or a pipe; give the name of a file")
        if path.exists() and not overwrite:
            raise SdktError(f"{path} already exists; choose another name, or pass --overwrite")
        tempfile.TemporaryFile(dir=next(filter(Path.exists, path.absolute().parents))).close()
    except OSError as error:
        raise unwritable(path, error) from error


def unwritable(path: Path, error: OSError) -> SdktError:
    """Return the error to raise for a full disk, a read-only folder and the like."""
    return SdktError(
        f"cannot write {path}: {error.strerror or error}; choose a writable place with free space"
    )


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def _each_in_its_own_memory(tensors: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Copy the tensors that share memory, as tied weights do, since safetensors refuses those."""
    plain = {}
    taken = set()
    for name, tensor in tensors.items():
        on_cpu = tensor.detach().cpu().contiguous()
        memory = on_cpu.untyped_storage().data_ptr()
        plain[name] = on_cpu.clone() if memory in taken else on_cpu
        taken.add(memory)
    return plain


@dataclass(frozen=True)
class Format:
    """One kind of stored file, which is written atomically and stamped with its name and version.

    Reading raises `SdktError` for a file that is missing, damaged, of another kind or newer.

    Attributes:
        name: such as "sdkt-run".
        version: the one that is written. Every earlier one is read too.
    """

    name: str
    version: int

    def write_json(self, path: Path, content: Mapping[str, Any]) -> None:
        write_text(path, json.dumps(self._stamp(content), indent=1) + "\n")

    def read_json(self, path: Path) -> dict[str, Any]:
        with self._reading(path, ValueError):
            return self._unstamp(path, json.loads(path.read_bytes()))

    def write_tensors(
        self,
        path: Path,
        tensors: Mapping[str, "Tensor"],
        content: Mapping[str, Any],
        *,
        overwrite: bool = True,
    ) -> None:
        """Write a safetensors file whose header holds `content` and a checksum of everything."""
        from safetensors import SafetensorError
        from safetensors.torch import save_file

        plain = _each_in_its_own_memory(tensors)
        header = json.dumps(self._stamp(content))
        checksum = fingerprint([header, tensor_fingerprint(plain)])
        with atomic_path(path, overwrite=overwrite) as scratch:
            scratch.touch()
            usual_mode = scratch.stat().st_mode
            try:
                save_file(plain, scratch, {"sdkt": header, "sha256": checksum})
            except SafetensorError as error:  # That is how it reports a full disk.
                raise OSError(str(error)) from error
            if scratch.stat().st_mode != usual_mode:  # It may let only the owner read the file.
                scratch.chmod(usual_mode)

    def read_tensors(
        self, path: Path, *, mapped: bool = False
    ) -> tuple[dict[str, "Tensor"], dict[str, Any]]:
        """Return the tensors and the content that `write_tensors` was given.

        Args:
            mapped: leave the tensors in the file, and copy nothing. That suits only files that
                nobody writes into, such as those of the cache.
        """
        from safetensors import SafetensorError, safe_open

        with (
            self._reading(path, ValueError, SafetensorError),
            safe_open(path, framework="pt", backend="mmap" if mapped else "pread") as stored,
        ):
            metadata = stored.metadata() or {}
            header = metadata.get("sdkt", "{}")
            content = self._unstamp(path, json.loads(header))
            tensors = {}
            for name in stored.keys():  # noqa: SIM118
                tensor = stored.get_tensor(name)
                # A copy is aligned as torch's own tensors are, so its products round as theirs do.
                # Each is made at once, so that the file is never in memory twice.
                tensors[name] = tensor if mapped else tensor.clone()
            if metadata.get("sha256") != fingerprint([header, tensor_fingerprint(tensors)]):
                raise ValueError("its checksum does not match")
        return tensors, content

    def _stamp(self, content: Mapping[str, Any]) -> dict[str, Any]:
        return {"format": self.name, "format_version": self.version, **content}

    def _unstamp(self, path: Path, stored: Any) -> dict[str, Any]:
        if not isinstance(stored, dict) or stored.pop("format", None) != self.name:
            raise SdktError(f"{path} is not an {self.name} file; check the path")
        version = stored.pop("format_version", None)
        if not isinstance(version, int):
            raise ValueError("it has no format version")
        if version > self.version:
            raise SdktError(
                f"{path} has {self.name} format {version}, and this release reads up to "
                f"{self.version}; upgrade sdkt-plugin"
            )
        return stored

    @contextmanager
    def _reading(self, path: Path, *damage: type[Exception]) -> Iterator[None]:
        if not path.is_file():
            raise SdktError(f"there is no file {path}; check the path")
        try:
            yield
        except SdktError:
            raise
        except OSError as error:
            raise SdktError(f"cannot read {path}: {error.strerror or error}") from error
        except damage as error:
            raise SdktError(
                f"{path} is damaged ({error}); restore it from a copy or make it again"
            ) from error
