"""The endpoints at which the clouds' SDKs fetch their short-lived credentials.

Their answers are never stored. A replay lets requests to them through, although many are POSTs,
since an SDK cannot sign a call without them.
"""

from __future__ import annotations

import re
from urllib.parse import urlsplit

# Each is a pattern for the host, and one for the path.
_ENDPOINTS = (
    # The metadata services of machines, containers and pods
    (r"169\.254\.169\.254|fd00:ec2::254", r"/latest/.*|/metadata/identity/.*|/computeMetadata/.*"),
    (r"169\.254\.170\.(2|23)|fd00:ec2::23", r".*"),
    (r"metadata\.google\.internal", r"/computeMetadata/.*"),
    # AWS
    (r"sts(-fips)?(\.[a-z]+(-[a-z]+)+-\d+)?\.(amazonaws\.com(\.cn)?|api\.aws)", r"/?"),
    (r"oidc\.[a-z]+(-[a-z]+)+-\d+\.amazonaws\.com(\.cn)?", r"/token"),
    (r"portal\.sso\.[a-z]+(-[a-z]+)+-\d+\.amazonaws\.com(\.cn)?", r"/federation/credentials"),
    # Google
    (r"(oauth2|sts)(\.mtls)?\.googleapis\.com", r"(/v1\w*)?/(oauth)?token"),
    (r"www\.googleapis\.com|accounts\.google\.com", r"(/o)?/oauth2(/v\d)?/token"),
    (r"iamcredentials(\.mtls)?\.googleapis\.com", r".*:(generate(Access|Id)Token|sign(Blob|Jwt))"),
    # Microsoft
    (
        r"login\.(microsoftonline\.(com|us)|windows\.net|chinacloudapi\.cn)",
        r"/[^/]+/oauth2(/v2\.0)?/token",
    ),
)


def is_credential_endpoint(url: str) -> bool:
    """Tell whether a URL is one at which AWS, Google or Microsoft hands out credentials."""
    parts = urlsplit(url)
    for host, path in _ENDPOINTS:
        if re.fullmatch(host, parts.hostname or "") and re.fullmatch(path, parts.path):
            return True
    return False
