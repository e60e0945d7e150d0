"""Requests that the AWS CLI doesn't make, signed by its own botocore with the keys in the environment.

Usage: aws_client.py invoke URL TIME | chunked URL | get URL | refused URL
"""

import hashlib
import hmac
import importlib
import os
import sys
import time
import urllib.error
import urllib.request
from types import SimpleNamespace
from typing import Any

importlib.import_module("awscli")
auth, awsrequest = (importlib.import_module(f"botocore.{name}") for name in ("auth", "awsrequest"))
KEYS = SimpleNamespace(
    access_key=os.environ["AWS_ACCESS_KEY_ID"],
    secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
    token=os.environ.get("AWS_SESSION_TOKEN"),
)
NOW = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())


def signed(service: str, method: str, url: str, body: bytes = b"", at: str = NOW, **headers: str) -> Any:
    signer = (auth.S3SigV4Auth if service == "s3" else auth.SigV4Auth)(KEYS, service, "us-east-1")
    request = awsrequest.AWSRequest(method, url, {name.replace("_", "-"): headers[name] for name in headers}, body)
    request.context["timestamp"] = at
    auth.SigV4Auth._modify_request_before_signing(signer, request)
    request.signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    signer._inject_signature_to_request(request, request.signature)
    return request


def send(request: Any) -> None:
    plain = urllib.request.Request(request.url, request.data, dict(request.headers.items()), method=request.method)
    try:
        response = urllib.request.urlopen(plain)
    except urllib.error.HTTPError as error:
        response = error
    print(response.status, response.read().decode().strip())


def upload_signed_chunks(url: str) -> None:
    """As the Java SDK and MinIO's clients do. Each chunk's signature covers the one before."""
    chunks = [b"a" * 65536, b"b" * 65536, b"c" * 1000, b""]
    stream = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
    length = str(sum(map(len, chunks)))
    request = signed("s3", "PUT", url, X_Amz_Content_SHA256=stream, X_Amz_Decoded_Content_Length=length)
    scope, key, previous = f"{NOW[:8]}/us-east-1/s3/aws4_request", f"AWS4{KEYS.secret_key}".encode(), request.signature
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    for chunk in chunks:
        hashes = [hashlib.sha256(data).hexdigest() for data in (b"", chunk)]
        text = "\n".join(["AWS4-HMAC-SHA256-PAYLOAD", NOW, scope, previous, *hashes])
        previous = hmac.digest(key, text.encode(), "sha256").hex()
        request.data += f"{len(chunk):x};chunk-signature={previous}\r\n".encode() + chunk + b"\r\n"
    request.headers["Content-Type"] = "application/octet-stream"
    send(request)


def try_what_is_refused(url: str) -> None:
    send(signed("sts", "POST", url, b"Action=GetSessionToken&Version=2011-06-15"))
    send(signed("iam", "POST", url, b"Action=CreateAccessKey&Version=2010-05-08"))
    send(signed("s3", "GET", f"{url}bucket?session="))
    send(signed("s3", "GET", f"{url}v20180820/accessgrantsinstance/dataaccess"))
    send(signed("s3", "GET", f"{url}bucket", at="21000101T000000Z"))
    send(signed("s3", "GET", f"{url}bucket?X-Amz-Credential=stranger"))
    KEYS.secret_key = "a-strangers-key"
    send(signed("s3", "GET", f"{url}bucket"))


match sys.argv[1:]:
    case ["invoke", url, at]:
        send(signed("bedrock", "POST", url, b'{"messages": []}', at, Content_Type="application/json"))
    case ["chunked", url]:
        upload_signed_chunks(url)
    case ["get", url]:
        send(signed("s3", "GET", url))
    case ["refused", url]:
        try_what_is_refused(url)
    case _:
        sys.exit(__doc__)
