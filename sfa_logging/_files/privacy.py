"""Which files are never stored, since their name or their contents give a secret away."""

from __future__ import annotations

import re

from sfa_logging._masking.text import known_secrets, mask_certain

_CREDENTIAL_NAMES = (
    r"(?i)\.env(rc|\.(?!example$).*)?|.*\.(env|pem|key|p12|pfx|jks|keystore|ppk|kdbx)"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|\.(netrc|pypirc|npmrc|pgpass|git-credentials)"
    r"|credentials(\.json)?"
)
CREDENTIAL_FOLDERS = (".ssh", ".aws", ".gnupg")
_SHORTEST_IN_A_NAME = 16  # A shorter password may be the project's own name, which many paths have.


def is_credential_path(path: str) -> bool:
    """Tell whether a path, with forward slashes, is one where keys are usually kept."""
    *folders, name = path.split("/")
    if any(folder in CREDENTIAL_FOLDERS for folder in folders):
        return True
    return re.fullmatch(_CREDENTIAL_NAMES, name) is not None


class SecretSearch:
    """Looks in files for the secrets whose value this process knows now."""

    def __init__(self) -> None:
        # An everyday word, such as the password `postgres`, is masked only under a label.
        self.secrets = {secret for secret in known_secrets() if mask_certain(secret) != secret}
        self._spellings: list[bytes] = []
        for secret in self.secrets:
            self._spellings.append(secret.encode("utf-8", "surrogatepass"))
            # Without its last byte, this is found in UTF-16 of either byte order.
            self._spellings.append(secret.encode("utf-16-le", "surrogatepass").rstrip(b"\0"))

    def finds_one_in(self, data: bytes) -> bool:
        return any(spelling in data for spelling in self._spellings)

    def finds_one_in_name(self, name: str) -> bool:
        return any(len(secret) >= _SHORTEST_IN_A_NAME and secret in name for secret in self.secrets)
