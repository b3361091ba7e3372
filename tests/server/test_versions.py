"""Names that point to versions: trying, promoting and rolling back under a running server."""

import asyncio
import itertools
import shutil
from contextlib import asynccontextmanager, closing

import grpc
import numpy as np
import pytest

from sufficio.bundle.reading import open_bundle
from sufficio.calibration.from_log import logged_name
from sufficio.errors import BundleError
from sufficio.log.database import LogDatabase
from sufficio.repair.head import LinearHead
from sufficio.repair.writing import copy_with_head
from sufficio_export.options import PreprocessingOptions
from tests.support.events import BODIES, HEADERS, as_bytes
from tests.support.images import BLUE, RED, patch_image
from tests.support.in_process import metric, served, until
from tests.support.logs import rows_of
from tests.support.models import LABELS, colour_model
from tests.support.servers import fetch

QUICK = {"reload_seconds": 0.02}


@pytest.fixture(scope="module")
def second(make_bundle):
    return make_bundle(colour_model(), labels=LABELS, preprocessing=PreprocessingOptions(scale=1 / 250))


@pytest.fixture
def washers(calibrated, tmp_path):
    return shutil.copytree(calibrated, tmp_path / "models/washers")


def point(name, text):
    staging = name.with_name(".staging")
    staging.write_text(f"format_version = 1\n{text}\n")
    staging.replace(f"{name}.versions.toml")


async def version_answering(client, model=""):
    return (await client.audit(patch_image(), model=model, budget=0)).model.version


@asynccontextmanager
async def steady_calls(client):
    """Half of them name no model. Fails on leaving if any failed, or got another's answer."""
    answers, seeds, stop = [], itertools.count(), asyncio.Event()

    async def call(colour, label, model):
        while not stop.is_set():
            request_id = str(seed := next(seeds))
            answer = await client.audit(patch_image(colour, seed=seed), model=model, request_id=request_id)
            assert (answer.prediction.label, answer.request_id, answer.model.name) == (label, request_id, "washers")
            answers.append(answer)

    async with asyncio.TaskGroup() as callers:
        for (colour, label), model in itertools.product([(RED, "red"), (BLUE, "blue")], ["", "washers"]):
            callers.create_task(call(colour, label, model))
        yield answers
        stop.set()


@pytest.mark.parametrize("given", ["models", "models/washers"])
async def test_try_promote_and_rollback_lose_no_call(given, washers, second, cli, tmp_path, caplog):
    log, old, new = tmp_path / "log.db", open_bundle(washers).version, open_bundle(second).version
    caplog.set_level("INFO")
    async with served([tmp_path / given], log, budget=5, **QUICK) as (client, server), steady_calls(client) as answers:
        refit = shutil.copytree(second, washers.with_name("washers-refit"))
        await until(lambda: len(server.engine.repository.models) == (2 if given == "models" else 1))
        count = len(answers)
        await until(lambda: len(answers) > count + 8)

        assert cli("version", "try", washers, refit, "--share", 1).status == 0
        await until(lambda: metric(server, "sufficio_candidate_share", model="washers", version=new) == 1)
        assert [(each.name, each.version) for each in await client.list_models()] == [("washers", old)]
        assert {answer.model.version for answer in answers} == {old}

        assert cli("version", "promote", washers).status == 0
        await until(lambda: metric(server, "sufficio_requests_total", model="washers", version=new) > 8)
        assert caplog.text.count("loaded washers-refit") == 1
        assert metric(server, "sufficio_candidate_share") == metric(server, "sufficio_model_info", version=old) == 0

        assert cli("version", "rollback", washers).status == 0
        await until(lambda: metric(server, "sufficio_requests_total", model="washers", version=old) > 8)
    logged = sorted((row.request_id, row.model, row.version) for row in rows_of(log))
    assert logged == sorted((answer.request_id, "washers", answer.model.version) for answer in answers)
    with closing(LogDatabase.open(log)) as database:
        assert logged_name(database, open_bundle(refit)) == "washers"
    async with served([tmp_path / given], "off") as (client, _):
        assert await version_answering(client) == old


@pytest.mark.parametrize("kind", ["named after it", "repaired from it"])
async def test_a_restart_before_the_trial_still_answers_unnamed_calls(kind, washers, second):
    if kind == "named after it":
        new = shutil.copytree(second, washers.with_name("washers-2"))
    else:
        (new := washers.with_name("better")).mkdir()
        copy_with_head(open_bundle(washers), LinearHead(np.eye(3, 2, -1, np.float32), np.zeros(3, np.float32)), new)
    async with served([washers.parent], "off") as (client, _):
        assert await version_answering(client) == open_bundle(washers).version
        assert await version_answering(client, new.name) == open_bundle(new).version != open_bundle(washers).version


async def test_an_unrelated_bundle_takes_no_caller_away_but_is_ambiguous_at_a_start(washers, second, caplog):
    async with served([washers.parent], "off", **QUICK) as (client, server):
        shutil.copytree(second, washers.with_name("bolts"))
        await until(lambda: len(server.engine.repository.models) == 2)
        assert await version_answering(client) == open_bundle(washers).version
        assert "would not after a restart" in caplog.text
    async with served([washers.parent], "off") as (client, _):
        with pytest.raises(grpc.RpcError, match="name one of bolts, washers"):
            await version_answering(client)


async def test_a_version_still_answers_to_its_own_name(washers, second):
    shutil.copytree(second, washers.with_name("canary"))
    point(washers, 'live = "washers"\ncandidate = "canary"')
    async with served([washers.parent], "off") as (client, server):
        assert metric(server, "sufficio_model_info") == 1
        assert await version_answering(client, "canary") == open_bundle(second).version
        assert metric(server, "sufficio_requests_total", model="canary") == 1
        assert await version_answering(client) == open_bundle(washers).version


async def test_a_broken_file_or_bundle_leaves_what_was_served(washers, second, caplog):
    shutil.copytree(second, washers.with_name("new"))
    (shutil.copytree(second, washers.with_name("junk")) / "model.onnx").write_bytes(b"junk")
    point(washers, 'live = "new"')
    faults = {
        "live = new": "not valid TOML",
        'live = "junk"': "junk, so what was served stays",
        'live = "new"\ncandidate = "absent"': "no such folder",
    }
    async with served([washers], "off", **QUICK) as (client, server):
        for count, (text, said) in enumerate(faults.items()):
            point(washers, text)
            await until(lambda count=count: metric(server, "sufficio_reloads_total", result="failure") > count)
            assert said in caplog.text
            assert metric(server, "sufficio_bundle_load_failed", model="washers") == 1
            assert await version_answering(client) == open_bundle(second).version
        washers.with_name("washers.versions.toml").unlink()
        await until(lambda: metric(server, "sufficio_model_info", version=open_bundle(washers).version))
        assert metric(server, "sufficio_bundle_load_failed") == 0
        assert metric(server, "sufficio_reloads_total", result="failure") == len(faults)


async def test_a_broken_candidate_does_not_stop_a_start_and_a_broken_file_does(washers, second):
    (shutil.copytree(second, washers.with_name("junk")) / "model.onnx").write_bytes(b"junk")
    point(washers, 'live = "washers"\ncandidate = "junk"')
    async with served([washers.parent], "off") as (client, server):
        assert await version_answering(client) == open_bundle(washers).version
        assert metric(server, "sufficio_bundle_load_failed", model="washers") == 1
    point(washers, 'lvie = "washers"')
    with pytest.raises(BundleError, match="lvie"):
        await served([washers.parent], "off").__aenter__()


async def test_a_config_map_overrides_the_file_among_the_bundles(washers, second, tmp_path):
    shutil.copytree(second, washers.with_name("new"))
    point(washers, 'live = "washers"')
    mount = tmp_path / "versions"

    def publish(revision, text):
        """As the kubelet does."""
        (mount / revision).mkdir(parents=True)
        point(mount / revision / "washers", text)
        (mount / "..data_tmp").symlink_to(revision)
        (mount / "..data_tmp").replace(mount / "..data")

    publish("..1", 'live = "new"')
    (mount / "washers.versions.toml").symlink_to("..data/washers.versions.toml")
    async with served([washers.parent, mount], "off", **QUICK) as (client, server):
        assert await version_answering(client) == open_bundle(second).version
        publish("..2", 'live = "washers"\nwithdrawn = ["new"]')
        await until(lambda: metric(server, "sufficio_model_info", version=open_bundle(washers).version))
        assert await version_answering(client) == open_bundle(washers).version


async def test_a_shadow_event_for_another_servers_name_goes_to_the_default(washers, second, tmp_path):
    for name in ("washers-2", "washers-3"):
        shutil.copytree(second, washers.with_name(name))
    point(washers, 'live = "washers-2"')
    async with served([washers.parent], tmp_path / "log.db", shadow="127.0.0.1:0") as (_, server):
        url = f"http://{server.addresses['shadow']}"
        assert (await asyncio.to_thread(fetch, url, as_bytes(BODIES["file"]), HEADERS | {"Ce-Id": "1"}))[0] == 200
    assert [(row.model, row.version) for row in rows_of(tmp_path / "log.db")] == [
        ("washers", open_bundle(second).version)
    ]
