"""A server that follows a store."""

import asyncio
import shutil
import threading

import pytest

from sufficio import BundleError
from sufficio.bundle.reading import open_bundle
from sufficio.errors import UnavailableError
from sufficio.stores.mirror import Mirror
from sufficio_client import Client
from tests.support.images import patch_image
from tests.support.in_process import metric, served, until
from tests.support.models import LABELS, colour_model
from tests.support.servers import running_server


@pytest.fixture(scope="module")
def second(make_bundle):
    return make_bundle(colour_model(tail="Softmax"), "second", labels=LABELS, black_box=True)


def versions(live, more=""):
    return f'format_version = 1\nlive = "{live}"\n{more}'.encode()


def version_of(folder):
    return open_bundle(folder).version


def look_twice(mirror):
    mirror.look()
    mirror.look()


@pytest.mark.external
async def test_a_server_follows_a_prefix_and_never_serves_half_an_upload(s3, colours, calibrated, second):
    s3.upload("models/parts", colours)
    async with served([f"{s3.url}/models"], "off", reload_seconds=0.02) as (client, server):
        repository = server.engine.repository

        def has_failed(name):
            return metric(server, "sufficio_bundle_load_failed", model=name)

        async def answer():
            return (await client.audit(patch_image(), model="parts", budget=0)).model.version

        s3.upload("models/parts", calibrated)
        await until(lambda: repository.get("parts").reference_id)

        # As `aws s3 sync` does, with the small files first.
        for name in ("SHA256SUMS", "manifest.json"):
            s3.put(f"models/parts/{name}", (second / name).read_bytes())
        s3.put("models/new/manifest.json", (second / "manifest.json").read_bytes())
        await until(lambda: has_failed("parts") and has_failed("new"))
        assert (await answer(), list(repository.models)) == (version_of(colours), ["parts"])

        s3.upload("models/parts", second), s3.upload("models/new", colours)
        await until(lambda: repository.find("new") and repository.get("parts").version == version_of(second))
        await until(lambda: not (has_failed("parts") or has_failed("new")))

        s3.put("models/parts.versions.toml", versions("parts", 'candidate = "new"'))
        await until(lambda: "parts" in repository.trials)
        s3.put("models/parts.versions.toml", versions("new"))
        await until(lambda: repository.get("parts").version == version_of(colours))
        s3.delete("models/parts.versions.toml"), s3.delete("models/new")
        await until(lambda: not repository.find("new") and repository.get("parts").version == version_of(second))
        assert await answer() == version_of(second)


def test_a_name_follows_its_versions_file_and_keeps_the_last_good_one(store, colours, second):
    mirror = Mirror(store.upload("models/parts", colours))
    file = mirror.path.with_name("parts.versions.toml")
    store.put("models/parts.versions.toml", good := versions("../builds/7"))
    store.upload("builds/7", second)
    mirror.look()
    assert (mirror.is_settling, file.exists()) == (True, False)
    mirror.look()
    assert (file.read_bytes(), version_of(file.parent / "../builds/7")) == (good, version_of(second))
    for content, message in (
        (good[:-3], "not valid TOML"),
        (versions("absent"), "not a whole bundle"),
        (versions("../../../up"), "outside"),
        (versions(colours), "outside"),
    ):
        store.put("models/parts.versions.toml", content)
        mirror.look()
        assert (message in str(mirror.failures[file]), file.read_bytes()) == (True, good)
    assert Mirror(f"{store.url}/models/parts.versions.toml").path == mirror.path


@pytest.mark.external
@pytest.mark.parametrize("kind", ["s3", "gs"])
def test_a_prefix_skips_what_is_broken_and_outlives_being_emptied(request, kind, colours):
    bucket = request.getfixturevalue(kind)
    bucket.put("bad/model.onnx", b"the start of an upload")
    with pytest.raises(BundleError, match=r"bad is not a whole bundle: it has no manifest\.json"):
        Mirror(bucket.url)
    bucket.upload("good", colours), bucket.upload("deeper/other", colours), bucket.put("notes.txt", b"")
    mirror = Mirror(bucket.url)
    assert ([each.name for each in mirror.path.iterdir()], list(mirror.failures)) == (["good"], [mirror.path / "bad"])
    bucket.delete("good"), bucket.delete("bad")
    look_twice(mirror)
    assert ("no bundle at" in str(mirror.outage), version_of(mirror.path / "good")) == (True, version_of(colours))


@pytest.mark.external
@pytest.mark.parametrize("strays", [["model.onnx"], ["manifest.json"], ["model.onnx", "manifest.json"]])
def test_stray_files_do_not_turn_a_prefix_into_a_bundle(s3, colours, strays):
    s3.upload("models/good", colours)
    mirror = Mirror(url := f"{s3.url}/models")
    for name in strays:
        s3.put(f"models/{name}", (colours / name).read_bytes())
    look_twice(mirror)
    assert (mirror.failures, version_of(mirror.path / "good")) == ({}, version_of(colours))
    if len(strays) == 1:
        assert Mirror(url).failures == {}
        s3.delete("models/good")
        look_twice(mirror)
        assert version_of(mirror.path / "good") == version_of(Mirror(url).path / "good") == version_of(colours)


@pytest.mark.external
def test_the_last_good_live_bundle_stays_until_the_next_is_whole(s3, colours, second):
    s3.upload("v1", colours), s3.put("w.versions.toml", versions("v1"))
    mirror = Mirror(s3.url)
    s3.delete("v1"), s3.put("v2/manifest.json", (second / "manifest.json").read_bytes())
    s3.put("w.versions.toml", versions("v2"))
    look_twice(mirror), look_twice(mirror)
    assert (version_of(Mirror(s3.url).path / "v1"), mirror.is_settling) == (version_of(colours), False)
    s3.upload("v2", second)
    look_twice(mirror)
    assert (sorted(each.name for each in mirror.path.iterdir()), mirror.failures) == (["v2", "w.versions.toml"], {})


@pytest.mark.parametrize(
    ("live", "message"), [("v1.tgz", "names the archive v1.tgz"), ("v1", "makes https://.*/v1 live.*there is none")]
)
def test_a_versions_file_with_no_live_folder_stops_the_start_and_is_named_by_url(https, colours, live, message):
    https.upload("w", colours), https.put("v1.tgz", b"")
    with pytest.raises(BundleError, match=f"^{https.url}/w.versions.toml {message}"):
        Mirror(https.put("w.versions.toml", versions(live)))


def test_a_broken_upload_is_downloaded_and_logged_once_and_a_restart_gets_the_last_good_one(https, colours, caplog):
    mirror = Mirror(url := https.upload("parts", colours))
    https.put("parts/model.onnx", b"broken")
    https.requests.clear()
    look_twice(mirror), look_twice(mirror)
    assert (https.requests.count(("GET", "/parts/model.onnx")), caplog.text.count("not a whole bundle")) == (1, 1)
    assert version_of(Mirror(url).path) == version_of(colours)
    https.status = 503
    assert version_of(Mirror(url).path) == version_of(colours)
    shutil.rmtree(mirror.path)
    with pytest.raises(UnavailableError, match="HTTP 503"):
        Mirror(url)


async def test_a_store_that_fails_or_hangs_holds_nothing_up(https, colours, second, tmp_path):
    local, asked, released = shutil.copytree(colours, tmp_path / "models/a").parent, *(threading.Event() for _ in "ab")
    async with served([https.upload("parts", colours), local], "off", reload_seconds=0.02) as (client, server):
        https.status = 500
        await until(lambda: metric(server, "sufficio_bundle_load_failed", model="parts"))
        assert not metric(server, "sufficio_bundle_load_failed", model="a")
        https.status = None
        await until(lambda: not metric(server, "sufficio_bundle_load_failed"))
        https.demand = lambda _: asked.set() or released.wait()
        await asyncio.to_thread(asked.wait)
        shutil.copytree(second, local / "b")
        await until(lambda: server.engine.repository.find("b"))
        assert (await client.audit(patch_image(), model="parts")).prediction.label == "red"
    released.set()


async def test_with_no_polling_a_store_is_read_again_only_when_asked(https, colours, second):
    async with served([https.upload("parts", colours)], "off", reload_seconds=0) as (client, server):
        https.upload("parts", second), https.requests.clear()
        await client.audit(patch_image())
        assert https.requests == []
        server.engine.repository.reload_now()
        await until(lambda: server.engine.repository.get("parts").version == version_of(second))


def test_the_variable_takes_urls_beside_paths_and_no_secret_is_shown(https, colours, tmp_path):
    local = shutil.copytree(colours, tmp_path / "my models/local")
    url = https.upload("parts", colours).replace("://", "://me:SECRET@") + "?sig=SECRET&se=10:30"
    variables = {"SUFFICIO_BUNDLES": f"{url}:{local}", "SUFFICIO_LOG_LEVEL": "debug"}
    with (
        (tmp_path / "messages").open("w") as messages,
        running_server(environment=variables, stderr=messages) as server,
        Client(server.address) as client,
    ):
        assert [each.name for each in client.list_models()] == ["local", "parts"]
        shown = f"{client.get_settings()} {client.list_models()} {server.metrics_text()}"
    assert "SECRET" not in shown + (tmp_path / "messages").read_text()
