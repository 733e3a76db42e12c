"""boto3's clients, with no retries and no credentials but those that they are given."""

from typing import Any

import boto3  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]

from harness import fakes

_KEY_ID = fakes.aws_access_key()


def aws_client(service: str, url: str, secret_key: str, key_id: str = _KEY_ID, token: str | None = None) -> Any:
    return boto3.client(
        service,
        region_name="us-east-1",
        endpoint_url=url,
        aws_access_key_id=key_id,
        aws_secret_access_key=secret_key,
        aws_session_token=token,
        config=Config(retries={"total_max_attempts": 1}, s3={"addressing_style": "path"}, defaults_mode="legacy"),
    )
