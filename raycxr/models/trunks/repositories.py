"""A model in the Hugging Face hub's form: on the hub itself, or in a local folder."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raycxr.errors import InputError
from raycxr.models.settings import ModelSettings
from raycxr.storage.hub import hub_file


@dataclass(frozen=True)
class Repository:
    name: str  # OWNER/NAME, or a folder

    @classmethod
    def of(cls, settings: ModelSettings) -> Repository:
        is_named = settings.weights in ("pretrained", "random")
        name = settings.name if is_named else settings.weights
        folder = Path(name).expanduser()
        if folder.is_dir():
            return cls(str(folder))
        if not is_named or name.startswith(("/", ".", "~")):
            raise InputError(
                f"{settings.architecture} needs the folder {folder}, with the model's config.json "
                "and weights, but there is no such folder."
            )
        return cls(name)

    def file(self, *names: str) -> Path:
        """Return the first of these files that the repository has."""
        for name in names:
            is_local = Path(self.name).is_dir()
            found = Path(self.name, name) if is_local else hub_file(self.name, name)
            if found and found.is_file():
                return found
        raise InputError(f"{self.name} has no {names[0]}, which raycxr needs to use its model.")

    def json(self, *names: str) -> dict[str, Any]:
        return dict(json.loads(self.file(*names).read_bytes()))

    def licence(self) -> str | None:
        from huggingface_hub import metadata_load

        with suppress(InputError):  # a model need not have a card
            card = metadata_load(self.file("README.md")) or {}
            if licence := card.get("license_name") or card.get("license"):
                return str(licence)
        return None
