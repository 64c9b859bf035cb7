"""How to read a source, where its table's headers do not say."""

import re
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator

from raycxr.settings import Settings

Join = Literal["path", "SOPInstanceUID", "StudyInstanceUID", "AccessionNumber"]


class SourceSettings(Settings):
    labels: str | None = Field(
        default=None, description="The label table. By default it is looked for in the source."
    )
    sheet: str | None = Field(default=None, description="The workbook's sheet with the labels.")
    labels_from_folders: bool = Field(
        default=False, description="Take the folders' names as labels, whatever tables there are."
    )
    image_column: str | None = Field(default=None, description="The column that names each image.")
    join_by: Join | None = Field(
        default=None,
        description="What the image column holds: a path or name, or the value of a DICOM tag. "
        "By default its header says.",
    )
    ignore_leading_zeros: bool = Field(
        default=False, description="Match the id 12 in the table to the file or tag 0012."
    )
    patient_column: str | None = Field(default=None, description="The column of patient ids.")
    patient_pattern: str | None = Field(
        default=None,
        description="A regular expression that finds the patient id in an image's path: its first "
        "group, or else its whole match.",
    )
    each_image_is_own_patient: bool = Field(
        default=False,
        description="Go on without patient ids. True only if no patient has two images.",
    )
    label_columns: tuple[str, ...] = Field(
        default=(),
        description="One column that lists an image's findings, or a 0/1 column for each.",
    )
    rename: dict[str, str] = Field(
        default={},
        description="Your own headers, words or folder names, each with the finding that it means.",
    )
    ignore: tuple[str, ...] = Field(
        default=(), description="Columns, tables, lists and folders to leave unused."
    )
    readers: Literal["majority", "any", "unanimous"] | None = Field(
        default=None,
        description="How to combine the rows of several readers. By default majority in VinDr-CXR.",
    )
    normal_if_all_absent: bool = Field(
        default=False,
        description="An image is normal if all of the table's findings are absent, however few.",
    )
    uncertain: Literal["unknown", "positive", "negative"] = Field(
        default="unknown", description="What an uncertain label (-1) counts as."
    )
    blank: Literal["unknown", "negative"] | None = Field(
        default=None,
        description="What an empty label counts as. By default negative in CheXpert and "
        "MIMIC-CXR, else unknown.",
    )
    split_column: str | None = Field(
        default=None, description="The column that says train, validation or test."
    )
    age_column: str | None = Field(default=None, description="The column of ages.")
    sex_column: str | None = Field(default=None, description="The column of sexes.")
    view_column: str | None = Field(default=None, description="The column of views (AP or PA).")
    per_source: dict[str, dict[str, Any]] = Field(
        default={},
        description="With several sources: settings for only one, under its folder's name.",
    )

    def of_source(self, name: str) -> SourceSettings:
        shared = self.model_dump(exclude={"per_source"})
        return SourceSettings(**{**shared, **self.per_source.get(name, {})})

    @field_validator("per_source")
    @classmethod
    def _are_settings(cls, sources: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        for name, values in sources.items():
            try:
                SourceSettings(**values)
            except ValidationError as error:
                first = error.errors()[0]
                raise ValueError(f"{name}.{first['loc'][0]}: {first['msg']}") from None
        return sources

    @field_validator("label_columns", "ignore", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @field_validator("patient_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern
