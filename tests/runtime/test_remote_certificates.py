"""A remote model's server whose certificate cannot be trusted."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from sufficio import SufficioError
from sufficio.bundle.manifest import Connection
from sufficio.oip.messages import message_class
from sufficio.runtime.remote_server import RemoteServer
from tests.support.certificates import Authority


def test_an_untrusted_certificate_is_not_called_an_outage(tmp_path, monkeypatch):
    files = Authority(tmp_path, "issuer").issue(tmp_path / "cert.pem", tmp_path / "key.pem")
    credentials = grpc.ssl_server_credentials([(files["key_file"].read_bytes(), files["cert_file"].read_bytes())])
    monkeypatch.setenv("SUFFICIO_REMOTE_CA_FILE", str(Authority(tmp_path, "other").file))
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_secure_port("127.0.0.1:0", credentials)
    server.start()
    try:
        remote = RemoteServer(Connection(address=f"127.0.0.1:{port}", tls=True, retries=0))
        with pytest.raises(SufficioError, match=r"is not trusted .* SUFFICIO_REMOTE_CA_FILE"):
            remote.call("ModelMetadata", message_class("ModelMetadataRequest")())
    finally:
        server.stop(0).wait()
