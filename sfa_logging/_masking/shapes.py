"""Finding the secrets that have a shape of their own: services' tokens, and private keys.

To teach the mask a new kind of token, add a row to `TOKENS` and a case to the tests' corpus.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from sfa_logging._masking.words import looks_random, outline_table

Span = tuple[int, int]  # where a secret starts and ends in a text

_ALNUM = "[A-Za-z0-9]"
_BASE64 = "[A-Za-z0-9+/]"
_HEX = "[0-9a-f]"
_END = r"(?![\w+-])"  # For a start so short that chance puts it at the head of other data.

# The literal starts of a kind of token, with spaces between them, and the pattern of the rest.
TOKENS = {
    # Models and their tools
    "sk-": rf"(?:[a-z]{{2,8}}-[\w-]{{16,}}|[\w-]{{16,52}}{_END})",  # OpenAI, Anthropic and others
    "sk_": rf"(?:(?:live|test|prod)_{_ALNUM}{{16,}}|{_HEX}{{32,}})",  # Stripe, ElevenLabs
    "gsk_ xai- pplx- csk-": _ALNUM + "{32,}",  # Groq, xAI, Perplexity, Cerebras
    "hf_ r8_": _ALNUM + "{30,40}" + _END,  # Hugging Face, Replicate
    "nvapi- tvly- pcsk_ jina_ tgp_v1_": r"[\w-]{28,}",  # NVIDIA, Tavily, Pinecone, Jina, Together
    "lsv2_pt_ lsv2_sk_": r"\w{32,}",  # LangSmith
    "ABSKQmVk bedrock-api-key-": _BASE64 + "{40,}=*",
    # Clouds
    "AKIA ASIA": r"[A-Z0-9]{16}(?![\w+])",  # AWS
    "AIza": r"[\w-]{35,36}" + _END,  # Google
    "ya29. GOCSPX-": r"[\w.-]{23,}[\w-]",
    "1//0": r"[\w-]{40,200}(?![\w+/=-])",
    "LTAI": _ALNUM + "{16,20}(?![\\w+/])",  # Alibaba
    "dop_v1_ doo_v1_ dor_v1_ dapi pul-": _HEX + "{32,}",  # DigitalOcean, Databricks, Pulumi
    "HRKU- fo1_ dckr_pat_ sha256~": r"[\w-]{27,}",  # Heroku, Fly, Docker, OpenShift
    "sbp_ sb_secret_ pscale_tkn_ pscale_pw_": r"[\w-]{30,}",  # Supabase, PlanetScale
    "tskey-": r"[a-z]{3,8}-[\w-]{20,}",  # Tailscale
    # Code and packages
    "ghp_ gho_ ghu_ ghs_ ghr_": _ALNUM + "{20,}",
    "github_pat_": r"\w{20,}",
    "glpat- gldt- glrt- glptt- glcbt- gloas-": r"[\w-]{20,}(?:\.\w{2,12}\b){0,2}",  # GitLab
    "ATATT3 ATCTT3": r"[\w=-]{40,}",  # Atlassian
    "npm_ rubygems_ AKCp": _ALNUM + "{36,}",
    "pypi-AgE": r"[\w-]{32,}",
    # Vaults
    "hvs. hvb.": r"[\w-]{24,}",
    "dp.pt. dp.st.": r"[\w.]{39,}\w",  # Doppler
    "ops_eyJ AGE-SECRET-KEY-1": r"[\w+/=-]{50,}",
    # Other services
    "xox": r"[abceprs]-[A-Za-z0-9-]{10,}",  # Slack
    "xapp-": r"\d-[A-Za-z0-9-]{20,}",
    "rk_live_ rk_test_ whsec_": _BASE64 + "{16,}=*",  # Stripe
    "sq0atp- sq0csp-": r"[\w-]{22,}",  # Square
    "shpat_ shpca_ shppa_ shpss_": _HEX + "{32}",  # Shopify
    "SG.": r"[\w-]{20,24}\.[\w-]{40,}",  # SendGrid
    "xkeysib- PMAK-": _HEX + r"{24,64}-\w{16,}",  # Brevo, Postman
    "lin_api_ ntn_": _ALNUM + "{40,}",  # Linear, Notion
    "glsa_ glc_eyJ sntrys_ sntryu_": r"[\w+/=]{32,}",  # Grafana, Sentry
    "NRAK-": "[A-Z0-9]{27}",  # New Relic
    # Formats
    "eyJ": r"[\w-]{8,2000}\.[\w-]{8,}\.[\w-]*",  # a JSON web token
    # A private key's PEM text, encoded once more
    "LS0tLS1CRUdJTiBQUklWQVRF LS0tLS1CRUdJTiBSU0EgUFJJVkFURS": _BASE64 + "{40,}=*",
}

PRIVATE_KEY = r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
LONGEST_KEY = 16 * 1024
_KEY_LINE = r"(?<!\\)[A-Za-z0-9+/]{16,}=*|-----(BEGIN|END) [A-Z0-9 ]{0,50}-----"
_LONGEST_MARGIN = 200  # between two lines of a key: numbers, a file's name, quotes, a header

_SHORTEST_TOKEN = b"x" * 16
_LOWER = b"abcdefghijklmnopqrstuvwxyz"
_IN_PLAIN_WORD = _LOWER + b"_-./"
_IN_TOKEN = _LOWER + _LOWER.upper() + b"0123456789_-.+/~%"
_TOKEN_OR_SPACE = outline_table(_IN_TOKEN, b"x" * len(_IN_TOKEN))
_IN_BASE64 = _LOWER + _LOWER.upper() + b"0123456789+/"
_BASE64_RUN = outline_table(_IN_BASE64, _IN_BASE64)
_IN_LEAD = (_LOWER + _LOWER.upper() + b"0123456789_-").decode()
# What may be joined to the front of a token: words, an escape or a colour code, but no other data.
_ONE_LEAD = r"(?:[a-z]+|[A-Z][a-z]+|[A-Z]{3,}|\d{1,2}[mK]|[23][0-9A-F]|u00\w\w)?"
_LEAD = rf"{_ONE_LEAD}|(?:(?:[A-Za-z][a-z]+|[A-Z]{{3,}}|x)?[_-])+"
# A URL's slug can start as a token does: `sk-hynix-posts-record-profit-in-q3-2025`.
_SLUG_PART = r"(?:[a-z]+|[A-Z][a-z]{1,15}|[A-Z]{2,4}\d?|\d{1,8}|[a-z]{0,8}\d{1,4}[a-z]{0,2})"
_SLUG = rf"(?:{_SLUG_PART}[_.-]){{2,40}}{_SLUG_PART}?|[a-z]+[_.-][a-z]*\d{{0,4}}"


def _patterns_by_start() -> dict[str, str]:
    patterns = {}
    for starts, rest in TOKENS.items():
        for start in starts.split():
            patterns[start] = re.escape(start) + rest
    return patterns


_TOKEN_PATTERNS = _patterns_by_start()


def odd_words(text: str) -> list[Span]:
    """Return where the long words with several digits or capitals are, or their first part.

    Every token is among them, and they are a small part of prose, code and images alike.
    """
    data = text.encode("ascii", "replace")  # This keeps every character at its index.
    outline = data.translate(_TOKEN_OR_SPACE) + b" "
    words = []
    start = outline.find(_SHORTEST_TOKEN)
    while start >= 0:
        end = outline.find(b" ", start)
        word = data[start:end]
        unusual = word.translate(None, _IN_PLAIN_WORD)
        if len(unusual) > 2 and not (unusual.isalpha() and _is_name_in_code(word)):
            words.append((start, min(end, start + 512)))
        start = outline.find(_SHORTEST_TOKEN, end)
    return words


def _is_name_in_code(word: bytes) -> bool:
    """Recognise `DEFAULT_BUFFER_SIZE` and `futures.ThreadPoolExecutor`, which have no digit."""
    is_constant = word.isupper() and word.find(b"_") >= 0
    return is_constant or (word.find(b".", 0, -3) >= 0 and len(word) < 60)


def long_base64_middle(text: str) -> Span | None:
    """Return the inside of a long run of base64 at the text's middle, where no rule can match."""
    middle = len(text) // 2
    if middle < LONGEST_KEY:
        return None
    sample = text[middle - 2048 : middle + 2048].encode("ascii", "replace")
    if b" " in sample.translate(_BASE64_RUN):
        return None
    outline = text.encode("ascii", "replace").translate(_BASE64_RUN) + b" "
    start = outline.rfind(b" ", 0, middle) + 1
    end = outline.find(b" ", middle)
    return start + 1024, end - 1024


def find_tokens(text: str, words: list[Span]) -> Iterator[Span]:
    """Yield the tokens of the kinds whose literal start is in one of the text's `odd_words`."""
    odd_text = " ".join([text[start:end] for start, end in words])
    for start in filter(odd_text.__contains__, _TOKEN_PATTERNS):
        yield from _tokens_starting_with(text, start)


def _tokens_starting_with(text: str, start: str) -> Iterator[Span]:
    pattern = re.compile(_TOKEN_PATTERNS[start], re.ASCII)
    position = text.find(start)
    while position >= 0:
        found = None
        if _begins_a_word(text, position):
            found = pattern.match(text, position)
        if not found:
            position = text.find(start, position + 1)
            continue
        if not re.fullmatch(_SLUG, found[0]):
            yield found.span()
        position = text.find(start, found.end())


def _begins_a_word(text: str, position: int) -> bool:
    """Rule out a token's start that stands by chance inside a word or a piece of base64."""
    before = text[max(0, position - 40) : position]
    lead = before[len(before.rstrip(_IN_LEAD)) :]
    if text.startswith("sk", position) and lead.endswith(tuple("aeiou")):  # task-, disk_
        return False
    return len(lead) < 40 and re.fullmatch(_LEAD, lead) is not None


def find_private_keys(text: str) -> Iterator[Span]:
    """Yield each PEM private key, whatever margin a tool gave its lines, even if it has no end."""
    for header in re.finditer(PRIVATE_KEY, text):
        lines, end = _key_lines(text, header.end())
        if re.search("[\"'`]", text[header.end() : end]):
            yield from lines  # It is spread over strings in code, whose quotes must stay.
        elif lines:
            yield header.start(), end


def _key_lines(text: str, start: int) -> tuple[list[Span], int]:
    """Return the lines of base64 that follow a key's header, and where the key ends."""
    lines: list[Span] = []
    end = start
    for found in re.compile(_KEY_LINE).finditer(text, start, start + LONGEST_KEY):
        if found[1] == "BEGIN" or found.start() - end > _LONGEST_MARGIN:
            break
        if found[1] == "END":
            return lines, found.end()
        if len(found[0]) >= 64 or looks_random(found[0]):
            lines.append(found.span())
            end = found.end()
    return lines, end
