"""Finding secrets in text by how they look.

Compiling a pattern costs more than the rest of a run's logging, so each one is used only on text
that contains its literal start. Every pattern runs in linear time.
"""

from __future__ import annotations

import re

from sfa_logging._masking.names import is_password_key, judge_flag, judge_key

MASK = "***"


def _not_after(characters: str) -> str:
    """Require that a token does not continue a word. An escaped line break is no word."""
    return rf"(?:(?<![{characters}]{{0}})|(?<=\\[nrt]{{0}}))"


_ALONE = _not_after("A-Za-z0-9")
_NOT_IN_BASE64 = _not_after("A-Za-z0-9+/")
# The literal start of a token, and the rest. `{0}` stands for that start.
_TOKENS = {
    # Inside a word, as in `task-<uuid>`, only a long run with capitals is a key.
    "sk-": rf"(?:{_ALONE}(?=[\w-]{{0,200}}[A-Z0-9])|(?=ant-api\d)"
    r"|(?=(?:[a-z]{2,8}-)?(?=\w{24})\w{0,23}[A-Z]\w{0,23}[A-Z]))[\w-]{16,}",
    "sk_": _ALONE + r"(?:live|test)_[A-Za-z0-9]{16,}",
    "rk_live_": r"[A-Za-z0-9]{16,}",
    "gsk_": r"[A-Za-z0-9]{32,}",
    "xai-": r"[A-Za-z0-9]{32,}",
    "hf_": r"[A-Za-z0-9]{30,}",
    "npm_": r"[A-Za-z0-9]{36,}",
    "pypi-AgE": r"[\w-]{32,}",
    **{f"gh{kind}_": r"[A-Za-z0-9]{20,}" for kind in "pousr"},
    "github_pat_": r"\w{20,}",
    "glpat-": r"[\w-]{20,}",
    "xox": r"[abeprs]-[A-Za-z0-9-]{10,}",
    "AKIA": _NOT_IN_BASE64 + r"[A-Z0-9]{16}\b",
    "ASIA": _NOT_IN_BASE64 + r"[A-Z0-9]{16}\b",
    "AIza": _NOT_IN_BASE64 + r"[\w-]{35,}",
    "eyJ": _not_after(r"\w-") + r"[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
    # Without its end line, a key is masked as far as its characters go.
    "-----BEGIN ": r"[A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?:[\w\s+/=\\:,]|-(?!----))*"
    r"(?:-----END [A-Z ]{0,50}-----)?",
}
_URL_PASSWORD = (
    r"(://[^\s/:@\"'\[]{0,256}:)"
    r"(?!\d+[/?#]|[{<]|%[s(]|\$[{(]|\$[A-Z_]+@)"  # not a port or a placeholder
    r"(?:[^\s/\"']{1,512}|[^\s@\"']{1,512})(?=@)"
)
_CURL_PASSWORD = r"( (?:-u|--user) ?[^\s:]{1,256}:)[^\s\"']+"
_BEARER = r"((?:Bearer|bearer|BEARER) +)(?=[\w.~+/=-]{0,64}[0-9_])[\w.~+/=-]{8,}"
_NAME_BEFORE = r"[\w-]{0,60}\Z"
_NOT_BARE = r"\s\"'&,;(){}\[\]<>\\"
_AFTER_HINT = (
    r"(?P<rest>[\w-]{0,30})(?P<gap>(?:\\?[\"'])?[ \t]{0,8}[:=][ \t]{0,8}|[\"'], | )"
    r"(?:b?(?P<quote>\\?[\"'])(?P<quoted>(?:[^\"'\\\n]|(?!(?P=quote))(?:\\.|[\"'])){1,4096})"
    r"|(?:(?i:Bearer|Basic|Token|Digest|ApiKey|Api-Key|Bot|OAuth|Negotiate|NTLM|SSWS) +)?"
    rf"(?P<bare>[^{_NOT_BARE}=][^{_NOT_BARE}]*))"
)
_COOKIES = r"[^\r\n\"'\\]*"
# Up to the next space, quote or parameter, and without the punctuation of the sentence around it.
_WHOLE_PASSWORD = r"(?![A-Za-z_.]+[(\[])(?:(?![&,;]\w+=)[^\s\"'\\])*[^\s\"'\\&,;)\]}]"
_LITERAL = r"(?<![=!<>]=) ?([\"'])(?![A-Z_]+\1)([^\s\"'{%\\]{4,512})\1"
_PROSE = ("and", "flag", "for", "is", "must", "option", "or", "to", "was")


def mask_tokens(text: str) -> str:
    """Mask well-known token shapes, private keys and the passwords in URLs."""
    for start, rest in _TOKENS.items():
        if start[-1] in text and start in text:  # One character is found ten times faster.
            text = re.sub(start + rest.replace("{0}", start), MASK, text, flags=re.ASCII)
    if "@" in text and "://" in text:
        text = re.sub(_URL_PASSWORD, rf"\1{MASK}", text)
    return text


def mask_literals(code: str, hints: tuple[str, ...]) -> str:
    """Mask ``API_KEY = "a1b2c3d4"``, but not a variable's name, a template or a sentence."""

    def replace(found: re.Match[str]) -> str:
        before = code[max(0, found.start() - 40) : found.start()]
        if not any(hint in before.lower() for hint in hints):
            return found[0]
        name = re.split(r"[^\w-]", before.removesuffix(": str ").rstrip(" \"']"))[-1]
        is_secret = judge_key(name) and _is_secret_value(name, found[2])
        return found[0].replace(found[2], MASK) if is_secret else found[0]

    for assignment in "=:":  # A pattern with a literal start is searched for much faster.
        code = re.sub(assignment + _LITERAL, replace, code)
    return code


def mask_labelled(text: str, hints: tuple[str, ...]) -> str:
    """Mask what follows a secret name: ``password=x``, ``--api-key x``, ``Authorization: x``."""
    if "earer " in text or "BEARER " in text:
        text = re.sub(_BEARER, rf"\1{MASK}", text)
    if "curl " in text:
        text = re.sub(_CURL_PASSWORD, rf"\1{MASK}", text)
    if ":" not in text and "=" not in text and "--" not in text and "(" not in text:
        return text
    # Unlike `str.lower`, this keeps every character at its index.
    lowered = text.encode("ascii", "replace").lower().decode()
    for hint in hints:
        if hint in lowered:
            text, lowered = _mask_after(hint, text, lowered)
    return text


def _mask_after(hint: str, text: str, lowered: str) -> tuple[str, str]:
    kept: list[slice] = []
    start = 0
    position = lowered.find(hint)
    while position >= 0:
        resume = position + len(hint)
        if secret := _labelled_value(text, position, resume):
            kept.append(slice(start, secret[0]))
            start = resume = secret[1]
        position = lowered.find(hint, resume)
    kept.append(slice(start, None))
    return MASK.join(text[part] for part in kept), MASK.join(lowered[part] for part in kept)


def _labelled_value(text: str, hint_start: int, hint_end: int) -> tuple[int, int] | None:
    """Return where the secret is, if the name around this hint labels one."""
    found = re.compile(_AFTER_HINT).match(text, hint_end, hint_end + 16_384)
    if not found:
        return None
    before = text[max(0, hint_start - 60) : hint_start]
    if found["gap"] == " " and "--" not in before:
        return None
    name = re.search(_NAME_BEFORE, before)[0] + text[hint_start : found.end("rest")]  # type: ignore[index]
    is_image_tag = found["gap"] == ":" and text.endswith(f"/{name}", 0, found.end("rest"))
    if not judge_key(name) or is_image_tag:
        return None
    if not found["quoted"]:
        return _bare_value(text, found, name)
    is_secret = _labels_quoted(text, found, name) and _is_secret_value(name, found["quoted"])
    return found.span("quoted") if is_secret else None


def _labels_quoted(text: str, found: re.Match[str], name: str) -> bool:
    """Recognise ``('Authorization', 'x')`` and ``'--token', 'x'``, but not a list of names."""
    if not found["gap"].endswith(", "):
        return found["gap"] != " " or judge_flag(name)
    start = found.end("rest") - len(name)
    return judge_flag(name) or text[max(0, start - 3) : start].rstrip("b'\"").endswith("(")


def _bare_value(text: str, found: re.Match[str], name: str) -> tuple[int, int] | None:
    gap, start = found["gap"], found.start("bare")
    if "," in gap or not _is_bare_secret(name, found):
        return None
    if name.lower().endswith("cookie") and ":" in gap:
        whole = re.compile(_COOKIES).match(text, start)
    elif is_password_key(name) and gap == "=":
        whole = re.compile(_WHOLE_PASSWORD).match(text, start, start + 4096)
    else:
        is_code = text[found.end() : found.end() + 1] in ("(", "[")
        return None if is_code else found.span("bare")
    return whole.span() if whole else None


def _is_secret_value(name: str, value: str) -> bool:
    is_placeholder = value.startswith(("${", "{", "<", MASK)) or value in ("None", "null")
    return not is_placeholder and (len(value) >= 8 or is_password_key(name))


def _is_bare_secret(name: str, found: re.Match[str]) -> bool:
    """Tell `token=abc123xyz` from prose (`token: unexpected`) and code (`token = self.token`)."""
    gap, value = found["gap"], found["bare"]
    if gap == " ":
        return judge_flag(name) and value[0] != "-" and value not in _PROSE
    if value.startswith(("self.", "args.", "$")) or value == name:
        return False
    if name.lower().endswith("cookie") and "=" in value:
        return True
    has_scheme = found.start("bare") > found.end("gap")
    is_word = value.replace("_", "").replace(".", "").isalpha()
    if is_word and not (gap == "=" or has_scheme or "-" in name):
        return False
    return has_scheme or name.startswith("--") or _is_secret_value(name, value)
