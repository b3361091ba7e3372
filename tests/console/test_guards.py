"""Who may use the console, and what it says to bad input."""

import base64
import ssl
import subprocess
import sys
from urllib.parse import urlencode

import pytest

from tests.support.cameras import FIRST
from tests.support.certificates import Authority
from tests.support.logs import rows_of
from tests.support.servers import fetch, free_port, started


def test_the_command_serves_with_the_servers_tokens_until_it_is_stopped(faults_log, tmp_path, cli):
    (tokens := tmp_path / "tokens").write_text("first\nsecond\n")
    command = [sys.executable, "-m", "sufficio", "console", "--log", faults_log, "--token-file", tokens]
    with started([*command, "--http", "127.0.0.1:0"], stdout=subprocess.PIPE, text=True) as process:
        url = process.stdout.readline().split()[-1]
        for path in ("", "requests", f"picture?id={rows_of(faults_log)[0].id}", f"label-tasks?source={FIRST}"):
            assert [fetch(url + path, headers={"Authorization": each})[0] for each in ("", "Bearer third")] == [
                401,
                401,
            ]
        basic = "Basic " + base64.b64encode(b"anyone:second").decode()
        assert [fetch(url, headers={"Authorization": each})[0] for each in (basic, "Bearer first")] == [200, 200]
        assert fetch(url + "healthz") == (200, "ok\n")
        assert "in use" in cli("console", "--log", faults_log, "--http", url.split("/")[2]).err
    assert process.wait() == 0


def test_it_serves_https(console, faults_log, tmp_path):
    authority = Authority(tmp_path, "authority")
    authority.issue(chain := tmp_path / "cert.pem", key := tmp_path / "key.pem")
    with console(faults_log, tls_cert=chain, tls_key=key) as url:
        trusting = ssl.create_default_context(cafile=authority.file)
        assert (url.startswith("https://"), fetch(url, context=trusting)[0]) == (True, 200)


def test_a_form_from_another_site_changes_nothing(console, faults_log):
    form = urlencode({"id": rows_of(faults_log)[0].id, "index": 1}).encode()
    with console(faults_log) as url:
        own = url.rstrip("/")
        strangers = [
            {},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": own, "Sec-Fetch-Site": "same-site"},
        ]
        assert [fetch(url + "request", form, headers)[0] for headers in strangers] == [403] * 4
        assert fetch(url, headers={"Host": "rebound.example"})[0] == 403
        assert rows_of(faults_log)[0].true_label is None
        assert fetch(url + "request", form, {"Origin": own})[0] == 200
    assert rows_of(faults_log)[0].true_label == "defective"


def test_bad_input_gets_a_page_that_names_the_cause(console, faults_log):
    pages = {
        "nowhere": (404, "no such page"),
        "?model=other": (404, "it has parts"),
        "source": (400, "one source"),
        "source?source=%00%ff": (404, "has no audit from"),
        "request?id=gone": (404, "may have expired"),
        "find?q=gone": (404, "SHA-256"),
        "requests?since=yesterday": (400, "not a time"),
        "requests?since=1h&until=2h": (400, "must be before"),
        "requests?risk=nan": (400, "from 0 to 100"),
        "requests?class=other": (400, "class"),
        f"incident?source={FIRST}&at=0001-01-01": (200, "Normal"),
        f"incident?source={FIRST}&at=9999-12-31T23:00": (200, "Normal"),
    }
    with console(faults_log) as url:
        for path, (status, words) in pages.items():
            got, text = fetch(url + path)
            assert (got, words in text) == (status, True), path
        own = {"Origin": url.rstrip("/")}
        for fields in ({"index": 2}, {}, {"name": "other"}):
            form = urlencode({"id": rows_of(faults_log)[0].id} | fields).encode()
            assert fetch(url + "request", form, own)[0] == 400
        assert fetch(url + f"label-results?source={FIRST}", b"", own)[0] == 400


@pytest.mark.external
def test_a_database_that_is_down_is_named_without_its_password(console):
    with console(f"postgresql://user:SECRET@127.0.0.1:{free_port()}/log") as url:
        status, text = fetch(url)
        assert (status, "Check that it is up" in text, "SECRET" in text, fetch(url + "healthz")[0]) == (
            503,
            True,
            False,
            200,
        )
