"""Copies of the frozen samples. Opening a log may migrate it, so no test opens the original."""

import json
import shutil
from pathlib import Path

import psycopg

SAMPLES = Path(__file__).parent / "samples"
FORMAT_1 = SAMPLES / "format-1"


def copy_bundle(name, folder):
    return shutil.copytree(FORMAT_1 / "bundles" / name, folder / name)


def copy_remote_bundle(folder, address):
    """The model that it names must be served at that address, by a copy of `calibrated`."""
    manifest = copy_bundle("remote", folder) / "manifest.json"
    fields = json.loads(manifest.read_bytes())
    fields["remote"]["connection"]["address"] = str(address)
    manifest.write_text(json.dumps(fields))
    return manifest.parent


def copy_sqlite_log(folder):
    return str(shutil.copyfile(FORMAT_1 / "log.db", folder / "log.db"))


def copy_postgres_log(postgres):
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute((FORMAT_1 / "log.sql").read_text(encoding="utf-8"))
    return url
