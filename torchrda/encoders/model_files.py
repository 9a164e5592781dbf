"""The small files of a model, from its folder or from the hub."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchrda.encoders.hub import fetching


class ModelFiles:
    """The files of the model `name`. One that cannot be reached is never taken for one that it lacks."""

    def __init__(self, name: str) -> None:
        import huggingface_hub as hub

        self.name, self.folder, self.local = name, Path(name), Path(name).is_dir()
        if not self.local:  # the folder is the cache's, for the commit whose configuration was last read
            with fetching(name):
                config: Any = hub.try_to_load_from_cache(name, "config.json")
                self.folder = Path(config or hub.hf_hub_download(name, "config.json")).parent

    def find(self, file: str) -> Path | None:
        """Its place on this machine, or None if the model has no such `file`."""
        if (self.folder / file).is_file():
            return self.folder / file
        with fetching(self.name):
            return None if self.local or self._known_absent(file) else self._download(file)

    def read(self, file: str) -> Any:
        """The content of a JSON `file`, which is empty if the model has none."""
        path = self.find(file)
        with fetching(self.name):
            return json.loads(path.read_bytes()) if path else {}

    def _note(self, file: str) -> Path:
        """The empty file by which the hub's cache says that the model has no such `file`."""
        return self.folder.parents[1] / ".no_exist" / self.folder.name / file

    def _known_absent(self, file: str) -> bool:
        import huggingface_hub as hub

        with suppress(Exception):  # a recent client caches the list of files when it downloads a whole model
            return all(x.path != file for x in hub.get_cached_repo_tree(self.name, revision=self.folder.name))
        return self._note(file).exists()

    def _download(self, file: str) -> Path | None:
        from huggingface_hub import hf_hub_download, list_repo_files
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

        try:
            return Path(hf_hub_download(self.name, file, revision=self.folder.name))
        except LocalEntryNotFoundError as error:
            # A mirror may answer with a bare 404, and so may a proxy. Only the list of files can tell.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if status != 404 or file in list_repo_files(self.name):
                raise OSError(f"The hub cannot be reached, and its cache lacks {file}.") from error
        except EntryNotFoundError:
            pass
        with suppress(OSError):  # the cache may be read-only
            self._note(file).parent.mkdir(parents=True, exist_ok=True)
            self._note(file).touch()
        return None
