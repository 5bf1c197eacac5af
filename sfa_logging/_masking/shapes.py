"""Finding secrets by their own shape, or by their place in a URL or command.

To teach the mask a new one, add a row to one of the tables, and a case to the corpus in the
tests. Bound each repetition that can fail, so that time stays linear. Compiling a pattern
costs more than the rest of a run's logging, so a row is used only on text that has its literals.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import accumulate

from sfa_logging._masking.names import looks_random

Span = tuple[int, int]

_ALNUM = "[A-Za-z0-9]"
_BASE64 = "[A-Za-z0-9+/]"
_HEX = "[0-9a-f]"
_END = r"(?![\w+-])"  # For a start so short that chance puts it at the head of other data.

# The literal starts of a kind of token, and the pattern of the rest.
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

# A secret is the pattern's first group. One named `random` must also look so.
_PASSWORD = r"(?!\d+[/?#])([^\s/\"'`]{1,256}|[^\s@\"'`]{1,256})"
_URL_USER = r"(?:[^\s/:@\"'\[(]{0,256}:" + _PASSWORD + r"|(?P<random>[\w-]{20,256}):?)@"
_SIGNATURE = r"(?P<random>[\w%+/-]{16,}=*)"
_ARGUMENT = r"(?:\\?\"([^\"\\\n]{1,256})\\?\"|'([^'\n]{1,256})')(?!\w)"
_ARGUMENT = rf"(?![\"'][ ,)+]|--|-\w\b)(?:{_ARGUMENT}|([^\s\"'`\\;|]{{1,256}}))"
_LATER = r"\b(?:[^\n|;&]|(?<=\\)\n){0,200}? "  # in the same command
_IN_CALL = r"(?:[^\n,()]{1,64}, ?){0,2}(?:\w{1,20}=)?b?[\"'](?P<random>[\w+/=-]{16,256})[\"']"
_BEARER = r" {0,8}(?=[\w.~+/=-]{0,64}[0-9])([\w.~+/=-]{7,}[\w=])"
_SQL_PASSWORD = r"(?i:(?:with \w{1,40} )?by) '([^'\n]{1,256})'"
_ACCOUNT = r"[ =]?\\?[\"']?[^\s:\"']{0,256}:([^\s\"'`\\]+)"

# Each of these tables gives the literal start of a place, and the pattern of the rest.
URLS_WITH_ACCOUNTS = {  # tried on text that has an `@`
    "://": _URL_USER,
    r":\/\/": _URL_USER,
    "jdbc:oracle:": r"\w{3,4}:\w{1,64}/([^\s@\"']{1,256})@",
}
BEFORE_ODD_WORDS = {  # tried when the start is in or shortly before one of the `odd_words`
    "hooks.slack.com/": r"[a-z]{1,16}/(?:[A-Z0-9]{1,20}/){1,3}(\w{16,})",
    "/api/webhooks/": r"\d{1,24}/([\w-]{32,})",  # Discord
    "/IncomingWebhook/": r"(\w{32}[\w/-]*)",  # Teams
    "hooks.zapier.com/hooks/catch/": r"\d{1,16}/(\w+)",
    ":AA": r"(?<=\d{8}:AA)([\w-]{30,})",  # a Telegram bot
    "sig=": r"(?<=[?&;]sig=)" + _SIGNATURE,
    "ignature=": _SIGNATURE,
    **dict.fromkeys(("appid=", "SALT=", "_PAT=", "vault login "), "[\"']?" + _SIGNATURE),
    **dict.fromkeys(("login(", "sign(", "Fernet(", "getConnection(", "hmac.new("), _IN_CALL),
}
PHRASES = {  # tried on text that has the outer key in any case; see also `_is_plain_prose`
    "bearer": dict.fromkeys(("earer ", "BEARER "), _BEARER),
    "cookie:": {"ookie: ": r"(?![\w.]+=(?:None|b?[\"']))([\w.-]{1,128}=[^\r\n\"'`\\]+)"},
    "by '": dict.fromkeys(("IDENTIFIED ", "identified "), _SQL_PASSWORD),
    "@tcp(": {":": r"(?<=\w:)([^\s:\"'`]{1,128})@tcp\("},  # Go's MySQL driver
}
COMMANDS = {  # tried on text that has an option
    "curl": _LATER + rf"(?:-u|-U|--user|--proxy-user)(?:{_ACCOUNT}| (?P<random>[\w-]{{16,256}}):)",
    "mysql": "(?:dump|admin)?" + _LATER + "-p" + _ARGUMENT,
    "mariadb": _LATER + "-p" + _ARGUMENT,
    " login": _LATER + "-p[ =]" + _ARGUMENT,  # docker, helm, az, oc, cf...
    "echo ": "(?:-n )?" + _ARGUMENT + r" ?\|[^\n]{0,200}--password-stdin",
    "twine upload": _LATER + "-p " + _ARGUMENT,
    "sshpass": " -p ?" + _ARGUMENT,
    "mongo": "(?:sh|dump|restore|export|import)?(?= -| mongodb)" + _LATER + "-p " + _ARGUMENT,
    "redis-cli": _LATER + "-a " + _ARGUMENT,
    "sqlcmd": _LATER + "-P ?" + _ARGUMENT,
    "zip": _LATER + "-P " + _ARGUMENT,
    "ldap": "[a-z]{3,8}" + _LATER + "-w " + _ARGUMENT,
    "mosquitto_": "[ps]ub" + _LATER + "-P " + _ARGUMENT,
    "htpasswd": r" -[A-Za-z]{0,4}b[A-Za-z]{0,4} (?:[^\s\"']{1,256} ){1,2}" + _ARGUMENT,
    "smbclient": _LATER + r"-U ?[\"']?[\w.\\/@-]{1,64}%([^\s\"']+)",
    "http ": "-a" + _ACCOUNT,  # HTTPie
    "SecureString ": _ARGUMENT + " -AsPlainText",  # PowerShell
    " pass:": _ARGUMENT,  # openssl
}
_OPTION = r"-(?<= -)(?:[A-Za-z]|-[pu])"

# `$NAME`, `${NAME}`, `{name}`, `{{ name }}`, `%s`, `%NAME%`, `<name>`, and what is masked already.
PLACEHOLDER = (
    r"\$[{(]|\{\{|\{[\w.]{0,64}[}!:\[(]|\{%|<%"
    r"|^(?:\$(?:[A-Z_][A-Z_0-9]*|[A-Za-z_]+|\d)\b|%[s(vdrq]|%[A-Za-z_]+%|[{<]|\*\*\*)"
)

PRIVATE_KEY = r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
LONGEST_KEY = 16 * 1024
_KEY_LINE = r"(?<!\\)[A-Za-z0-9+/]{16,}=*|-----(BEGIN|END) [A-Z0-9 ]{0,50}-----"
_LONGEST_MARGIN = 200  # between two lines of a key: numbers, a file's name, quotes, a header

_RESTS = {start: rest for starts, rest in TOKENS.items() for start in starts.split()}
_SHORTEST_TOKEN = b"x" * 16
_LOWER = b"abcdefghijklmnopqrstuvwxyz"
_IN_PLAIN_WORD = _LOWER + b"_-./"
_IN_TOKEN = _LOWER + _LOWER.upper() + b"0123456789_-.+/~%"
_TOKEN_OR_SPACE = bytes(ord("x" if byte in _IN_TOKEN else " ") for byte in range(256))
# What may be joined to the front of a token: words, an escape or a colour code, but no other data.
_LEAD = r"(?:[a-z]+|[A-Z][a-z]+|[A-Z]{3,}|\d{1,2}[mK]|[23][0-9A-F]|u00\w\w)?"
_LEAD = rf"{_LEAD}|(?:(?:[A-Za-z][a-z]+|[A-Z]{{3,}}|x)?[_-])+"


def odd_words(text: str) -> list[Span]:
    """Return where the long words with several digits or capitals are, or their first part.

    Every token is among them, and they are a small part of prose, code and images alike.
    """
    data = text.encode("ascii", "replace")  # This keeps every character at its index.
    outline = data.translate(_TOKEN_OR_SPACE) + b" "
    words, end = [], 0
    while (start := outline.find(_SHORTEST_TOKEN, end)) >= 0:
        end = outline.find(b" ", start)
        if len(data[start:end].translate(None, _IN_PLAIN_WORD)) > 2:
            words.append((start, min(end, start + 512)))
    return words


def find_certain(text: str, words: list[Span]) -> list[Span]:
    """Return where tokens, private keys and credentials in URLs are. The spans may overlap."""
    spans: list[Span] = []
    if words:
        spans += _tokens(text, " ".join([text[start:end] for start, end in words]))
        near = " ".join([text[max(0, start - 80) : end] for start, end in words])
        spans += _in_places(text, BEFORE_ODD_WORDS, near)
        if "PRIVATE KEY" in text:
            spans += _private_keys(text)
    if "@" in text:
        spans += _in_places(text, URLS_WITH_ACCOUNTS, text)
    return spans


def find_likely(text: str, lowered: str) -> list[Span]:
    """Return where the secrets in commands and headers are."""
    spans: list[Span] = []
    for phrase in PHRASES:
        if phrase[-1] in lowered and phrase in lowered:  # One character is found ten times faster.
            spans += _in_places(text, PHRASES[phrase], text)
    if "-" in text and " -" in text:
        options = (found.start() for found in re.finditer(_OPTION, text))
        if commands := " ".join([text[max(0, at - 220) : at + 20] for at in options]):
            spans += _in_places(text, COMMANDS, commands)
    return spans


def in_arguments(arguments: list[str]) -> Iterator[tuple[int, int]]:
    """Find passwords in a command that is a list: each argument's index, and where in it."""
    line = " ".join(arguments)
    starts = [0, *accumulate(len(argument) + 1 for argument in arguments)]
    for start, _ in _in_places(line, COMMANDS, line):
        index = sum(one <= start for one in starts) - 1
        if " " not in arguments[index][: start - starts[index]]:  # else it is a command by itself
            yield index, start - starts[index]


def _tokens(text: str, odd: str) -> Iterator[Span]:
    for start in filter(odd.__contains__, _RESTS):
        pattern = re.compile(re.escape(start) + _RESTS[start], re.ASCII)
        position = 0
        while (position := text.find(start, position)) >= 0:
            found = _begins_a_word(text, position) and pattern.match(text, position)
            if found and not re.fullmatch(r"(?:[a-z]+[_.-]|\d{1,4}[_.-])+[a-z]*\d{0,4}", found[0]):
                yield found.span()
            position = found.end() if found else position + 1


def _begins_a_word(text: str, position: int) -> bool:
    """Chance puts a token's start inside any long piece of base64."""
    backwards = text[max(0, position - 40) : position][::-1]
    lead = re.split(r"[^A-Za-z0-9_-]", backwards, maxsplit=1)[0][::-1]
    if text.startswith("sk", position) and lead.endswith(tuple("aeiou")):  # task-, disk_
        return False
    return len(lead) < 40 and re.fullmatch(_LEAD, lead) is not None


def _in_places(text: str, rests: Mapping[str, str], searched: str) -> Iterator[Span]:
    for start in filter(searched.__contains__, rests):
        for found in re.finditer(re.escape(start) + rests[start], text, re.ASCII):
            group = found.lastindex or 0
            is_odd_enough = found.lastgroup != "random" or looks_random(found[group])
            if is_odd_enough and not re.search(PLACEHOLDER, found[group]):
                yield found.span(group)


def _private_keys(text: str) -> Iterator[Span]:
    """Follow a key's lines through whatever margin a tool gave them, even if its end is cut off."""
    for header in re.finditer(PRIVATE_KEY, text):
        lines: list[Span] = []
        end = header.end()
        for found in re.compile(_KEY_LINE).finditer(text, end, end + LONGEST_KEY):
            if found[1] == "BEGIN" or found.start() - end > _LONGEST_MARGIN:
                break
            if found[1]:
                end = found.end()
                break
            if len(found[0]) >= 64 or looks_random(found[0]):
                lines.append(found.span())
                end = found.end()
        if re.search("[\"'`]", text[header.end() : end]):
            yield from lines  # It is spread over strings in code, whose quotes must stay.
        elif lines:
            yield header.start(), end
