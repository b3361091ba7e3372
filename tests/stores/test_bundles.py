"""One bundle from a store: found, verified, cached, and never shown with its secrets."""

import base64
import io
import json
import os
import shutil
import subprocess
import sys
import time
import traceback
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sufficio
from sufficio import BundleError, SufficioError
from sufficio.audit.settings import Baseline
from sufficio.bundle.backgrounds import StoredBackgrounds, background_of, write_backgrounds
from sufficio.bundle.reading import open_bundle
from sufficio.bundle.writing import write_manifest
from sufficio.errors import UnavailableError
from sufficio.stores import store as store_module
from sufficio.stores.bundles import local_bundle
from sufficio.stores.locations import Location
from sufficio.stores.store import Store
from sufficio.urls import split_locations, without_secrets
from tests.compatibility.copies import FORMAT_1
from tests.support.servers import free_port
from tests.support.traffic import write_dataset


def contents(folder):
    files = (file for file in folder.rglob("[!.]*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def archive_of(folder, kind="gztar", inner="colours"):
    root = folder.parent if inner else folder
    return Path(shutil.make_archive(folder.parent.parent / "archive", kind, root, inner or ".")).read_bytes()


@pytest.fixture
def downloads(monkeypatch):
    names, download = [], Store.download
    monkeypatch.setattr(Store, "download", lambda *given: names.append(given[1].key.name) or download(*given))
    return names


def test_an_audit_from_a_store_equals_the_local_one_and_only_changes_are_downloaded(
    store, bundle, photo, cli, downloads
):
    url = store.upload("my models/colours", bundle)
    store.put("my models/colours/notes.txt", b"not for serving")
    stored, local = (json.loads(cli("audit", each, photo, "--json").out) for each in (url, bundle))
    assert (stored["model"], stored["mps"]) == (local["model"], local["mps"])
    assert stored["mps"]["percentile"] is not None
    downloads.clear()
    assert sufficio.Auditor.load(url).audit(photo).mps.area == local["mps"]["area"]
    assert (contents(local_bundle(url + "/")), downloads) == (contents(bundle), [])
    manifest = (bundle / "manifest.json").read_text().replace('"sample_rate": 1.0', '"sample_rate": 0.25')
    store.put("my models/colours/manifest.json", manifest.encode())
    assert ((local_bundle(url) / "manifest.json").read_text(), downloads) == (manifest, ["manifest.json"])
    assert "there is no bundle at" in cli("audit", f"{store.url}/my models/colour", photo).err


@pytest.mark.parametrize(
    ("name", "kind", "inner"), [("tar.gz", "gztar", "colours"), ("zip", "zip", ""), ("", "tar", "")]
)
def test_an_archive_is_a_whole_bundle_and_a_cut_one_is_refused(https, bundle, name, kind, inner):
    content, key = archive_of(bundle, kind, inner), f"parts.{name}".rstrip(".")
    folder = local_bundle(url := https.put(key, content))
    assert (folder.name, contents(folder)) == ("parts", contents(bundle))
    # At its last header, a plain tar seems only to have one file fewer.
    near_the_end = content.rindex(b"ustar") // 512 * 512 if kind == "tar" else -4
    for length in (0, 100, len(content) // 2, near_the_end):
        https.put(key, content[:length])
        with pytest.raises(BundleError, match=r"whole"):
            local_bundle(url)
    assert contents(folder) == contents(bundle)


def test_an_archive_writes_only_a_bundles_files_and_only_so_much(https, bundle, tmp_path, monkeypatch):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents(bundle).items():
            archive.writestr(f"colours\\{name}", content)
        for name in ("colours/../stray.onnx", "__MACOSX/colours/._manifest.json", "colours/old/manifest.json"):
            archive.writestr(name, b"x")
    assert contents(local_bundle(https.put("a.zip", stream.getvalue()))) == contents(bundle)
    assert list(tmp_path.rglob("stray.onnx")) == []
    monkeypatch.setattr(store_module, "MAX_BYTES", len(stream.getvalue()))
    with pytest.raises(BundleError, match="the limit"):
        local_bundle(https.put("b.zip", stream.getvalue()))


@pytest.mark.parametrize("name", ["colours/model.onnx", "colours/manifest.json", "colours/references", "colours"])
def test_a_link_in_an_archive_is_named_as_the_cause_and_tar_h_mends_it(https, bundle, tmp_path, name):
    whole, link = contents(bundle), bundle.parent / name
    link.symlink_to(link.rename(tmp_path / "elsewhere"))

    def packed(flags):
        return https.put(f"{flags}.tgz", subprocess.check_output(["tar", flags, "-", "colours"], cwd=bundle.parent))

    with pytest.raises(BundleError, match=f"^{name} in .* is a link.*tar -h"):
        local_bundle(packed("czf"))
    assert contents(local_bundle(packed("czhf"))) == whole


@pytest.mark.parametrize("checksums", ["none", "exported", "by hand"])
def test_a_bundle_whose_early_layers_a_calibration_wrote_comes_whole(https, colours, tmp_path, checksums):
    bundle = shutil.copytree(colours, tmp_path / "colours")
    (early,) = bundle.glob("early-layers-*")
    if checksums == "none":
        early.unlink(), (bundle / "SHA256SUMS").unlink()
    elif checksums == "exported":
        # As before an edit of the threshold, which changes the model's version, and so that file's name.
        old = early.rename(bundle / "early-layers-0.onnx")
        (bundle / "SHA256SUMS").write_text((bundle / "SHA256SUMS").read_text().replace(early.name, old.name))
    else:
        early.write_bytes(b"as another release made it")
        subprocess.run("sha256sum *.onnx > SHA256SUMS", shell=True, cwd=bundle, check=True)
    sufficio.calibrate(bundle, write_dataset(tmp_path / "normal", 100), budget=4, threads=1)
    if checksums != "none":
        subprocess.run(["sha256sum", "--check", "--strict", "--quiet", "SHA256SUMS"], cwd=bundle, check=True)
    assert open_bundle(local_bundle(https.upload("colours", bundle))).read_early_layers()


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def rename_a_class(file):
    file.write_text(file.read_text().replace('"red"', '"rot"'))


def halve(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


@pytest.mark.parametrize(
    ("pattern", "spoil", "message"),
    [
        ("model.onnx", flip, "not the file that its SHA256SUMS lists"),
        ("model.onnx", halve, "not the file that its SHA256SUMS lists"),
        ("model.onnx", Path.unlink, "has no model.onnx"),
        ("early-layers-*", Path.unlink, "has no early-layers"),
        ("manifest.json", halve, "manifest.json is not valid JSON"),
        ("manifest.json", rename_a_class, "other labels"),
        ("references/*.json", halve, "is not valid JSON"),
        ("SHA256SUMS", lambda file: file.write_bytes(b""), "damaged or cut short"),
    ],
)
def test_a_spoilt_bundle_is_refused_and_leaves_nothing(https, bundle, cache, pattern, spoil, message):
    spoil(next(bundle.glob(pattern)))
    with pytest.raises(BundleError, match=f"^{https.url}/colours.*{message}") as refusal:
        local_bundle(https.upload("colours", bundle))
    assert str(cache) not in str(refusal.value)
    assert [file for file in cache.rglob("*") if file.is_file()] == []


def test_sha256sum_reads_the_checksums_and_an_edit_can_be_owned_up_to(https, bundle):
    subprocess.run(["sha256sum", "--check", "--strict", "--quiet", "SHA256SUMS"], cwd=bundle, check=True)
    rename_a_class(bundle / "manifest.json")
    (bundle / "SHA256SUMS").write_text((bundle / "SHA256SUMS").read_text().partition("manifest-fields\n")[2])
    assert contents(local_bundle(https.upload("colours", bundle))) == contents(bundle)


def test_the_rival_baselines_backgrounds_come_too_and_are_needed(https, bundle):
    manifest = open_bundle(bundle).manifest.with_baseline(Baseline.RIVAL)
    write_manifest(bundle, manifest)
    with pytest.raises(BundleError, match="has no backgrounds/index"):
        local_bundle(https.upload("colours", bundle))
    pictures = tuple(background_of(np.full((*manifest.preprocessing.size, 3), n, np.uint8), [n]) for n in (0, 1))
    write_backgrounds(bundle, manifest, StoredBackgrounds(open_bundle(bundle).version, pictures))
    assert contents(local_bundle(https.upload("colours", bundle))) == contents(bundle)


def test_a_released_bundle_has_no_checksums_and_is_still_refused_if_cut(https):
    released = FORMAT_1 / "bundles/calibrated"
    url, model = https.upload("old", released), (released / "model.onnx").read_bytes()
    assert contents(local_bundle(url)) == contents(released)
    for length in (0, 2, len(model) // 2, len(model) - 1):
        https.put("old/model.onnx", model[:length])
        with pytest.raises(BundleError, match=r"model\.onnx is cut short"):
            local_bundle(url)


def test_a_bundle_that_changes_or_breaks_off_while_it_is_downloaded_is_not_taken(https, bundle):
    url, https.cut = https.upload("colours", bundle), "model.onnx"
    with pytest.raises(UnavailableError, match="cut short"):
        local_bundle(url)

    def edit_at_the_model(request):
        if request.command == "GET" and request.path.endswith("model.onnx"):
            https.put("colours/manifest.json", (bundle / "manifest.json").read_bytes() + b"\n")
        return True

    https.cut, https.demand = None, edit_at_the_model
    with pytest.raises(UnavailableError, match="changed while it was downloaded"):
        local_bundle(url)


def test_the_copy_stands_in_for_a_store_that_is_down_but_not_for_one_that_refuses(https, bundle, caplog):
    folder = local_bundle(url := https.upload("colours", bundle))
    https.status = 503
    assert (local_bundle(url), "may be out of date" in caplog.text) == (folder, True)
    https.status = 403
    with pytest.raises(BundleError, match=r"may not read .*HTTP 403"):
        local_bundle(url)
    flip(folder / "model.onnx")
    https.status = 503
    with pytest.raises(UnavailableError, match="HTTP 503"):
        local_bundle(url)
    https.status = None
    assert contents(local_bundle(url)) == contents(bundle)


def test_a_site_with_no_index_pages_says_that_it_gives_no_references(https, bundle, caplog):
    https.has_index_pages = False
    assert not (local_bundle(https.upload("colours", bundle)) / "references").exists()
    assert caplog.text.count("publish it as one .zip") == 1


def test_many_may_share_the_cache_and_what_is_long_unused_goes(https, bundle, cache):
    first, second, third = (https.put(f"{name}.tgz", archive_of(bundle)) for name in "abc")
    with ThreadPoolExecutor(4) as pool:
        (unused,) = set(pool.map(local_bundle, [first] * 4))
    used, long_ago = local_bundle(second), (time.time() - 31 * 86_400,) * 2
    (left := cache / ".killed.partial").mkdir()
    for path in (unused / ".source.json", used / ".source.json", left):
        os.utime(path, long_ago)
    local_bundle(second), local_bundle(third)
    assert (unused.exists(), left.exists(), contents(used)) == (False, False, contents(bundle))


def test_a_signature_and_a_password_are_sent_as_written_and_never_shown(https, bundle, tmp_path, caplog, downloads):
    query, header = "X-Amz-Signature=SECRET%2F%3d", "Basic " + base64.b64encode(b"me:SECRET@").decode()
    https.demand = lambda request: query in request.path and request.headers["Authorization"] == header
    plain = https.put("colours.zip", archive_of(bundle, "zip"))
    url = plain.replace("://", "://me:SECRET%40@") + f"?{query}"
    caplog.set_level("DEBUG", "sufficio")
    # A new signature is for the same file, but any other part of a query may choose another.
    assert local_bundle(url) == local_bundle(url + "2") != local_bundle(url + "&id=2")
    assert len(downloads) == 2
    errors, port = [], plain.split(":")[2].partition("/")[0]
    for wrong in (
        url.replace("%3d", ""),
        url.replace("colours", "absent"),
        url.replace(port, str(free_port())),
        url.replace(port, "99999"),
        url.replace("%40", "/?#"),
        url.replace("https", "ftp"),
        url.replace("https", "s3"),
    ):
        with pytest.raises(SufficioError) as refusal:
            local_bundle(wrong)
        errors += traceback.format_exception(refusal.value)
    assert ("the connection was refused" in "".join(errors), "SSLContext" in "".join(errors)) == (True, False)
    stored = [f"{file} {file.is_file() and file.read_bytes()}" for file in (tmp_path / "cache").rglob("*")]
    assert [text for text in (*errors, caplog.text, *stored) if "SECRET" in text] == []


def test_refusals_give_the_true_reason(https, colours, photo, dataset, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := tmp_path / "site")
    url, local = "s3://bucket/colours?SECRET", "s3://bucket/colours is a URL, and this needs a local path"
    monkeypatch.delenv("SSL_CERT_FILE")
    for module in ("s3fs", "gcsfs.core", "mlflow.artifacts"):
        monkeypatch.setitem(sys.modules, module, None)
    for command, message in (
        (["calibrate", url, dataset], local),
        (["export", colours / "model.onnx", "-o", url], local),
        (["version", "promote", url], local),
        (["reference", "list", url], local),
        (["audit", colours, url], local),
        (["audit", "az://box/colours", photo], "they are s3://, gs://, https://"),
        (["audit", "models:/colours/1", photo], "only the SOURCE of `sufficio export`"),
        (["export", colours / "model.onnx", "--labels", "runs:/1/a.txt", "-o", "out"], "any other file as a path"),
        (["audit", f"{https.url}/a.versions.toml", photo], "only `sufficio serve` follows"),
        (["export", "ftp://127.0.0.1/a.onnx", "-o", "out"], "no kind of store"),
        (["export", "s3://bucket/a.pth", "-o", "out"], "--checkpoint"),
        (["audit", "s3://bucket/colours", photo], "[cpu,s3]"),
        (["export", "gs://bucket/a.onnx", "-o", "out"], "[cpu,gcs]"),
        (["export", "models:/colours/1", "-o", "out"], "[cpu,mlflow]"),
        (["audit", f"{https.url}/colours", photo], "certificate is not trusted"),
    ):
        result = cli(*command)
        assert (result.status, message in result.err, "SECRET" in result.err) == (1, True, False), result.err
    for write in (lambda: sufficio.calibrate(url, dataset), lambda: sufficio.export(colours / "model.onnx", url)):
        with pytest.raises(BundleError, match=local):
            write()
    assert list(folder.iterdir()) == []


def test_a_cache_that_cannot_be_written_names_its_variable(https, bundle, photo, cli, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(photo))
    assert "Point XDG_CACHE_HOME" in cli("audit", https.upload("colours", bundle), photo).err


@pytest.mark.parametrize(
    "locations",
    [
        ["/models", "my models/a", "s3", "/b"],
        ["s3://bucket", "/models", "gs://bucket", "s3://bucket/run-10:30/", "./here", "tests"],
        ["models", "https://me:a:b@[::1]:8443/a.zip?se=10:30:00&next=https://b", "../c", "https://d:1", "tests"],
    ],
)
def test_a_list_of_paths_and_urls_splits_as_it_was_joined(locations, tmp_path, monkeypatch):
    (tmp_path / "tests").mkdir()
    monkeypatch.chdir(tmp_path)
    assert split_locations(":".join(locations) + ":") == locations


def test_a_password_that_looks_like_a_port_is_not_shown():
    url = "http://me:12/SECRET@store.example/a.zip?by=a@b&sig=SECRET"
    assert without_secrets(url) == "http://store.example/a.zip"
    with pytest.raises(SufficioError, match=r"^http://store\.example/a\.zip is not a valid URL.*percent-encode"):
        Location.of(url)


@pytest.mark.parametrize(
    "text", ["timm:resnet18", "hf:/models/a", "models:/a@b", "C:/a?b", "https://a.example:1/b@2/c", "s3://a/b@2", "a/b"]
)
def test_what_holds_no_secret_is_shown_as_it_is(text):
    assert without_secrets(text) == text
