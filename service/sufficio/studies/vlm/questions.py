"""The questions of a study, as given on the command line or in a TOML file."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, ValidationError

from sufficio.bundle.manifest import describe_errors
from sufficio.bundle.names import fold
from sufficio.errors import InvalidInputError
from sufficio.inputs.text_files import read_text

MAX_QUESTION_LENGTH = 500


def _one_line(text: Any) -> Any:
    return " ".join(text.split()) if isinstance(text, str) else text


Text = Annotated[str, StringConstraints(min_length=1, max_length=MAX_QUESTION_LENGTH), BeforeValidator(_one_line)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ConceptEntry(_Section):
    question: Text
    word: Text | None = None


class GroupEntry(_Section):
    sensitive: Text | None = None
    counterfactual: Text | None = None
    name: Text | None = None


def _text_as(key: str) -> BeforeValidator:
    return BeforeValidator(lambda entry: {key: entry} if isinstance(entry, str) else entry)


class Questions(_Section):
    """A study's questions: concepts by their column, and groups by their value in the group column."""

    template: Text | None = None
    concepts: dict[str, Annotated[ConceptEntry, _text_as("question")]] = {}
    groups: dict[str, Annotated[GroupEntry, _text_as("sensitive")]] = {}


def read_questions(
    file: Path | None, concepts: Sequence[str], sensitive: Sequence[str], template: str | None
) -> Questions:
    """Reads the questions of a file and of flags. The flags add to the file, and win for the same names."""
    fields = _read_file(file).model_dump() if file else {"concepts": {}, "groups": {}}
    flags = (("--concept", concepts, "concepts", "question"), ("--sensitive", sensitive, "groups", "sensitive"))
    for flag, given, section, key in flags:
        pairs = [_pair(flag, text) for text in given]
        for names in (list(fields[section]), [name for name, _ in pairs]):
            if twice := [name for name in names if list(map(fold, names)).count(fold(name)) > 1]:
                raise InvalidInputError(f"{twice[0]!r} has two questions; keep one")
        known = {fold(name): name for name in fields[section]}
        for name, question in pairs:
            fields[section].setdefault(known.get(fold(name), name), {})[key] = question
    questions = _validated(fields | ({} if template is None else {"template": template}), "the questions")
    if not questions.concepts and not questions.template:
        raise InvalidInputError('there is nothing to ask; give --concept COLUMN="question", --template or --questions')
    if questions.template and "{}" not in questions.template:
        raise InvalidInputError("the template needs {} where the label goes, as in 'Is this person a {}?'")
    return questions


def _pair(flag: str, text: str) -> tuple[str, str]:
    name, _, question = (part.strip() for part in text.partition("="))
    if not name or not question:
        raise InvalidInputError(f'{flag} {text!r} has no question; write {flag} NAME="Is the person ...?"')
    return name, question


def _read_file(file: Path) -> Questions:
    try:
        fields = tomllib.loads("\n".join(read_text(file).replace("\N{NO-BREAK SPACE}", " ").splitlines()))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidInputError(f"{file} is not valid TOML: {error}. Put each text in straight quotes") from error
    return _validated(fields, str(file))


def _validated(fields: dict[str, Any], origin: str) -> Questions:
    try:
        return Questions.model_validate(fields)
    except ValidationError as error:
        raise InvalidInputError(f"{origin}: {describe_errors(error)}. docs/vlm.md has the format") from error
