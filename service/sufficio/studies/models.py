"""Loads the bundles that a study sets side by side."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from sufficio.auditing.model import LoadedModel
from sufficio.auditing.options import ModelOptions
from sufficio.bundle.reading import Bundle, open_bundle
from sufficio.errors import ModelError
from sufficio.progress import warn


def load_models(folders: Sequence[Path], options: ModelOptions) -> list[LoadedModel]:
    """Loads each bundle. Those with one name, as two releases of a model have, are numbered."""
    bundles = [open_bundle(folder) for folder in folders]
    for bundle in bundles:
        bundle.refuse_multi_label("a study")
    models = [LoadedModel(bundle, options, with_references=False) for bundle in _on_one_search(bundles)]
    names = [model.name for model in models]
    for position, model in enumerate(models, 1):
        if names.count(model.name) > 1:
            model.name = f"{model.name} ({position})"
    return models


def _on_one_search(bundles: list[Bundle]) -> list[Bundle]:
    """Where their search versions differ, all take the oldest, and none a proxy, since each is made for its version."""
    if len(versions := {bundle.manifest.audit.search_version for bundle in bundles}) == 1:
        return bundles
    warn(f"these bundles have different versions of the search, so all use version {min(versions)}, with no proxy")

    def on_the_oldest(bundle: Bundle) -> Bundle:
        audit = bundle.manifest.audit.model_copy(update={"search_version": min(versions)})
        return replace(bundle, manifest=bundle.manifest.model_copy(update={"audit": audit, "proxy": False}))

    return [on_the_oldest(bundle) for bundle in bundles]


@contextmanager
def naming_errors(model: LoadedModel) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{model.name}: {error}") from error
