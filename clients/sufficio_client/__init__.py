"""Clients for a Sufficio server. They need grpcio and protobuf, and nothing else."""

from sufficio_client._async_client import AsyncClient
from sufficio_client._client import Client
from sufficio_client._masks import decode_mask
from sufficio_client._mirror import Mirror
from sufficio_client._requests import audit_request
from sufficio_client._summary import AuditSummary, summarize

__all__ = ["AsyncClient", "AuditSummary", "Client", "Mirror", "audit_request", "decode_mask", "summarize"]
